//! Lets long requests take turns on the cores, so that however many there are, a short one finds few ahead of it.

use std::collections::VecDeque;
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

/// A turn lapses after this long. Its thread is then most likely waiting for the disk, or for a lock that a thread in the
/// queue holds.
const LONGEST_TURN: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct Turns {
    cores: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Who has a turn, and since when. The oldest comes first.
    running: VecDeque<(ThreadId, Instant)>,
    waiting: VecDeque<Thread>,
}

impl State {
    fn end_turn(&mut self, id: ThreadId) {
        self.running.retain(|(other, _)| *other != id);
        self.waiting.front().inspect(|next| next.unpark());
    }
}

impl Turns {
    pub fn new(cores: usize) -> Self {
        Self { cores, state: Mutex::default() }
    }

    /// Ends this thread's turn if it has one, and waits for its next.
    pub fn take_next(&self) {
        let (me, mut state) = (thread::current(), self.state.lock());
        state.end_turn(me.id());
        state.waiting.push_back(me.clone());
        loop {
            if state.waiting.front().is_some_and(|first| first.id() != me.id()) {
                MutexGuard::unlocked(&mut state, thread::park);
                continue;
            }
            state.running.retain(|(_, since)| since.elapsed() < LONGEST_TURN);
            if state.running.len() < self.cores {
                break;
            }
            let left = LONGEST_TURN.saturating_sub(state.running[0].1.elapsed());
            MutexGuard::unlocked(&mut state, || thread::park_timeout(left));
        }
        state.waiting.pop_front();
        state.running.push_back((me.id(), Instant::now()));
        state.waiting.front().inspect(|next| next.unpark());
    }

    pub fn end(&self) {
        self.state.lock().end_turn(thread::current().id());
    }

    pub fn are_all_taken(&self) -> bool {
        self.state.lock().running.len() >= self.cores
    }
}
