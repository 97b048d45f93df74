//! Three machines, a log and a bucket, with a network that delays, loses and repeats messages.
//!
//! Any machine may claim the shard at any time, as if the advice of who should own it were wrong. Each has a clock with a
//! rate of its own. It may crash, pause, or be cut off from the log and the bucket while clients still reach it.
//!
//! All runs on one thread. The lock on the state is never held while a node runs, since a node calls back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use lastn::unstable::cluster::{self, Claim, Offset, ShardId};
use lastn::unstable::env::SimDisk;
use parking_lot::Mutex;

use crate::history::{Answer, History, Operation, PARTITIONS, Request};
use crate::link::Link;
use crate::node::Node;

const MACHINES: usize = 3;
const FAULTS_END: Duration = Duration::from_secs(25);
/// No message or pause takes as long as the time from the end of the faults to this.
const RECOVERY_START: Duration = Duration::from_secs(45);
const END: Duration = Duration::from_secs(49);
const PRODUCE_TIMEOUT: Duration = Duration::from_millis(2500);

/// The histories prove little unless they have these.
pub const WORTH_SEEING: [&str; 13] = [
    "applied writes",
    "reads and failed conditions",
    "crashes",
    "pauses",
    "partitions",
    "lost acknowledgements",
    "two nodes that believe they own the shard",
    "deposed owners",
    "releases",
    "logs closed in doubt",
    "publications",
    "slow requests to the bucket or the log",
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
    /// A read does not wait until what it has seen is confirmed.
    HastyReads,
    /// The log is trimmed although the publication failed.
    EarlyTrim,
}

/// A machine, and which of its claims a message belongs to.
#[derive(Clone, Copy)]
pub struct Sender {
    pub machine: usize,
    attempt: u64,
}

enum Message {
    Client,
    Fault,
    /// A record reaches the log, with the number under which the sender expects its acknowledgement.
    Produce(Sender, Option<usize>, Bytes),
    Trim(Offset),
    ToMachine(Sender, Delivery),
}

enum Delivery {
    Claimed(Option<Offset>),
    Tick,
    Request(usize),
    /// A record's offset, or the end of the wait for it.
    Outcome(usize, Option<Offset>),
    Release,
}

#[derive(Default)]
struct Machine {
    attempt: u64,
    link: Option<Arc<Link>>,
    node: Option<Arc<Node>>,
    /// Whether the node is inside a publication, a merge or a fetch. It does one of those at a time.
    is_busy: bool,
    /// Messages keep their order in each direction, unless a fault delays one.
    last_arrival: [Duration; 2],
    clock_rate: f64,
    clock_start: Duration,
    paused_until: Duration,
    cut_off_until: Duration,
}

pub struct World {
    pub sabotage: Option<Sabotage>,
    pub bucket: SimDisk,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rng: Rng,
    now: Duration,
    queue: BTreeMap<(Duration, u64), Message>,
    messages: u64,
    machines: [Machine; MACHINES],
    log: Vec<Bytes>,
    log_start: Offset,
    /// How many of a thousand messages go wrong.
    fault_rate: u32,
    history: History,
    counts: BTreeMap<&'static str, u64>,
}

impl State {
    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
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

    fn schedule_within(&mut self, millis: u64, message: Message) {
        let time = self.within(millis);
        self.schedule(time, message);
    }

    fn sender(&self, machine: usize) -> Sender {
        Sender { machine, attempt: self.machines[machine].attempt }
    }

    fn is_alive(&self, Sender { machine, attempt }: Sender) -> bool {
        self.machines[machine].attempt == attempt
    }

    /// Sends a message between a machine and the log. Returns false if it was lost.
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

    fn append(&mut self, sender: Sender, number: Option<usize>, record: Bytes) {
        let offset = Some(Offset(self.log.len() as u64));
        self.log.push(record);
        let acknowledgement =
            number.map(|number| Message::ToMachine(sender, Delivery::Outcome(number, offset)));
        if acknowledgement.is_some_and(|it| !self.transmit(sender.machine, it)) {
            self.count("lost acknowledgements");
        }
    }

