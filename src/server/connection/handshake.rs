//! Sets a connection up: OPTIONS, STARTUP, the log-in and REGISTER.
//!
//! Every message passes through [`Handshake::step`], so no statement runs before the client is ready and has logged in.

use std::sync::Arc;

use super::inbound::SMALL_FRAME_BYTES;
use crate::error::{self, ErrorKind, Result};
use crate::protocol::EventKind;
use crate::protocol::{Command, Compression, Header, Link};
use crate::server::runner::Runner;
use crate::session::Driver;

/// The most that is kept of a driver's name or version.
const DRIVER_CHARS_MAX: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    New,
    AwaitingLogin,
    Ready,
}

#[derive(Default)]
pub struct Handshake {
    phase: Phase,
    has_logged_in: bool,
    pub link: Link,
}

/// What is left to do for a message.
pub enum Step {
    Done,
    /// STARTUP has been answered. All that follows is in segments, if the version has those.
    Started,
    LogIn(Credentials),
    RunStatement,
}

pub struct Credentials {
    role: String,
    password: String,
}

impl Handshake {
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Ready
    }

    /// A client that has not logged in gets no share of the memory for large frames.
    pub fn max_body_bytes(&self, limit: usize) -> usize {
        if self.is_ready() { limit } else { limit.min(SMALL_FRAME_BYTES) }
    }

    /// The version is the client's to choose until STARTUP, and fixed from then on.
    pub fn agree_on_version(&mut self, header: &Header) -> Result<()> {
        if self.phase == Phase::New {
            self.link.version = header.version;
        }
        if header.version == self.link.version {
            return Ok(());
        }
        Err(error::protocol(format_args!(
            "this frame is of version {}, but the connection started with version {}",
            header.version as u8, self.link.version as u8
        )))
    }

    /// A follower can learn from its writer that a log-in is required, after a connection was set up without one.
    pub fn check_logged_in(&self, runner: &Runner) -> Result<()> {
        match self.has_logged_in || !runner.server.asks_for_password() {
            true => Ok(()),
            false => Err(error::new(ErrorKind::Unauthorized, "a log-in has become required; connect again")),
        }
    }

    pub fn step(
        &mut self,
        command: &Command,
        stream: i16,
        runner: &Runner,
        out: &mut Vec<u8>,
    ) -> Result<Step> {
        match (self.phase, command) {
            (Phase::Ready, Command::Run(..) | Command::Batch(..) | Command::Prepare(..)) => {
                return self.check_logged_in(runner).map(|()| Step::RunStatement);
            }
            (_, Command::Options) => self.link.write_supported(out, stream),
            (Phase::New, Command::Startup(options)) => {
                self.link.compression = match chosen_compression(options)? {
                    Some(Compression::Snappy) if self.link.has_segments() => {
                        return Err(error::protocol("version 5 of the protocol has no snappy; use lz4"));
                    }
                    chosen => chosen,
                };
                let said =
                    |name| option(options, name).map(|text| text.chars().take(DRIVER_CHARS_MAX).collect());
                let protocol_version = Some(self.link.version as u8);
                runner.session.set_driver(Driver {
                    name: said("DRIVER_NAME"),
                    version: said("DRIVER_VERSION"),
                    protocol_version,
                });
                if runner.server.asks_for_password() {
                    self.phase = Phase::AwaitingLogin;
                    self.link.write_log_in_required(out, stream);
                } else {
                    self.phase = Phase::Ready;
                    self.link.write_ready(out, stream);
                }
                return Ok(Step::Started);
            }
            (Phase::AwaitingLogin, Command::LogIn(token)) => {
                return Credentials::parse(token).map(Step::LogIn);
            }
            (Phase::Ready, Command::Register(events)) => {
                let known = |name: &&str| {
                    let kind = EventKind::ALL.into_iter().find(|kind| kind.name() == *name);
                    kind.ok_or_else(|| {
                        error::protocol(format_args!("there is no kind of event called {name:?}"))
                    })
                };
                let kinds = events.iter().map(known).collect::<Result<Vec<_>>>()?;
                kinds.into_iter().for_each(|kind| runner.server.listen_for(kind, runner.connection_id));
                self.link.write_ready(out, stream);
            }
            (Phase::New, _) => return Err(error::protocol("send STARTUP first")),
            (Phase::AwaitingLogin, _) => return Err(error::protocol("log in first, with AUTH_RESPONSE")),
            (Phase::Ready, _) => return Err(error::protocol("the connection is set up already")),
        }
        Ok(Step::Done)
    }

    /// Checks the password on the pool, and answers if it is right. The client may try again if not.
    pub async fn log_in(
        &mut self,
        runner: &Arc<Runner>,
        Credentials { role, password }: Credentials,
        stream: i16,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        runner.server.log_in(runner.session.clone(), runner.client, role, password).await?;
        self.phase = Phase::Ready;
        self.has_logged_in = true;
        self.link.write_logged_in(out, stream);
        Ok(())
    }
}

fn option<'a>(options: &[(&str, &'a str)], name: &str) -> Option<&'a str> {
    options.iter().find(|option| option.0 == name).map(|option| option.1)
}

/// Unknown options are ignored, and so is which CQL version is asked for: drivers disagree on it.
fn chosen_compression(options: &[(&str, &str)]) -> Result<Option<Compression>> {
    option(options, "CQL_VERSION")
        .ok_or_else(|| error::protocol("STARTUP must give a CQL_VERSION, such as 3.0.0"))?;
    let by_name = |name: &str| {
        let known = Compression::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| {
            error::protocol(format_args!("{name:?} is no known compression; use lz4 or snappy"))
        })
    };
    option(options, "COMPRESSION").map(by_name).transpose()
}

impl Credentials {
    /// SASL PLAIN: an identity to act as, which is ignored, the role and the password, with zero bytes between.
    fn parse(token: &[u8]) -> Result<Self> {
        match str::from_utf8(token).unwrap_or_default().split('\0').collect::<Vec<_>>()[..] {
            [_, role, password] => Ok(Self { role: role.into(), password: password.into() }),
            _ => Err(error::new(ErrorKind::BadCredentials, "send a user name and a password, as SASL PLAIN")),
        }
    }
}
