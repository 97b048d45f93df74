//! Runs a request that may block on a thread of the pool, and sends its answer back to its connection.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout_at;

use super::inbound::Frame;
use crate::error::Result;
use crate::protocol::Command;
use crate::server::call::{Call, Completion, Lane};
use crate::server::metrics::Stopwatch;
use crate::server::pool::Admission;
use crate::server::runner::Runner;
use crate::server::state::{Notice, Start};
use crate::server::threads::lower_priority;
use crate::session::NextWrite;
use crate::session::TAIL_WAIT;
use crate::storage::{Allowance, Budget, Pace, Reservation};

/// A request of this size is long from its start, since its bytes are copied in steps that cannot give way.
const LONG_FRAME_BYTES: usize = 2 << 20;

pub struct Deferred {
    pub runner: Arc<Runner>,
    pub notifier: UnboundedSender<Notice>,
    pub frame: Frame,
    pub call: Call,
    /// For a tail that has waited: the paging state that it has come to, and when it must be answered.
    pub waited: Option<(Vec<u8>, Instant)>,
}

impl Deferred {
    pub fn into_start(mut self) -> Start {
        Box::new(move |has_backlog| {
            self.call.lane = if has_backlog { Lane::Busy } else { self.call.lane };
            self.start();
        })
    }

    /// Starts the request as soon as its lane has a seat. No thread waits for that.
    fn start(self) {
        let seats = self.runner.server.pool.seats(self.call.lane);
        match seats.clone().try_acquire_owned() {
            Ok(seat) => self.spawn(Admission::Seat(seat)),
            Err(_) => drop(tokio::spawn(async move {
                seats.acquire_owned().await.map(|seat| self.spawn(Admission::Seat(seat)))
            })),
        }
    }

    /// Starts a request that was turned away as soon as there is a place for it.
    async fn start_as_long(self) {
        let server = self.runner.server.clone();
        match server.pool.wait_for_place(server.store.settings().query_timeout).await {
            Ok(place) => self.spawn(place),
            Err(refusal) => {
                let mut answer = Vec::new();
                self.runner.refuse(self.call.link, self.call.stream, &refusal, &mut answer);
                self.finish(Completion::Answered, answer);
            }
        }
    }

    fn spawn(self, admission: Admission) {
        self.runner.server.pool.threads.clone().spawn(|| self.run(admission));
    }

    fn run(self, admission: Admission) {
        if self.notifier.is_closed() {
            return;
        }
        let (runner, mut answer) = (self.runner.clone(), Vec::new());
        if self.frame.body.len() >= LONG_FRAME_BYTES {
            lower_priority();
        }
        let pace = runner.server.pool.pace(admission);
        let completion =
            runner.answer_or_refuse(self.call, &mut answer, |out| match self.answer(&pace, out) {
                Err(_) if pace.is_turned_away() => Ok(Completion::MovesTo(self.call.lane)),
                answered => answered,
            });
        let is_turned_away = pace.is_turned_away();
        drop(pace);
        match completion {
            Completion::MovesTo(_) if is_turned_away => drop(tokio::spawn(self.start_as_long())),
            Completion::MovesTo(lane) => Self { call: Call { lane, ..self.call }, ..self }.start(),
            Completion::Awaits(awaited) => drop(tokio::spawn(self.await_write(*awaited))),
            _ => self.finish(completion, answer),
        }
    }

    /// A tail that waits has no thread, and leaves its connection's share of the pool to other requests.
    async fn await_write(mut self, (next_write, paging_state): (NextWrite, Vec<u8>)) {
        let due = self.waited.as_ref().map_or_else(|| Instant::now() + TAIL_WAIT, |(_, due)| *due);
        let (runner, notifier) = (self.runner.clone(), self.notifier.clone());
        let _ = notifier.send(Notice::Waiting);
        let written = timeout_at(due.into(), runner.server.store.next_write(&next_write)).await;
        self.waited = Some((paging_state, due));
        self.call.is_due = !matches!(written, Ok(Ok(()))) || Instant::now() >= due;
        self.call.stopwatch = Stopwatch::start(runner.metrics());
        let _ = notifier.send(Notice::Woken(self.into_start()));
    }

    fn finish(self, completion: Completion, answer: Vec<u8>) {
        let charge = self.runner.server.store.memory().charge_buffers(answer.len());
        drop(self.frame);
        let _ = self.notifier.send(Notice::Finished(self.call, completion, answer, charge));
    }

    fn answer(&self, pace: &dyn Pace, out: &mut Vec<u8>) -> Result<Completion> {
        let Self { runner, frame: Frame { header, body, .. }, call, .. } = self;
        let (store, max_bytes) = (&runner.server.store, runner.server.config.limits.frame_bytes);
        let mut memory = Reservation::default();
        if let inflated @ 1.. = call.link.inflated_bytes(header, body).min(max_bytes) {
            let timeout = store.settings().query_timeout;
            let allowance = Allowance::new(store.memory(), Some(pace), timeout);
            let deadline = Instant::now().checked_add(timeout);
            let budget = Budget { deadline, allowance: Some(&allowance), ..Budget::UNLIMITED };
            budget.waiting_for_memory(|| budget.reserve_for_values(&mut memory, inflated))?;
        }
        let body = call.link.plain_body(header, body, max_bytes)?;
        let mut command = Command::decode(header, &body)?;
        if let (Command::Run(_, parameters), Some((paging_state, _))) = (&mut command, &self.waited) {
            parameters.paging_state = Some(paging_state);
        }
        runner.run(&command, *call, Some(pace), out)
    }
}
