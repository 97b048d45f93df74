//! Serves one connection: it reads frames, runs them, and sends their answers.
//!
//! Its memory is bounded by back pressure. It runs no frame while too many are unanswered or too many bytes are
//! unsent, and it reads no more until it has run the frames that it has. All that it holds counts towards `query_memory`,
//! and when that is short, its client must keep [`pace`].

mod deferred;
mod handshake;
mod inbound;
mod outbound;
mod pace;
mod unsynced;

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::deferred::Deferred;
use self::handshake::{Handshake, Step};
use self::inbound::{Frame, Inbound, Received, SMALL_FRAME_BYTES};
use self::outbound::Outbound;
use self::pace::{NOTABLE_BYTES, TICK, TRANSFER_BYTES_MAX, bytes_due, too_slow};
use self::unsynced::Unsynced;
use super::Limits;
use super::call::{Call, Completion, Lane};
use super::metrics::Stopwatch;
use super::runner::Runner;
use super::state::{Notice, Start};
use crate::error;
use crate::protocol::Command;
use crate::storage::BufferCharge;

const MAX_UNSENT_BYTES: usize = 256 << 10;
const MAX_DEFERRED_BYTES: usize = 1 << 20;
/// What the writes that are on their way to other shards may hold.
const MAX_ROUTED_BYTES: usize = 4 << 20;
/// A connection with so many requests waiting for the pool sends them by [`Lane::Busy`].
const BACKLOG_REQUESTS: usize = 8;
/// Buffers are counted in steps of this size, so that a busy connection seldom changes the shared count.
const CHARGE_STEP_BYTES: usize = 4 << 10;
/// How long a closed connection waits for the client to close its side.
const LINGER: Duration = Duration::from_millis(200);

pub struct Connection {
    runner: Arc<Runner>,
    limits: Limits,
    handshake: Handshake,
    inbound: Inbound,
    /// Requests that await their turn on the pool, each with its size. Then their total size, and how many are there now.
    deferred: VecDeque<(Start, usize)>,
    deferred_bytes: usize,
    on_pool: usize,
    /// How many tails wait for a write.
    waiting: usize,
    unsynced: Unsynced,
    /// Answers. They stay here until all have left.
    out: Vec<u8>,
    outbound: Outbound,
    /// What has left since the last tick.
    recently_sent: usize,
    charge: BufferCharge,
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
            inbound: Inbound::new(runner.server.clone()),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            on_pool: 0,
            waiting: 0,
            unsynced: Unsynced::default(),
            out: Vec::new(),
            outbound: Outbound::default(),
            recently_sent: 0,
            charge: runner.server.store.memory().charge_buffers(0),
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
        let (mut tick, mut was_active, mut has_buffers) = (pin!(sleep(TICK)), true, true);
        // Whether the connection has waited for its client all the time since the last tick.
        let mut has_waited = false;
        loop {
            let wants_bytes = self.run_received().await;
            self.start_deferred();
            if self.closing && wants_bytes && self.in_flight() == 0 && self.out.is_empty() {
                break;
            }
            let wants_bytes = wants_bytes && !self.closing;
            let is_ready = self.handshake.is_ready();
            let awaits_frame = wants_bytes && self.inbound.is_mid_frame() && !self.inbound.is_paused();
            let awaits_client = awaits_frame || !self.out.is_empty();
            has_waited &= awaits_client;
            self.count_buffers();
            if !is_ready && opened.elapsed() > self.limits.stall {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let stall = async {
                let since = if is_ready { *stalled_since.get_or_insert_with(Instant::now) } else { opened };
                sleep_until(since + self.limits.stall).await;
            };
            let moved_before = self.recently_sent + self.inbound.received_bytes;
            // Writing comes after the two sources of answers, so that it takes all that are ready at once.
            tokio::select! {
                biased;
                synced = self.unsynced.synced(&self.runner) => {
                    self.unsynced.release(synced, &self.runner, self.handshake.link, &mut self.out);
                }
                Some(notice) = self.notices.recv() => self.take_notice(notice),
                sent = self.outbound.send(&mut writer, &mut self.out), if !self.out.is_empty() => {
                    self.recently_sent += sent?;
                    self.after_sending()?;
                    stalled_since = None;
                }
                open = self.inbound.fill(&mut reader), if wants_bytes => {
                    if !open.inspect_err(|cause| self.report_damage(cause))? {
                        self.closing = true;
                        self.runner.session.cancel();
                    }
                    stalled_since = None;
                }
                () = stall, if awaits_client || !is_ready => return Err(io::ErrorKind::TimedOut.into()),
                () = &mut tick, if has_buffers => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    self.check_pace(std::mem::replace(&mut has_waited, awaits_client))?;
                    if !std::mem::take(&mut was_active) && self.out.is_empty() && self.in_flight() == 0 {
                        self.free_buffers();
                        has_buffers = self.inbound.is_paused() || self.inbound.claimed_bytes() >= NOTABLE_BYTES;
                    }
                    continue;
                }
            }
            (was_active, has_buffers) = (true, true);
            if self.recently_sent + self.inbound.received_bytes >= moved_before + TRANSFER_BYTES_MAX / 4 {
                tokio::task::yield_now().await;
            }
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
        self.outbound.shrink_to(0);
    }

