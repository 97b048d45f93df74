//! Three machines, a log and a bucket, with a network that delays, loses and repeats messages.
//!
//! Any machine may claim the shard at any time, as if the advice of who should own it were wrong. Each has a clock with a
//! rate of its own. It may crash, pause, or be cut off from the log while clients still reach it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use lastn::unstable::cluster::{Body, Offset, Record};

use crate::history::{Answer, History, Operation, PARTITIONS, Request};
use crate::node::{Node, Publication};

const MACHINES: usize = 3;
const FAULTS_END: Duration = Duration::from_secs(25);
/// No message takes as long as the time from the end of the faults to this.
const RECOVERY_START: Duration = Duration::from_secs(45);
const END: Duration = Duration::from_secs(50);
const PRODUCE_TIMEOUT: Duration = Duration::from_millis(2500);

/// The histories prove little unless they have these.
pub const WORTH_SEEING: [&str; 11] = [
    "applied writes",
    "reads and failed conditions",
    "crashes",
    "pauses",
    "partitions",
    "lost acknowledgements",
    "two nodes that take writes",
    "deposed owners",
    "releases",
    "claims after a doubt",
    "fetches of trimmed records",
];

/// Takes out one of the safeguards, to show that the histories need it.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    /// An owner never sees a later claim.
    HiddenClaims,
    /// An owner reads without a lease.
    EndlessLease,
    /// A successor takes writes at once.
    NoWait,
    /// The log is trimmed although the publication failed.
    EarlyTrim,
}

/// A machine, and which of its claims a message belongs to.
#[derive(Clone, Copy)]
struct Sender {
    machine: usize,
    attempt: u64,
}

enum Message {
    Client,
    Fault,
    /// A record reaches the log, with the number under which the sender expects its acknowledgement.
    Produce(Sender, Option<u64>, Record),
    Fetch(Sender, Range<Offset>),
    Publish(Publication),
    Trim(Offset),
    Recover,
    ToMachine(Sender, Delivery),
}

enum Delivery {
    Tick,
    Request(usize),
    Acknowledgement(u64, Offset),
    Deadline(u64),
    /// `None` if the log no longer has them.
    Records(Option<Vec<(Offset, Record)>>),
}

#[derive(Default)]
struct Machine {
    node: Option<Node>,
    attempt: u64,
    sent: u64,
    acknowledged: u64,
    /// Messages keep their order in each direction, unless a fault delays one.
    last_arrival: [Duration; 2],
    fetch_due: Duration,
    clock_rate: f64,
    clock_start: Duration,
    paused_until: Duration,
    cut_off_until: Duration,
}

pub struct World {
    rng: Rng,
    sabotage: Option<Sabotage>,
    now: Duration,
    queue: BTreeMap<(Duration, u64), Message>,
    messages: u64,
    machines: [Machine; MACHINES],
    log: Vec<Record>,
    log_start: Offset,
    bucket: Publication,
    /// How many of a thousand messages go wrong.
    fault_rate: u32,
    history: History,
    counts: BTreeMap<&'static str, u64>,
}

