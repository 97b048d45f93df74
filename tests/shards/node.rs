//! A store of lists that uses an [`Owner`] as a server must. It holds nothing that outlives a crash.

use std::collections::VecDeque;
use std::time::Duration;

use lastn::unstable::cluster::{Event, Owner, Replay};

use crate::history::{Answer, Lists, Request};

/// A write has 3 bytes, or sometimes several times this.
const RECORD_BYTES_MAX: usize = 4;

#[derive(Clone, Default)]
pub struct Publication {
    pub replay: Replay,
    pub lists: Lists,
}

pub struct Node {
    pub owner: Owner,
    pub lists: Lists,
    /// The requests that await a sequence, each with its number, its partition and its answer.
    waiting: VecDeque<(u64, usize, usize, Answer)>,
}

impl Node {
    pub fn claim(Publication { replay, lists }: Publication) -> Self {
        Self { owner: Owner::claim(replay, RECORD_BYTES_MAX), lists, waiting: VecDeque::new() }
    }

    pub fn claim_again(self, now: Duration) -> Self {
        Self { owner: self.owner.claim_again(now), waiting: VecDeque::new(), ..self }
    }

    pub fn publication(&self) -> Publication {
        Publication { replay: self.owner.replay().clone(), lists: self.lists.clone() }
    }

    /// Returns `None` if the answer must wait for the log.
    pub fn ask(
        &mut self,
        number: usize,
        partition: usize,
        request: Request,
        now: Duration,
    ) -> Option<Answer> {
        let mut list = self.lists[partition].clone();
        if let Request::Read = request {
            return Some(if self.owner.may_read(now) { Answer::Found(list) } else { Answer::Refused });
        }
        let in_flight = self.waiting.iter().filter(|it| it.2 == partition && matches!(it.3, Answer::Applied));
        list.extend(in_flight.map(|it| it.1));
        let (sequence, answer) = match request {
            Request::Append(length) if length.is_none_or(|length| length == list.len()) => {
                let padding = vec![0; if number.is_multiple_of(5) { 2 * RECORD_BYTES_MAX } else { 0 }];
                let write = [&[partition as u8], &(number as u16).to_be_bytes()[..], &padding].concat();
                (self.owner.write(write.into(), now), Answer::Applied)
            }
            _ => (self.owner.barrier(now), Answer::Found(list)),
        };
        self.waiting.extend(sequence.map(|sequence| (sequence, number, partition, answer)));
        sequence.is_none().then_some(Answer::Refused)
    }

    /// Takes the owner's events. Returns the answers that are due, and whether the node has been deposed.
    pub fn settle(&mut self) -> (Vec<(usize, Answer)>, bool) {
        let mut answers = Vec::new();
        while let Some(event) = self.owner.next_event() {
            match event {
                Event::Apply(write) => {
                    self.lists[usize::from(write[0])].push(u16::from_be_bytes([write[1], write[2]]).into())
                }
                Event::Confirmed(sequence) => {
                    answers.extend(self.waiting.pop_front_if(|it| it.0 == sequence).map(|it| (it.1, it.3)))
                }
                Event::Deposed => return (answers, true),
            }
        }
        (answers, false)
    }
}
