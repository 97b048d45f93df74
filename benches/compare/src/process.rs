//! What Linux says about a process, and what a directory holds.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    /// User and system time of all its threads.
    pub fn cpu(&self) -> Result<Duration> {
        cpu_of(&[self.0.id()])
    }

    /// Like [`Self::cpu`], but to the nanosecond. It leaves out threads that have ended.
    pub fn precise_cpu(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let stat = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanos += stat.split(' ').next().and_then(|running| running.parse::<u64>().ok()).unwrap_or(0);
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// Waits until its background work is done, which is when it uses under a tenth of a core.
    pub fn settle(&self) -> Result<()> {
        const STEP: Duration = Duration::from_millis(400);
        let started = Instant::now();
        loop {
            let before = self.cpu()?;
            std::thread::sleep(STEP);
            if self.cpu()? - before < STEP / 10 {
                return Ok(());
            }
            ensure!(started.elapsed() < Duration::from_secs(600), "the server never became idle");
        }
    }
}

/// User and system time of all the threads of these processes.
pub fn cpu_of(processes: &[u32]) -> Result<Duration> {
    let mut ticks = 0;
    for process in processes {
        let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        ticks +=
            after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    }
    Ok(Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32)
}

/// Raises the priority of the JIT compilers in these processes, if that is allowed, and returns their CPU time so far.
/// Beside hundreds of busy threads, they would otherwise take very long to finish.
pub fn hurry_compilers(processes: &[u32]) -> Result<Duration> {
    let mut nanos = 0;
    for process in processes {
        for thread in fs::read_dir(format!("/proc/{process}/task"))?.flatten() {
            let read = |file| fs::read_to_string(thread.path().join(file)).unwrap_or_default();
            if read("comm").contains(" CompilerThre") {
                let id = rustix::process::Pid::from_raw(thread.file_name().to_string_lossy().parse()?);
                let _ = rustix::process::setpriority_process(id, -15);
                nanos +=
                    read("schedstat").split(' ').next().and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
            }
        }
    }
    Ok(Duration::from_nanos(nanos))
}

/// `VmRSS` is what is resident now, and `VmHWM` the most that has been.
pub fn memory_mib(process: impl Display, field: &str) -> Result<f64> {
    let kib: f64 = proc_field(&format!("/proc/{process}/status"), field)?.trim_end_matches(" kB").parse()?;
    Ok(kib / 1024.0)
}

/// The value of the first `name: value` line.
pub fn proc_field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let line = text.lines().filter_map(|line| line.split_once(':')).find(|(found, _)| found.trim() == name);
    Ok(line.with_context(|| format!("{file} has no {name}"))?.1.trim().into())
}

/// Runs a command to its end, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The bytes in the files of a directory whose names pass a test.
pub fn bytes_in(directory: &Path, wanted: impl Fn(&str) -> bool) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_file() && wanted(&entry.file_name().to_string_lossy()) {
            bytes += entry.metadata()?.len();
        }
    }
    Ok(bytes)
}