impl World {
    pub fn run(seed: u64, sabotage: Option<Sabotage>) -> (History, BTreeMap<&'static str, u64>) {
        let mut rng = Rng::with_seed(seed);
        let machines = [(); MACHINES].map(|()| Machine {
            clock_rate: 0.96 + 0.08 * rng.f64(),
            clock_start: Duration::from_secs(rng.u64(..1000)),
            ..Machine::default()
        });
        let (now, queue, messages, log, log_start, bucket, history, counts) = Default::default();
        let fault_rate = rng.choice([0, 2, 5, 15, 40]).unwrap();
        let mut world = Self {
            rng,
            sabotage,
            now,
            queue,
            messages,
            machines,
            log,
            log_start,
            bucket,
            fault_rate,
            history,
            counts,
        };
        world.claim(0);
        world.schedule(now, Message::Client);
        world.schedule(now, Message::Fault);
        world.schedule(RECOVERY_START, Message::Recover);
        while let Some(((time, _), message)) = world.queue.pop_first().filter(|((time, _), _)| *time < END) {
            world.now = time;
            world.handle(message);
        }
        let survivor = world.machines[0].node.as_ref().filter(|node| node.owner.may_read(world.clock(0)));
        world.history.recovered = survivor.map(|node| node.lists.clone());
        (world.history, world.counts)
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn clock(&self, machine: usize) -> Duration {
        self.machines[machine].clock_start + self.now.mul_f64(self.machines[machine].clock_rate)
    }

    fn within(&mut self, millis: u64) -> Duration {
        self.now + Duration::from_micros(self.rng.u64(1..millis * 1000))
    }

    fn late(&mut self) -> Duration {
        let millis = self.rng.choice([20, 200, 6000]).unwrap();
        self.within(millis)
    }

    fn goes_wrong(&mut self) -> bool {
        self.now < FAULTS_END && self.rng.u32(..1000) < self.fault_rate
    }

    fn schedule(&mut self, time: Duration, message: Message) {
        self.messages += 1;
        self.queue.insert((time, self.messages), message);
    }

    /// Sends a message between a machine and the log or the bucket. Returns false if it was lost.
    fn transmit(&mut self, machine: usize, message: Message) -> bool {
        if self.goes_wrong() || self.now < self.machines[machine].cut_off_until {
            return false;
        }
        let (soon, direction) = (self.within(30), usize::from(matches!(message, Message::ToMachine(..))));
        let last = &mut self.machines[machine].last_arrival[direction];
        *last = soon.max(*last);
        let in_order = *last;
        let arrival = if self.goes_wrong() { self.late() } else { in_order };
        self.schedule(arrival, message);
        true
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Client | Message::Fault if self.now >= FAULTS_END => {}
            Message::Client => self.start_operation(),
            Message::Fault => self.cause_fault(),
            Message::Produce(sender, number, record) => {
                let offset = Offset(self.log.len() as u64);
                self.log.push(record);
                if let Some(number) = number
                    && !self.transmit(
                        sender.machine,
                        Message::ToMachine(sender, Delivery::Acknowledgement(number, offset)),
                    )
                {
                    self.count("lost acknowledgements");
                }
            }
            Message::Fetch(sender, range) => {
                let offsets = range.start.0..range.end.0.min(range.start.0 + 200);
                let records = offsets.map(|offset| (Offset(offset), self.log[offset as usize].clone()));
                let records = (self.log_start <= range.start).then(|| records.collect());
                self.transmit(sender.machine, Message::ToMachine(sender, Delivery::Records(records)));
            }
            // The put is conditional, so a late one does not replace a newer one.
            Message::Publish(publication) => {
                let (offset, later) = (publication.replay.next_offset(), self.within(1000));
                if offset > self.bucket.replay.next_offset() {
                    self.bucket = publication;
                    self.schedule(later, Message::Trim(offset));
                }
            }
            Message::Trim(offset) => self.log_start = self.log_start.max(offset),
            Message::Recover => {
                (0..MACHINES).for_each(|machine| self.machines[machine].node = None);
                let later = self.within(100) + Duration::from_millis(100);
                self.machines[0].last_arrival = [later; 2];
                self.claim(0);
            }
            Message::ToMachine(to, delivery) => self.deliver(to, delivery),
        }
    }

    fn start_operation(&mut self) {
        let takes_writes = |machine: &usize| {
            self.machines[*machine]
                .node
                .as_ref()
                .is_some_and(|node| node.owner.may_write(self.clock(*machine)))
        };
        let mut owners = Vec::from_iter((0..MACHINES).filter(takes_writes));
        if owners.len() > 1 {
            self.count("two nodes that take writes");
        }
        owners.extend(owners.clone().into_iter().chain([self.rng.usize(..MACHINES)]));
        let (machine, partition) = (self.rng.choice(owners).unwrap(), self.rng.usize(..PARTITIONS));
        let length = self.machines[machine].node.as_ref().map_or(0, |node| node.lists[partition].len());
        let request = match self.rng.u8(..10) {
            0..2 => Request::Append(None),
            2..5 => Request::Append(Some(length + self.rng.usize(..3) / 2)),
            5 => Request::SerialRead,
            _ => Request::Read,
        };
        let (to, number) =
            (Sender { machine, attempt: self.machines[machine].attempt }, self.history.operations.len());
        self.history.operations.push(Operation { partition, request, sent: self.now, answer: None });
        let pause_millis = if self.rng.bool() { 10 } else { 200 };
        let (arrival, next) = (self.within(10), self.within(pause_millis));
        self.schedule(arrival, Message::ToMachine(to, Delivery::Request(number)));
        self.schedule(next, Message::Client);
    }

    fn cause_fault(&mut self) {
        let (machine, until) = (self.rng.usize(..MACHINES), self.within(8000));
        let clock = self.clock(machine);
        match (self.rng.u8(..8), &mut self.machines[machine]) {
            (_, Machine { paused_until, .. }) if self.now < *paused_until => {}
            (0..5, Machine { node: None, .. }) => self.claim(machine),
            (0, Machine { node, .. }) => {
                *node = None;
                self.count("crashes");
            }
            (1 | 2, Machine { paused_until, .. }) => {
                *paused_until = until;
                self.count("pauses");
            }
            (3 | 4, Machine { cut_off_until, .. }) => {
                *cut_off_until = until;
                self.count("partitions");
            }
            (5 | 6, Machine { node: Some(node), .. }) => {
                if node.owner.release(clock).is_some() {
                    self.count("releases");
                }
                self.send_all(machine);
            }
            _ => {}
        }
        let pause_millis = self.rng.choice([300, 2000, 9000]).unwrap();
        let next = self.within(pause_millis);
        self.schedule(next, Message::Fault);
    }

