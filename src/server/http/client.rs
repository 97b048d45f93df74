//! The session of one HTTP request: who has sent it, and how its work gets a thread of the pool.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::failure::Failure;
use crate::error::{self, ErrorKind, Result};
use crate::server::call::Lane;
use crate::server::pool::Admission;
use crate::server::state::ServerState;
use crate::session::{Driver, RawSession, Request};

const LOGINS_MAX: usize = 4096;

/// The address that a connection comes from.
#[derive(Clone, Copy)]
pub struct Peer(pub SocketAddr);

/// The log-ins that have been checked. Every request has one, and a check takes a core for many milliseconds.
#[derive(Default)]
pub struct Logins {
    keys: [RandomState; 2],
    /// Keyed hashes of a role's name, its password and the stored hash of that. So none matches once the password has changed.
    checked: Mutex<HashSet<[u64; 2]>>,
}

/// Dropping it cancels its work, which is what happens when the connection closes.
pub struct Client {
    pub server: Arc<ServerState>,
    session: Arc<RawSession>,
}

impl FromRequestParts<Arc<ServerState>> for Client {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<ServerState>) -> Result<Self, Failure> {
        let (&Peer(address), logins) =
            parts.extensions.get().zip(parts.extensions.get::<Arc<Logins>>()).expect("the routes have both");
        let session = Arc::new(RawSession::new(&server.store, Some(address), server.config.advertise));
        session.set_driver(Driver { name: Some("HTTP".into()), version: None, protocol_version: None });
        if server.asks_for_password() {
            let needed = || {
                error::new(ErrorKind::BadCredentials, "log in with HTTP's Basic scheme, as in curl -u ROLE")
            };
            let (role, password) = credentials(parts).ok_or_else(needed)?;
            let schema = server.store.engine().schema();
            let stored = schema.roles.0.get(&role).filter(|it| it.login).map(|it| (it.id, &it.password_hash));
            let digest = logins.keys.each_ref().map(|key| key.hash_one((&role, &password, stored)));
            let known = stored.filter(|_| logins.checked.lock().contains(&digest));
            if let Some((id, _)) = known {
                session.act_as(&role, id)?;
            } else {
                server.log_in(session.clone(), address, role, password).await?;
                let mut checked = logins.checked.lock();
                if checked.len() >= LOGINS_MAX {
                    checked.clear();
                }
                checked.insert(digest);
            }
        }
        Ok(Self { server: server.clone(), session })
    }
}

fn credentials(parts: &Parts) -> Option<(String, String)> {
    let (scheme, encoded) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let text = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (role, password) = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    Some((role.into(), password.into()))
}

impl Client {
    /// Runs the work on the pool, and again if it had no effect and must move, as a native request does.
    pub async fn run<T: Send + 'static>(
        &self,
        mut lane: Lane,
        work: impl Fn(&RawSession, Request) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (pool, work, mut is_long) = (&self.server.pool, Arc::new(work), false);
        let arrived = Some(self.server.store.engine().now());
        loop {
            let admission = match is_long {
                true => pool.wait_for_place(self.server.store.settings().query_timeout).await?,
                false => {
                    Admission::Seat(pool.seats(lane).acquire_owned().await.expect("seats are never closed"))
                }
            };
            let (server, session, work) = (self.server.clone(), self.session.clone(), work.clone());
            let (report, ran) = oneshot::channel();
            pool.threads.spawn(move || {
                let (pace, local_only) = (server.pool.pace(admission), lane != Lane::Archive);
                let outcome = work(
                    &session,
                    Request { arrived, may_block: true, local_only, pace: Some(&pace), ..Request::default() },
                );
                let _ = report.send((outcome, pace.is_turned_away()));
            });
            match ran.await.map_err(|_| error::bug())? {
                (Err(_), true) => is_long = true,
                (Err(failure), _) if lane != Lane::Archive && error::is_would_block(&failure) => {
                    (lane, is_long) = (Lane::Archive, false)
                }
                (outcome, _) => return outcome,
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.session.cancel();
    }
}
