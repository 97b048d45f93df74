//! The hosts workload, which has the shape of the TSBS cpu-only benchmark: every host reports ten metrics at each tick.

use std::f64::consts::TAU;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use lastn::Value;

use crate::workload::{END_MILLIS, Row};

const METRICS: usize = 10;

pub type Metrics = [u8; METRICS];

#[derive(Clone, Copy)]
pub struct Size {
    pub name: &'static str,
    pub hosts: usize,
    pub ticks: usize,
    pub tick_seconds: i64,
}

pub struct Hosts {
    pub size: Size,
    /// Tick by tick, and within a tick host by host.
    pub metrics: Vec<Metrics>,
}

pub fn host_name(host: usize) -> String {
    format!("host_{host}")
}

/// What `describe` makes of the name of each metric's column, with commas between.
pub fn for_each_metric(describe: impl Fn(&str) -> String) -> String {
    (0..METRICS).map(|index| describe(&format!("m{index}"))).collect::<Vec<_>>().join(", ")
}

/// By the Box-Muller transform.
fn standard_normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}

impl Hosts {
    /// Each metric is a random walk from a uniform start, kept within 0 to 100 and cut to an integer.
    pub fn generate(size: Size) -> Self {
        let mut random = Rng::with_seed(1);
        let mut levels: Vec<_> =
            (0..size.hosts).map(|_| [(); METRICS].map(|()| random.f64() * 100.0)).collect();
        let mut metrics = Vec::with_capacity(size.hosts * size.ticks);
        for _ in 0..size.ticks {
            for host in &mut levels {
                *host = host.map(|level| (level + standard_normal(&mut random)).clamp(0.0, 100.0));
                metrics.push(host.map(|level| level as u8));
            }
        }
        Self { size, metrics }
    }

    pub fn millis(&self, tick: usize) -> i64 {
        *END_MILLIS - (self.size.ticks - tick) as i64 * self.size.tick_seconds * 1000
    }

    pub fn row(&self, host: usize, tick: usize) -> Row {
        let metrics = self.metrics[tick * self.size.hosts + host].map(|metric| Value::Int(metric.into()));
        [Value::Text(host_name(host)), Value::Timestamp(self.millis(tick))]
            .into_iter()
            .chain(metrics)
            .collect()
    }

    /// What all hosts reported at these ticks, in the order of [`Self::metrics`].
    pub fn reports(&self, ticks: Range<usize>) -> &[Metrics] {
        &self.metrics[ticks.start * self.size.hosts..ticks.end * self.size.hosts]
    }

    pub fn last_points(&self) -> Vec<Row> {
        (0..self.size.hosts).map(|host| self.row(host, self.size.ticks - 1)).collect()
    }

    /// The rows are in the order of their time, as they would arrive.
    pub fn write_csv(&self, path: &Path) -> Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        writeln!(file, "host,ts,{}", for_each_metric(str::to_owned).replace(' ', ""))?;
        let cells: Vec<_> = (0..=u8::MAX).map(|metric| format!(",{metric}")).collect();
        for (tick, reports) in self.metrics.chunks(self.size.hosts).enumerate() {
            let time = jiff::Timestamp::from_millisecond(self.millis(tick))?.to_string();
            for (host, metrics) in reports.iter().enumerate() {
                write!(file, "{},{time}", host_name(host))?;
                metrics
                    .iter()
                    .try_for_each(|metric| file.write_all(cells[usize::from(*metric)].as_bytes()))?;
                writeln!(file)?;
            }
        }
        Ok(file.flush()?)
    }
}