    fn claim(&mut self, machine: usize) {
        self.start(machine, Node::claim(self.bucket.clone()));
    }

    fn start(&mut self, machine: usize, node: Node) {
        let old = &mut self.machines[machine];
        (old.node, old.attempt, old.sent, old.acknowledged) = (Some(node), old.attempt + 1, 0, 0);
        let to = Sender { machine, attempt: old.attempt };
        self.schedule(self.now, Message::ToMachine(to, Delivery::Tick));
    }

    fn deliver(&mut self, to: Sender, delivery: Delivery) {
        let (machine, clock) = (to.machine, self.clock(to.machine));
        let Machine { paused_until, attempt, acknowledged, .. } = self.machines[machine];
        if self.now < paused_until {
            return self.schedule(paused_until, Message::ToMachine(to, delivery));
        }
        let Some(mut node) = self.machines[machine].node.take_if(|_| attempt == to.attempt) else { return };
        let mut answers = Vec::new();
        match delivery {
            Delivery::Tick => self.tick(to, &node),
            Delivery::Request(number) => {
                let Operation { partition, request, .. } = self.history.operations[number];
                let is_leased = self.sabotage == Some(Sabotage::EndlessLease) && node.owner.may_write(clock);
                let answer = match request {
                    Request::Read if is_leased => Some(Answer::Found(node.lists[partition].clone())),
                    _ => node.ask(number, partition, request, clock),
                };
                answers.extend(answer.map(|answer| (number, answer)));
            }
            Delivery::Acknowledgement(number, offset) if number == acknowledged => {
                let skipped =
                    Duration::from_secs(if self.sabotage == Some(Sabotage::NoWait) { 3 } else { 0 });
                node.owner.acknowledge(offset, clock.saturating_sub(skipped));
                self.machines[machine].acknowledged += 1;
            }
            Delivery::Deadline(number) if number >= acknowledged => {
                self.count("claims after a doubt");
                return self.start(machine, node.claim_again(clock));
            }
            Delivery::Acknowledgement(..) | Delivery::Deadline(_) => {}
            Delivery::Records(None) => {
                self.count("fetches of trimmed records");
                return self.claim(machine);
            }
            Delivery::Records(Some(records)) => {
                let is_blind = self.sabotage == Some(Sabotage::HiddenClaims) && node.owner.may_write(clock);
                let void = Record::Owned { epoch: Offset(u64::MAX), sequence: 0, body: Body::Heartbeat };
                for (offset, record) in records {
                    node.owner.fetched(offset, if is_blind { void.clone() } else { record });
                }
                self.machines[machine].fetch_due = self.now;
            }
        }
        let (confirmed, is_deposed) = node.settle();
        answers.into_iter().chain(confirmed).for_each(|(number, answer)| self.answer(number, answer));
        if is_deposed {
            return self.count("deposed owners");
        }
        self.machines[machine].node = Some(node);
        self.send_all(machine);
    }

    fn tick(&mut self, to: Sender, node: &Node) {
        if self.rng.u8(..20) == 0 {
            let is_sent = self.transmit(to.machine, Message::Publish(node.publication()));
            if !is_sent && self.sabotage == Some(Sabotage::EarlyTrim) {
                self.handle(Message::Trim(node.owner.replay().next_offset()));
            }
        }
        let next = self.within(400);
        self.schedule(next, Message::ToMachine(to, Delivery::Tick));
    }

    fn answer(&mut self, number: usize, answer: Answer) {
        self.count(match answer {
            Answer::Applied => "applied writes",
            Answer::Found(_) => "reads and failed conditions",
            Answer::Refused => "refusals",
        });
        self.history.operations[number].answer = Some((self.now, answer));
    }

    fn send_all(&mut self, machine: usize) {
        let clock = self.clock(machine);
        let Machine { node: Some(node), attempt, sent, fetch_due, .. } = &mut self.machines[machine] else {
            return;
        };
        let (sender, first) = (Sender { machine, attempt: *attempt }, *sent);
        let records = Vec::from_iter(std::iter::from_fn(|| node.owner.next_to_send(clock)));
        *sent += records.len() as u64;
        if let Some(gap) = node.owner.gap().filter(|_| *fetch_due <= self.now) {
            *fetch_due = self.now + Duration::from_millis(300);
            self.transmit(machine, Message::Fetch(sender, gap));
        }
        for (number, record) in (first..).zip(records) {
            if self.goes_wrong() {
                let later = self.late();
                self.schedule(later, Message::Produce(sender, None, record.clone()));
            }
            self.transmit(machine, Message::Produce(sender, Some(number), record));
            self.schedule(self.now + PRODUCE_TIMEOUT, Message::ToMachine(sender, Delivery::Deadline(number)));
        }
    }
}
