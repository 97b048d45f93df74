//! ScyllaDB's `USING TIMEOUT`, which shortens the time limit of one statement. It cannot lengthen `query_timeout`.

use std::time::{Duration, Instant};

use super::expression::{Datum, Scope, Term};
use super::{Context, Response};
use crate::error::{self, ErrorKind, Result};
use crate::storage::Budget;
use crate::types;

/// Does the work in a scope whose deadline is no later than the timeout asks.
pub fn within(
    timeout: &Term,
    scope: Scope,
    work: impl FnOnce(Scope) -> Result<Response>,
) -> Result<Response> {
    let given = match timeout.evaluate(&scope)? {
        Datum::Unset => return work(scope),
        given => types::Duration::from_wire(&given.required("the timeout")?)?,
    };
    ensure!(
        given.months == 0 && given.days == 0 && given.nanoseconds >= 0,
        "a timeout is not negative, and has no days or months; write one such as 500ms"
    );
    let limit = Duration::from_nanos(given.nanoseconds.unsigned_abs());
    let timed_out =
        || error::new(ErrorKind::Timeout, format_args!("the statement ran past its USING TIMEOUT {given}"));
    if limit.is_zero() {
        return Err(timed_out());
    }
    let (budget, own) = (scope.context.budget, Instant::now() + limit);
    let deadline = Some(budget.deadline.map_or(own, |other| other.min(own)));
    let context = Context { budget: Budget { deadline, ..budget }, ..*scope.context };
    work(Scope { context: &context, ..scope }).map_err(|failure| match failure.kind() {
        ErrorKind::Timeout if Instant::now() >= own => timed_out(),
        _ => failure,
    })
}
