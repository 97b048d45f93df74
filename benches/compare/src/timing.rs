//! Ways to time an operation. Each operation is given its number, and checks its own answer.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use futures::stream::{self, TryStreamExt};

use crate::process::Process;

/// One answer in this many has its values checked. All have their rows counted.
pub const CHECK_EVERY: u64 = 61;

/// Of one timing within [`in_turns`]. Many short ones are more likely to meet the machine at its best.
pub const TURN: Duration = Duration::from_millis(400);

/// A round of operations against a server.
#[derive(Clone, Copy)]
pub struct Round {
    pub cpu_micros: f64,
    pub per_second: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
}

impl Round {
    /// Of rounds of one length.
    pub fn mean(rounds: &[Self]) -> Self {
        let mean = |figure: fn(&Self) -> f64| rounds.iter().map(figure).sum::<f64>() / rounds.len() as f64;
        let per_second = mean(|round| round.per_second);
        Self {
            cpu_micros: mean(|round| round.cpu_micros * round.per_second) / per_second,
            per_second,
            p50_micros: mean(|round| round.p50_micros),
            p99_micros: mean(|round| round.p99_micros),
        }
    }
}

fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort_unstable();
    [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6)
}

/// Keeps `in_flight` operations going for `length`. The server's CPU time runs on to the end of `finish`.
pub async fn closed_loop(
    server: &Process,
    in_flight: usize,
    length: Duration,
    operation: impl AsyncFn(u64) -> Result<()>,
    finish: impl AsyncFn() -> Result<()>,
) -> Result<Round> {
    let (next, times) = (Cell::new(0), RefCell::new(Vec::new()));
    let (cpu_before, started) = (server.cpu()?, Instant::now());
    let client = async |_| {
        let mut sent = Instant::now();
        while sent < started + length {
            operation(next.replace(next.get() + 1)).await?;
            let answered = Instant::now();
            times.borrow_mut().push(answered - sent);
            sent = answered;
        }
        anyhow::Ok(())
    };
    try_join_all((0..in_flight).map(client)).await?;
    let per_second = next.get() as f64 / started.elapsed().as_secs_f64();
    finish().await?;
    let cpu_micros = (server.cpu()? - cpu_before).as_secs_f64() * 1e6 / next.get() as f64;
    let [p50_micros, p99_micros] = percentiles(times.into_inner());
    Ok(Round { cpu_micros, per_second, p50_micros, p99_micros })
}

/// Repeats rounds until two in a row are no cheaper, and returns the cheapest: a JIT compiler gets all the time
/// that it can use.
pub async fn best_round(round: impl AsyncFn() -> Result<Round>) -> Result<Round> {
    let mut best = round().await?;
    let mut without_gain = 0;
    while without_gain < 2 {
        let next = round().await?;
        without_gain = if next.cpu_micros < best.cpu_micros * 0.95 { 0 } else { without_gain + 1 };
        best = if next.cpu_micros < best.cpu_micros { next } else { best };
    }
    Ok(best)
}

/// Starts operations at a fixed rate, however slow the answers, and times each from when it was due.
/// Returns the median and the 99th percentile, in microseconds.
pub async fn open_loop(
    per_second: u32,
    length: Duration,
    operation: impl AsyncFn(u64) -> Result<()>,
) -> Result<[f64; 2]> {
    // A thread keeps the time, since tokio's timers are a millisecond coarse.
    let (sender, mut due) = tokio::sync::mpsc::unbounded_channel();
    thread::spawn(move || {
        let started = Instant::now();
        for tick in 0..length.as_millis() as u64 {
            let at = started + Duration::from_millis(tick);
            thread::sleep(at.saturating_duration_since(Instant::now()));
            let per_tick = u64::from(per_second / 1000);
            (0..per_tick).try_for_each(|index| sender.send((tick * per_tick + index, at))).ok()?;
        }
        Some(())
    });
    let times = RefCell::new(Vec::new());
    let timed = async |(number, at): (u64, Instant)| {
        operation(number).await?;
        times.borrow_mut().push(at.elapsed());
        anyhow::Ok(())
    };
    // The rest queue here, where the wait still counts, so that a server that falls behind does not time out.
    stream::poll_fn(|context| due.poll_recv(context).map(|next| next.map(Ok)))
        .try_for_each_concurrent(500, timed)
        .await?;
    Ok(percentiles(times.into_inner()))
}

/// The mean microseconds of an operation in this process, in the best of three rounds.
pub fn in_process(length: Duration, mut operation: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let (mut best, mut number) = (f64::INFINITY, 0);
    for _ in 0..3 {
        let (first, started) = (number, Instant::now());
        while number % 16 != 0 || started.elapsed() < length / 2 {
            operation(number)?;
            number += 1;
        }
        best = best.min(started.elapsed().as_secs_f64() * 1e6 / (number - first) as f64);
    }
    Ok(best)
}

/// The least of each measure. They take turns, so that a slow spell of the machine falls on all.
pub fn in_turns<const N: usize>(
    turns: usize,
    mut measures: [&mut dyn FnMut() -> Result<f64>; N],
) -> Result<[f64; N]> {
    let mut least = [f64::INFINITY; N];
    for _ in 0..turns {
        for (least, measure) in least.iter_mut().zip(&mut measures) {
            *least = least.min(measure()?);
        }
    }
    Ok(least)
}

/// The median microseconds in which 64 bytes go to another thread over loopback, and come back.
pub fn bare_round_trip(length: Duration) -> Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let mut server = listener.accept()?.0;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut message = [0; 64];
    thread::spawn(
        move || while server.read_exact(&mut message).and_then(|()| server.write_all(&message)).is_ok() {},
    );
    let (mut times, started) = (Vec::new(), Instant::now());
    while started.elapsed() < length {
        let sent = Instant::now();
        client.write_all(&message)?;
        client.read_exact(&mut message)?;
        times.push(sent.elapsed());
    }
    Ok(percentiles(times)[0])
}

/// A number below `bound` that looks random, and is the same for every peer.
pub fn pick(number: u64, bound: usize) -> usize {
    fastrand::Rng::with_seed(number).usize(..bound)
}
