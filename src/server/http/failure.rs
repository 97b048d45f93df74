//! An error as HTTP gives it: a status, and `{"error": {"code", "message"}}`.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::error::{self, Detail, Error, ErrorKind};

pub struct Failure {
    status: StatusCode,
    code: &'static str,
    message: String,
    /// The line and the column of a fault in the statement.
    place: Option<(u32, u32)>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), place: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        error::invalid(message).into()
    }

    pub fn to_json(&self) -> String {
        let mut error = json!({"code": self.code, "message": self.message});
        if let Some((line, column)) = self.place {
            (error["line"], error["column"]) = (line.into(), column.into());
        }
        json!({ "error": error }).to_string()
    }
}

impl From<Error> for Failure {
    fn from(failure: Error) -> Self {
        let (status, code) = match failure.kind() {
            ErrorKind::Syntax => (StatusCode::BAD_REQUEST, "syntax"),
            ErrorKind::Invalid | ErrorKind::Config | ErrorKind::Protocol => {
                (StatusCode::BAD_REQUEST, "invalid")
            }
            ErrorKind::FunctionFailure => (StatusCode::BAD_REQUEST, "function_failure"),
            ErrorKind::AlreadyExists => (StatusCode::CONFLICT, "already_exists"),
            ErrorKind::BadCredentials => (StatusCode::UNAUTHORIZED, "bad_credentials"),
            ErrorKind::Unauthorized => (StatusCode::FORBIDDEN, "unauthorized"),
            ErrorKind::Overloaded => (StatusCode::TOO_MANY_REQUESTS, "overloaded"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            ErrorKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            ErrorKind::Io => (StatusCode::SERVICE_UNAVAILABLE, "io"),
            ErrorKind::Corrupt => (StatusCode::INTERNAL_SERVER_ERROR, "corrupt"),
            ErrorKind::Internal | ErrorKind::Unprepared => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        };
        // Other errors are the client's own, and may quote its statement.
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("{failure}");
        }
        let place = if let Detail::Place { line, column } = *error::detail(&failure) {
            Some((line, column))
        } else {
            None
        };
        Self { place, ..Self::new(status, code, failure) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, [(CONTENT_TYPE, "application/json")], self.to_json() + "\n").into_response();
        response.headers_mut().extend(match self.status {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"lastn\", charset=\"UTF-8\"")))
            }
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response
    }
}