    #[inline]
    fn count_buffers(&mut self) {
        // Only the part of a large buffer that was written takes memory.
        let out_bytes = self.out.len().max(self.out.capacity().min(2 * MAX_UNSENT_BYTES));
        let bytes = self.inbound.bytes() + out_bytes + self.outbound.bytes() + self.unsynced.bytes();
        self.charge.set(bytes / CHARGE_STEP_BYTES * CHARGE_STEP_BYTES);
    }

    /// If buffers are over their share, gives back an empty one at once. If they fill all of `query_memory`, a client
    /// that leaves an answer unread gets no time to catch up.
    #[inline]
    fn after_sending(&mut self) -> io::Result<()> {
        let memory = self.runner.server.store.memory();
        let is_short = memory.are_buffers_over_share();
        if self.out.is_empty() {
            let kept_bytes = if is_short { CHARGE_STEP_BYTES / 2 } else { 2 * MAX_UNSENT_BYTES };
            self.out.shrink_to(kept_bytes);
            self.outbound.shrink_to(kept_bytes);
        } else if is_short
            && (NOTABLE_BYTES..2 * MAX_UNSENT_BYTES).contains(&self.out.len())
            && memory.in_use().buffer_bytes > memory.limit_bytes()
        {
            return Err(self.too_slow("read"));
        }
        Ok(())
    }

    /// Takes back the memory of a client that has been too slow for a whole tick, if others need it.
    fn check_pace(&mut self, has_waited: bool) -> io::Result<()> {
        let received = std::mem::take(&mut self.inbound.received_bytes);
        let sent = std::mem::take(&mut self.recently_sent);
        let is_slow = |held: usize, moved: usize| held >= NOTABLE_BYTES && moved < bytes_due(held);
        if !has_waited || !self.runner.server.is_short_of_memory() {
            return Ok(());
        }
        if is_slow(self.out.len(), sent) {
            return Err(self.too_slow("read"));
        }
        if !self.inbound.is_paused()
            && is_slow(self.inbound.claimed_bytes(), received)
            && let Some(header) = self.inbound.give_up_frame()
        {
            let refusal = too_slow(self.runner.server.store.memory().limit_bytes());
            self.runner.refuse(self.handshake.link, header.stream, &refusal, &mut self.out);
        } else if !self.inbound.is_paused() && is_slow(self.inbound.segment_bytes(), received) {
            // A part of a segment cannot be passed over.
            return Err(self.too_slow("sent"));
        }
        Ok(())
    }

    /// Half of a message has passed, so the client cannot be told.
    fn too_slow(&self, verb: &str) -> io::Error {
        let (client, limit) = (self.runner.client, self.runner.server.store.memory().limit_bytes());
        tracing::warn!(%client, "closed a connection that {verb} too slowly while others needed the {limit} bytes of query_memory");
        io::ErrorKind::TimedOut.into()
    }

    fn report_damage(&self, cause: &io::Error) {
        if cause.kind() == io::ErrorKind::InvalidData {
            tracing::warn!(client = %self.runner.client, "closed a connection, since {cause}");
        }
    }

    fn in_flight(&self) -> usize {
        self.deferred.len() + self.on_pool + self.waiting + self.unsynced.len()
    }

    fn has_room_for_answers(&self) -> bool {
        let is_short = self.runner.server.store.memory().are_buffers_over_share();
        self.out.len() + self.unsynced.bytes() < if is_short { NOTABLE_BYTES } else { MAX_UNSENT_BYTES }
    }