    fn answer(&mut self, number: usize, answer: Answer) {
        self.count(match answer {
            Answer::Applied => "applied writes",
            Answer::Found(_) => "reads and failed conditions",
            Answer::Refused => "refusals",
        });
        self.history.operations[number].answer = Some((self.now, answer));
    }
}

/// What a machine's [`Link`] needs.
impl World {
    pub fn clock(&self, machine: usize) -> Duration {
        let state = self.state.lock();
        state.machines[machine].clock_start + state.now.mul_f64(state.machines[machine].clock_rate)
    }

    pub fn produce(&self, sender: Sender, number: usize, record: Bytes) {
        let state = &mut *self.state.lock();
        if state.goes_wrong() {
            let later = state.late();
            state.schedule(later, Message::Produce(sender, None, record.clone()));
        }
        state.transmit(sender.machine, Message::Produce(sender, Some(number), record));
        state.schedule(
            state.now + PRODUCE_TIMEOUT,
            Message::ToMachine(sender, Delivery::Outcome(number, None)),
        );
    }

    /// Takes a request or an answer one way, and returns whether it arrives. A request outlives a crash of its sender.
    pub fn travel(self: &Arc<Self>, sender: Sender) -> bool {
        let mut state = self.state.lock();
        let is_cut_off = state.now < state.machines[sender.machine].cut_off_until;
        if !state.is_alive(sender) || is_cut_off || (state.goes_wrong() && state.rng.u8(..4) == 0) {
            return false;
        }
        if state.goes_wrong() {
            let until = state.late();
            state.count("slow requests to the bucket or the log");
            drop(state);
            self.run_until(until);
        }
        true
    }

    pub fn record(&self, offset: Offset) -> Option<Bytes> {
        let state = &mut *self.state.lock();
        if offset < state.log_start {
            state.count("fetches of trimmed records");
            return None;
        }
        Some(state.log[offset.0 as usize].clone())
    }

    pub fn trim_soon(&self, before: Offset) {
        self.state.lock().schedule_within(1000, Message::Trim(before));
    }
}

