//! Keeps other websites out.
//!
//! A page that the user has open can make the browser send requests here, even to loopback. The browser then says where they
//! come from, in `Origin` or `Sec-Fetch-Site`. A page can also point its own name at this address, and so seem to be the
//! console. Its requests then have that name as their `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, HeaderName, HeaderValue, ORIGIN, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::failure::Failure;
use crate::server::Config;
use crate::server::state::ServerState;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    (CACHE_CONTROL, "no-store"),
];

pub async fn check(State(server): State<Arc<ServerState>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&server.config, request.headers(), request.uri().path()) {
        Some(reason) => Failure::new(StatusCode::FORBIDDEN, "forbidden", reason).into_response(),
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(config: &Config, headers: &HeaderMap, path: &str) -> Option<String> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str()).unwrap_or_default();
    if !host.parse().is_ok_and(|host: Authority| is_own(config, host.host())) {
        return Some(format!("{host:?} is not known as a name of this server; add it to http_hosts"));
    }
    let is_other =
        |origin: &str| origin.split_once("://").is_none_or(|(_, site)| !site.eq_ignore_ascii_case(host));
    // A link from another site may open the console.
    let is_cross_site =
        path != "/" && header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
    (is_cross_site || header(ORIGIN.as_str()).is_some_and(is_other))
        .then(|| "a request from another website is refused".into())
}

/// No website can have an address as its name. Which addresses lead here is not known, unless that is only loopback.
fn is_own(config: &Config, host: &str) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let listens_widely = config.http_listen.is_some_and(|listen| !is_loopback(listen.ip()));
    let address = host.trim_start_matches('[').trim_end_matches(']').parse();
    address.is_ok_and(|address| listens_widely || is_loopback(address))
        || config
            .http_hosts
            .iter()
            .map(String::as_str)
            .chain(["localhost"])
            .any(|name| name.eq_ignore_ascii_case(host))
}
