//! Serves one connection: it reads frames, runs them, and sends their answers.
//!
//! Its memory is bounded by back pressure. It runs no frame while too many are unanswered or too many bytes are
//! unsent, and it reads no more until it has run the frames that it has.

mod handshake;
mod inbound;
mod unsynced;

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::handshake::{Handshake, Step};
use self::inbound::{Frame, Inbound, Received};
use self::unsynced::Unsynced;
use super::Limits;
use super::call::{Call, Completion, Lane};
use super::metrics::Stopwatch;
use super::runner::Runner;
use super::state::Notice;
use crate::error::{self, ErrorKind};
use crate::protocol::Command;

const MAX_UNSENT_BYTES: usize = 256 << 10;
const MAX_DEFERRED_BYTES: usize = 1 << 20;
/// A connection that does nothing for this long, or up to twice that, gives up its buffers.
const IDLE_TIME: Duration = Duration::from_millis(500);
/// How long a closed connection waits for the client to close its side.
const LINGER: Duration = Duration::from_millis(200);

pub struct Connection {
    runner: Arc<Runner>,
    limits: Limits,
    handshake: Handshake,
    inbound: Inbound,
    /// Requests that await their turn on the pool, the bytes in them, and how many are there now.
    deferred: VecDeque<(Frame, Call)>,
    deferred_bytes: usize,
    on_pool: usize,
    unsynced: Unsynced,
    /// Answers, of which the first `sent` bytes have left.
    out: Vec<u8>,
    sent: usize,
    /// The shares of the server's budget that the large answers in `out` have taken.
    reservations: Vec<OwnedSemaphorePermit>,
    notifier: UnboundedSender<Notice>,
    notices: UnboundedReceiver<Notice>,
    /// Once this is set, nothing more is read from the socket.
    closing: bool,
}

impl Connection {
    pub fn new(
        runner: Runner,
        notifier: UnboundedSender<Notice>,
        notices: UnboundedReceiver<Notice>,
    ) -> Self {
        Self {
            limits: runner.server.config.limits,
            handshake: Handshake::default(),
            inbound: Inbound::new(runner.server.buffer_budget.clone()),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            on_pool: 0,
            unsynced: Unsynced::default(),
            out: Vec::new(),
            sent: 0,
            reservations: Vec::new(),
            notifier,
            notices,
            closing: false,
            runner: runner.into(),
        }
    }