impl World {
    pub fn run(seed: u64, sabotage: Option<Sabotage>) -> (History, BTreeMap<&'static str, u64>) {
        let mut rng = Rng::with_seed(seed);
        let machines = [(); MACHINES].map(|()| Machine {
            clock_rate: 0.96 + 0.08 * rng.f64(),
            clock_start: Duration::from_secs(rng.u64(10..1000)),
            ..Machine::default()
        });
        let fault_rate = rng.choice([0, 2, 5, 15, 40]).unwrap();
        let mut state = State { rng, machines, fault_rate, ..State::default() };
        [Message::Client, Message::Fault].into_iter().for_each(|first| state.schedule(Duration::ZERO, first));
        let world = Arc::new(Self { sabotage, bucket: SimDisk::default(), state: state.into() });
        world.claim(0);
        world.run_until(FAULTS_END + PRODUCE_TIMEOUT);
        (0..MACHINES).for_each(|machine| world.end(machine));
        world.run_until(RECOVERY_START);
        world.claim(0);
        world.run_until(END);
        let survivor = world.node(0).filter(|node| node.shard.check_serving().is_ok());
        let recovered = survivor.and_then(|node| {
            (0..PARTITIONS).map(|number| node.list(number).ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
        });
        world.end(0);
        let State { history, counts, .. } = std::mem::take(&mut *world.state.lock());
        (History { recovered, ..history }, counts)
    }

    fn run_until(self: &Arc<Self>, end: Duration) {
        loop {
            let mut state = self.state.lock();
            let Some(next) = state.queue.first_entry().filter(|next| next.key().0 <= end) else {
                state.now = state.now.max(end);
                return;
            };
            let ((time, _), message) = next.remove_entry();
            state.now = time;
            match message {
                Message::Client | Message::Fault if time >= FAULTS_END => {}
                Message::Produce(sender, number, record) => state.append(sender, number, record),
                Message::Trim(offset) => state.log_start = state.log_start.max(offset),
                Message::ToMachine(to, _) if !state.is_alive(to) => {}
                Message::ToMachine(to, _) if time < state.machines[to.machine].paused_until => {
                    let until = state.machines[to.machine].paused_until;
                    state.schedule(until, message);
                }
                for_nodes => {
                    drop(state);
                    match for_nodes {
                        Message::ToMachine(to, delivery) => self.deliver(to, delivery),
                        Message::Client => self.start_operation(),
                        _ => self.cause_fault(),
                    }
                }
            }
        }
    }

    fn node(&self, machine: usize) -> Option<Arc<Node>> {
        self.state.lock().machines[machine].node.clone()
    }

    fn count(&self, what: &'static str) {
        self.state.lock().count(what);
    }

    fn start_operation(&self) {
        let believes =
            |machine: &usize| self.node(*machine).is_some_and(|it| it.shard.log.closed().is_none());
        let mut owners = Vec::from_iter((0..MACHINES).filter(believes));
        if owners.len() > 1 {
            self.count("two nodes that believe they own the shard");
        }
        let serves = |machine: &usize| self.node(*machine).is_some_and(|it| it.shard.check_serving().is_ok());
        owners.extend((0..MACHINES).filter(serves).flat_map(|machine| [machine; 5]));
        let state = &mut *self.state.lock();
        owners.push(state.rng.usize(..MACHINES));
        let (machine, partition) = (state.rng.choice(owners).unwrap(), state.rng.usize(..PARTITIONS));
        // A client expects the length that it has last heard of, or one more.
        let (mut length, operations) = (state.rng.usize(..3) / 2, &state.history.operations);
        for operation in operations.iter().rev().filter(|it| it.partition == partition) {
            match &operation.answer {
                Some((_, Answer::Applied)) => length += 1,
                Some((_, Answer::Found(list))) => {
                    length += list.len();
                    break;
                }
                _ => {}
            }
        }
        let request = match state.rng.u8(..10) {
            0..2 => Request::Append(None),
            2..5 => Request::Append(Some(length)),
            5 => Request::SerialRead,
            _ => Request::Read,
        };
        let delivery = Delivery::Request(operations.len());
        state.history.operations.push(Operation { partition, request, sent: state.now, answer: None });
        state.schedule_within(10, Message::ToMachine(state.sender(machine), delivery));
        let pause_millis = if state.rng.bool() { 10 } else { 250 };
        state.schedule_within(pause_millis, Message::Client);
    }

    fn cause_fault(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let is_unclaimed = state.machines.iter().all(|machine| machine.link.is_none());
        let pause_millis = if is_unclaimed { 300 } else { state.rng.choice([300, 3000, 9000]).unwrap() };
        state.schedule_within(pause_millis, Message::Fault);
        let (number, until, now) = (state.rng.usize(..MACHINES), state.within(8000), state.now);
        let (choice, sender, machine) =
            (state.rng.u8(..8), state.sender(number), &mut state.machines[number]);
        match choice {
            _ if now < machine.paused_until => {}
            0..3 if machine.link.is_none() => {
                drop(state);
                self.claim(number);
            }
            0 => {
                drop(state);
                self.count("crashes");
                self.end(number);
            }
            1 | 2 => {
                machine.paused_until = until;
                state.count("pauses");
            }
            3 | 4 => {
                machine.cut_off_until = until;
                state.count("partitions");
            }
            5 | 6 => state.schedule(now, Message::ToMachine(sender, Delivery::Release)),
            _ => {}
        }
    }

    /// Ends a machine's claim, with all that it has.
    fn end(&self, machine: usize) {
        let mut state = self.state.lock();
        let machine = &mut state.machines[machine];
        (machine.attempt, machine.is_busy) = (machine.attempt + 1, false);
        let (link, _node) = (machine.link.take(), machine.node.take());
        drop(state);
        link.inspect(|link| link.forget_records());
    }

    fn claim(self: &Arc<Self>, machine: usize) {
        self.end(machine);
        let (sender, world) = (self.state.lock().sender(machine), self.clone());
        let link = Link::new(self.clone(), sender);
        self.state.lock().machines[machine].link = Some(link.clone());
        let acknowledge = move |epoch: lastn::Result<Offset>| {
            world.state.lock().schedule_within(1, Message::ToMachine(sender, Delivery::Claimed(epoch.ok())));
        };
        cluster::claim(&*link, ShardId(0), Box::new(acknowledge));
    }

    /// As a real node does, a machine that has lost the shard may claim it again.
    fn give_up(self: &Arc<Self>, sender: Sender) {
        let mut state = self.state.lock();
        let (is_alive, tries_again) =
            (state.is_alive(sender), state.now < FAULTS_END && state.rng.u8(..6) == 0);
        drop(state);
        match is_alive {
            true if tries_again => self.claim(sender.machine),
            true => self.end(sender.machine),
            false => {}
        }
    }

    fn open(self: &Arc<Self>, link: Arc<Link>, epoch: Option<Offset>) {
        let (sender, skipped) = (link.sender, if self.sabotage == Some(Sabotage::NoWait) { 3 } else { 0 });
        let at = self.clock(sender.machine) - Duration::from_secs(skipped);
        let Some(node) = epoch.and_then(|epoch| Node::open(link.clone(), Claim { epoch, at }).ok()) else {
            return self.give_up(sender);
        };
        link.is_open.store(true, SeqCst);
        let mut state = self.state.lock();
        if state.is_alive(sender) {
            state.machines[sender.machine].node = Some(node.into());
            state.schedule_within(1, Message::ToMachine(sender, Delivery::Tick));
        }
    }

    fn deliver(self: &Arc<Self>, to: Sender, delivery: Delivery) {
        let Some(link) = self.state.lock().machines[to.machine].link.clone() else { return };
        let node = self.node(to.machine);
        match (delivery, &node) {
            (Delivery::Claimed(epoch), _) => self.open(link, epoch),
            (Delivery::Outcome(number, outcome), _) => link.resolve(number, outcome),
            (Delivery::Tick, Some(node)) => self.tick(to, node),
            (Delivery::Release, Some(node)) => node.shard.log.release(),
            (Delivery::Request(number), Some(node)) => {
                let Operation { partition, request, .. } = self.state.lock().history.operations[number];
                let answer = node.ask(number, partition, request);
                answer.into_iter().for_each(|answer| self.state.lock().answer(number, answer));
            }
            (_, None) => {}
        }
        let Some(node) = node.filter(|_| self.state.lock().is_alive(to)) else { return };
        node.send();
        node.settle().into_iter().for_each(|(number, answer)| self.state.lock().answer(number, answer));
        if let Some(why) = node.shard.log.closed() {
            self.count(match why {
                _ if why.contains("handed over") => "releases",
                _ if why.contains("refused") => "logs closed in doubt",
                _ => "deposed owners",
            });
            self.give_up(to);
        }
    }

    /// Does what a node's other threads would.
    fn tick(self: &Arc<Self>, to: Sender, node: &Node) {
        let mut state = self.state.lock();
        state.schedule_within(300, Message::ToMachine(to, Delivery::Tick));
        let (choice, log_end) = (state.rng.u8(..40), Offset(state.log.len() as u64));
        if std::mem::replace(&mut state.machines[to.machine].is_busy, true) {
            return;
        }
        drop(state);
        let has_fetched = node.shard.log.close_gap().is_ok();
        match choice {
            0 | 1 if node.shard.engine.publish().is_ok() => self.count("publications"),
            0 | 1 if self.sabotage == Some(Sabotage::EarlyTrim) => self.trim_soon(log_end),
            2 => drop(node.shard.engine.maintain()),
            _ => {}
        }
        if !has_fetched {
            node.shard.log.close("the log could not be read");
        }
        let mut state = self.state.lock();
        if state.is_alive(to) {
            state.machines[to.machine].is_busy = false;
        }
    }
}