    /// Runs frames while there is room. Returns true if it ran out of frames, and false if out of room.
    async fn run_received(&mut self) -> bool {
        while self.has_room_for_answers()
            && self.in_flight() < self.limits.requests_in_flight
            && self.deferred_bytes < MAX_DEFERRED_BYTES
            && self.unsynced.routed_bytes() < MAX_ROUTED_BYTES
        {
            let backlog = self.deferred.len();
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
                    self.inbound = Inbound::new(self.runner.server.clone());
                    self.closing = true;
                }
            }
            // Lets the thread's other connections in: after a long run of frames, or after each that only adds to a backlog.
            if self.deferred.len() > backlog.max(BACKLOG_REQUESTS) {
                tokio::task::yield_now().await;
            }
            tokio::task::consume_budget().await;
        }
        false
    }

    async fn run_frame(&mut self, frame: Frame) {
        let Self { runner, handshake, out, inbound, outbound, .. } = self;
        let (header, start) = (frame.header, out.len());
        let agreed = handshake.agree_on_version(&header);
        let stopwatch = Stopwatch::start(runner.metrics());
        let call = Call {
            link: handshake.link,
            stream: header.stream,
            lane: Lane::Connection,
            stopwatch,
            arrived: None,
            is_due: false,
        };
        let (mut credentials, mut arrived) = (None, None);
        // Only a request that may move to the pool pays for this.
        let mut note_arrival = || arrived = Some(runner.server.store.engine().now());
        let completion = runner.answer_or_refuse(call, out, |out| {
            agreed?;
            if header.stream < 0 {
                return Err(error::protocol("a request's stream id cannot be negative"));
            }
            let max_bytes = handshake.max_body_bytes(self.limits.frame_bytes);
            let inflated_bytes = call.link.inflated_bytes(&header, &frame.body);
            if frame.is_large() || (SMALL_FRAME_BYTES + 1..=max_bytes).contains(&inflated_bytes) {
                note_arrival();
                return handshake.check_logged_in(runner).map(|()| Completion::MovesTo(Lane::Busy));
            }
            let body = call.link.plain_body(&header, &frame.body, max_bytes)?;
            let command = Command::decode(&header, &body)?;
            match handshake.step(&command, header.stream, runner, out)? {
                Step::RunStatement => {
                    return runner.run(&command, call, None, out).inspect_err(|_| note_arrival());
                }
                Step::LogIn(given) => credentials = Some(given),
                Step::Started if handshake.link.has_segments() => {
                    inbound.begin_segments(handshake.link);
                    outbound.begin_segments(handshake.link, out);
                }
                Step::Started | Step::Done => {}
            }
            Ok(Completion::Answered)
        });
        if let Some(credentials) = credentials
            && let Err(failure) = handshake.log_in(runner, credentials, header.stream, out).await
        {
            runner.refuse(call.link, header.stream, &failure, out);
        }
        match completion {
            Completion::Answered => {}
            Completion::Awaits(_) => unreachable!("a tail runs only on the pool"),
            Completion::AnsweredAfter(receipt) => {
                self.unsynced.hold(receipt, header.stream, &out[start..], stopwatch);
                out.truncate(start);
            }
            Completion::MovesTo(lane) => {
                runner.metrics().inspect(|metrics| metrics.count_deferred());
                let (bytes, frame, call) =
                    (frame.body.len(), frame.detach(&runner.server), Call { lane, arrived, ..call });
                let deferred = Deferred {
                    runner: runner.clone(),
                    notifier: self.notifier.clone(),
                    frame,
                    call,
                    waited: None,
                };
                self.deferred_bytes += bytes;
                self.deferred.push_back((deferred.into_start(), bytes));
            }
        }
    }

    /// One connection runs at most half as many requests as the pool has seats, and none while its answers go unread.
    /// With a backlog, it runs one at a time while buffers are over their share, since each answer may be large.
    fn start_deferred(&mut self) {
        let server = &self.runner.server;
        let is_held_back =
            self.deferred.len() >= BACKLOG_REQUESTS && server.store.memory().are_buffers_over_share();
        let most = if is_held_back { 1 } else { server.pool.seat_count() / 2 };
        while self.on_pool < most
            && self.has_room_for_answers()
            && let Some((start, bytes)) = self.deferred.pop_front()
        {
            self.deferred_bytes -= bytes;
            self.on_pool += 1;
            start(self.deferred.len() >= BACKLOG_REQUESTS);
        }
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Finished(call, completion, answer, _charge) => {
                self.on_pool -= 1;
                match completion {
                    Completion::AnsweredAfter(receipt) => {
                        self.unsynced.hold(receipt, call.stream, &answer, call.stopwatch)
                    }
                    _ if self.out.is_empty() && answer.len() > self.out.capacity() => self.out = answer,
                    _ => self.out.extend_from_slice(&answer),
                }
                self.count_buffers();
            }
            Notice::Waiting => (self.on_pool, self.waiting) = (self.on_pool - 1, self.waiting + 1),
            Notice::Woken(start) => {
                self.waiting -= 1;
                self.deferred.push_back((start, 0));
            }
            Notice::Event(event) => self.handshake.link.write_event(&mut self.out, &event),
            Notice::Drain => self.closing = true,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.runner.session.cancel();
    }
}