    pub async fn serve(
        mut self,
        (mut reader, mut writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let opened = Instant::now();
        // This is when the connection began to wait for the client, if it is waiting.
        let mut stalled_since = None;
        // The timer is set again only when it fires, so that a busy connection does not pay for it.
        let (mut idle, mut was_active, mut has_buffers) = (pin!(sleep(IDLE_TIME)), true, true);
        loop {
            let wants_bytes = self.run_received().await;
            self.start_deferred();
            if self.closing && wants_bytes && self.in_flight() == 0 && self.out.is_empty() {
                break;
            }
            let wants_bytes = wants_bytes && !self.closing;
            let is_ready = self.handshake.is_ready();
            let awaits_client = !self.out.is_empty() || (wants_bytes && self.inbound.is_mid_frame());
            if !is_ready && opened.elapsed() > self.limits.stall {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let stall = async {
                let since = if is_ready { *stalled_since.get_or_insert_with(Instant::now) } else { opened };
                sleep_until(since + self.limits.stall).await;
            };
            // Writing comes after the two sources of answers, so that it takes all that are ready at once.
            tokio::select! {
                biased;
                synced = self.unsynced.synced(&self.runner) => {
                    self.unsynced.release(synced, &self.runner, self.handshake.link, &mut self.out);
                }
                Some(notice) = self.notices.recv() => self.take_notice(notice),
                sent = send(&mut writer, &mut self.out, &mut self.sent), if !self.out.is_empty() => {
                    sent?;
                    self.reservations.retain(|_| !self.out.is_empty());
                    stalled_since = None;
                }
                open = self.inbound.fill(&mut reader), if wants_bytes => {
                    if !open? {
                        self.closing = true;
                        self.runner.session.cancel();
                    }
                    stalled_since = None;
                }
                () = stall, if awaits_client || !is_ready => return Err(io::ErrorKind::TimedOut.into()),
                () = &mut idle, if has_buffers => {
                    idle.as_mut().reset(Instant::now() + IDLE_TIME);
                    if !std::mem::take(&mut was_active) && self.out.is_empty() && self.in_flight() == 0 {
                        self.free_buffers();
                        has_buffers = false;
                    }
                    continue;
                }
            }
            (was_active, has_buffers) = (true, true);
        }
        // Closing a socket that has unread bytes resets it, which could lose the last answers.
        let linger = async {
            writer.shutdown().await?;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        };
        timeout(LINGER, linger).await.unwrap_or(Ok(0)).map(drop)
    }

    fn free_buffers(&mut self) {
        (self.out, self.deferred, self.unsynced) = Default::default();
        self.inbound.free_buffer();
    }

    fn in_flight(&self) -> usize {
        self.deferred.len() + self.on_pool + self.unsynced.len()
    }

    fn has_room_for_answers(&self) -> bool {
        self.out.len() + self.unsynced.bytes() < MAX_UNSENT_BYTES
    }

    /// Runs frames while there is room. Returns true if it ran out of frames, and false if out of room.
    async fn run_received(&mut self) -> bool {
        while self.has_room_for_answers()
            && self.in_flight() < self.limits.requests_in_flight
            && self.deferred_bytes < MAX_DEFERRED_BYTES
        {
            match self.inbound.next(self.handshake.max_body_bytes(self.limits.frame_bytes)) {
                Ok(None) => return true,
                Ok(Some(Received::Frame(frame))) => self.run_frame(frame).await,
                Ok(Some(Received::Refused(header, refusal))) => {
                    let refusal = self.handshake.agree_on_version(&header).err().unwrap_or(refusal);
                    self.runner.refuse(self.handshake.link, header.stream, &refusal, &mut self.out);
                }
                Err(failure) => {
                    // On stream 0, where every driver looks for the refusal of its version.
                    self.runner.refuse(self.handshake.link, 0, &failure, &mut self.out);
                    self.inbound = Inbound::new(self.runner.server.buffer_budget.clone());
                    self.closing = true;
                }
            }
            // Lets the thread's other connections in, after a long run of frames.
            tokio::task::consume_budget().await;
        }
        false
    }

    async fn run_frame(&mut self, frame: Frame) {
        let Self { runner, handshake, out, .. } = self;
        let (header, start) = (frame.header, out.len());
        let agreed = handshake.agree_on_version(&header);
        let stopwatch = Stopwatch::start(runner.metrics());
        let call = Call { link: handshake.link, stream: header.stream, lane: Lane::Connection, stopwatch };
        let mut credentials = None;
        let completion = runner.answer_or_refuse(call, out, |out| {
            agreed?;
            if header.stream < 0 {
                return Err(error::protocol("a request's stream id cannot be negative"));
            }
            if frame.is_large() {
                return Ok(Completion::WouldBlock);
            }
            let max_bytes = handshake.max_body_bytes(self.limits.frame_bytes);
            let body = call.link.plain_body(&header, &frame.body, max_bytes)?;
            let command = Command::decode(&header, &body)?;
            match handshake.step(&command, header.stream, runner, out)? {
                Step::RunStatement => return runner.run(&command, call, out),
                Step::LogIn(given) => credentials = Some(given),
                Step::Done => {}
            }
            Ok(Completion::Answered)
        });
        if let Some(credentials) = credentials
            && let Err(failure) = handshake.log_in(runner, credentials, header.stream, out).await
        {
            runner.refuse(call.link, header.stream, &failure, out);
        }
        match completion {
            Completion::Answered => self.admit_answer(start, call),
            Completion::AnsweredAfter(log_position) => {
                self.unsynced.hold(log_position, header.stream, &out[start..], stopwatch);
                out.truncate(start);
            }
            Completion::WouldBlock => {
                runner.metrics().inspect(|metrics| metrics.count_deferred());
                self.deferred_bytes += frame.body.len();
                self.deferred.push_back((frame.detach(), Call { lane: Lane::Pool, ..call }));
            }
        }
    }

    /// If the last answer in `out` is large, this charges it to the server's budget. When that is used up, a refusal
    /// takes the answer's place. The client can safely ask again, because a write's answer never comes here.
    #[inline]
    fn admit_answer(&mut self, start: usize, call: Call) {
        let bytes = self.out.len() - start;
        if bytes <= MAX_UNSENT_BYTES {
            return;
        }
        let budget = self.runner.server.answer_budget.clone();
        match budget.try_acquire_many_owned(bytes.min(self.limits.buffered_bytes) as u32) {
            Ok(reservation) => self.reservations.push(reservation),
            Err(_) => {
                self.out.truncate(start);
                self.out.shrink_to(start + MAX_UNSENT_BYTES);
                let advice =
                    "the server holds too many large answers; try again shortly, or use smaller pages";
                self.runner.refuse(
                    call.link,
                    call.stream,
                    &error::new(ErrorKind::Overloaded, advice),
                    &mut self.out,
                );
            }
        }
    }

    /// One connection gets at most half of the pool, and none of it while its answers go unread.
    fn start_deferred(&mut self) {
        while self.on_pool < self.runner.server.config.pool_threads() / 2
            && self.has_room_for_answers()
            && let Some((frame, call)) = self.deferred.pop_front()
        {
            self.deferred_bytes -= frame.body.len();
            self.on_pool += 1;
            run_on_pool(self.runner.clone(), self.notifier.clone(), frame, call, None);
        }
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Finished(call, completion, answer) => {
                self.on_pool -= 1;
                match completion {
                    Completion::AnsweredAfter(log_position) => {
                        self.unsynced.hold(log_position, call.stream, &answer, call.stopwatch)
                    }
                    _ => {
                        let start = self.out.len();
                        if start == 0 && answer.len() > self.out.capacity() {
                            self.out = answer;
                        } else {
                            self.out.extend_from_slice(&answer);
                        }
                        self.admit_answer(start, call);
                    }
                }
            }
            Notice::SchemaChanged(change) if self.handshake.wants_schema_events => {
                self.handshake.link.write_event(&mut self.out, &change);
            }
            Notice::SchemaChanged(_) => {}
            Notice::Drain => self.closing = true,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.runner.session.cancel();
    }
}

/// Runs a request on a thread that may block. In the archive's lane, `turn` is its permit to be there.
fn run_on_pool(
    runner: Arc<Runner>,
    notifier: UnboundedSender<Notice>,
    frame: Frame,
    call: Call,
    turn: Option<OwnedSemaphorePermit>,
) {
    tokio::task::spawn_blocking(move || {
        if notifier.is_closed() {
            return;
        }
        let mut answer = Vec::new();
        let completion = runner.answer_or_refuse(call, &mut answer, |out| {
            let body =
                call.link.plain_body(&frame.header, &frame.body, runner.server.config.limits.frame_bytes)?;
            runner.run(&Command::decode(&frame.header, &body)?, call, out)
        });
        if let Completion::WouldBlock = completion {
            tokio::spawn(async move {
                let turn = runner.server.archive_lane.clone().acquire_owned().await.ok();
                run_on_pool(runner, notifier, frame, Call { lane: Lane::Archive, ..call }, turn);
            });
            return;
        }
        // The whole frame is moved here, so that its share of the budget lasts until now.
        drop((frame, turn));
        let _ = notifier.send(Notice::Finished(call, completion, answer));
    });
}

/// Makes some progress in sending `out`, and empties it once all has left, TLS's buffer included. Safe to cancel.
async fn send(writer: &mut (impl AsyncWrite + Unpin), out: &mut Vec<u8>, sent: &mut usize) -> io::Result<()> {
    if *sent < out.len() {
        match writer.write(&out[*sent..]).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => *sent += written,
        }
    }
    if *sent == out.len() {
        writer.flush().await?;
        *sent = 0;
        out.clear();
        out.shrink_to(2 * MAX_UNSENT_BYTES);
    }
    Ok(())
}
