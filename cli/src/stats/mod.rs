//! `s2alloc stats`: the figures of running processes, once or again and again.

mod figures;
mod prometheus;
mod text;

use std::collections::HashSet;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;

use crate::failure::{Cause, Failure};
use crate::live::{self, Process, Trouble, parse_id};
use figures::Reading;
use prometheus::Exposition;
use text::Text;

pub const HELP: &str = "The process needs no option, and is neither stopped nor signalled. Its memory is read through\n\
                        /proc, which takes the right to ptrace it. If a process cannot be read, the others still\n\
                        are, and the exit status is 125.";

/// A greater number after `--watch` is less likely to be seconds than a process.
const LONGEST_LIKELY: u32 = 300;

#[derive(Args)]
pub struct Stats {
    /// Print a JSON object for each process, one a line
    #[arg(long)]
    json: bool,
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Print again every SECONDS (1), for as long as a process runs
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1s")]
    watch: Option<String>,
    /// The processes
    #[arg(value_name = "PID", value_parser = parse_id, value_delimiter = ',', required_unless_present = "watch")]
    processes: Vec<u32>,
}

impl Stats {
    pub fn perform(mut self) -> Result<ExitCode, Failure> {
        let interval = self.interval()?;
        let mut status = ExitCode::SUCCESS;
        let mut complain = |trouble: Trouble, id| status = trouble.of(id).report();

        let (mut watched, mut seen) = (Vec::new(), HashSet::new());
        for &id in self.processes.iter().filter(|&&id| seen.insert(id)) {
            let opened = Process::open(id).and_then(|process| Ok((live::find(&process)?, process)));
            watched.extend(opened.map_err(|trouble| complain(trouble, id)));
        }
        loop {
            let (start, mut readings) = (Instant::now(), Vec::new());
            watched.retain(|(beacons, process)| {
                let reading = Reading::take(process, beacons).map_err(|trouble| complain(trouble, process.id));
                reading.map(|reading| readings.push(reading)).is_ok()
            });
            let goes_on = !readings.is_empty() && live::print(self.format(&readings))?;
            match interval.filter(|_| goes_on) {
                Some(interval) => thread::sleep(interval.saturating_sub(start.elapsed())),
                None => return Ok(status),
            }
        }
    }

    /// The time between readings. In `--watch PID`, what clap took for it is the process.
    fn interval(&mut self) -> Result<Option<Duration>, Failure> {
        let Some(text) = &self.watch else { return Ok(None) };
        if self.processes.is_empty() {
            let ids = text.split(',').map(parse_id).collect::<Result<_, _>>();
            self.processes = ids.map_err(|_| Failure::new(Cause::Usage, "give the ID of a process to watch"))?;
            return Ok(Some(Duration::from_secs(1)));
        }
        // In `--watch $(pidof NAME)`, it is one of several.
        let name = |id| Process::open(id).ok().map(|process| process.name);
        if let Ok(id) = parse_id(text)
            && name(id).is_some_and(|own| id > LONGEST_LIKELY || name(self.processes[0]) == Some(own))
            && !self.processes.contains(&id)
        {
            self.processes.insert(0, id);
            return Ok(Some(Duration::from_secs(1)));
        }
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let interval = seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|interval| !interval.is_zero());
        let advice = || format!("--watch takes a time above zero, such as 5, 0.1 or 2m, and not {text:?}");
        interval.map(Some).ok_or_else(|| Failure::new(Cause::Usage, advice()))
    }

    fn format(&self, readings: &[Reading]) -> String {
        if self.json {
            let line = |reading| serde_json::to_string(reading).expect("every key is a string") + "\n";
            return readings.iter().map(line).collect();
        }
        let parts = if self.prometheus {
            vec![Exposition(readings).to_string()]
        } else {
            readings.iter().map(|reading| Text(reading).to_string()).collect()
        };
        parts.join("\n") + if self.watch.is_some() { "\n" } else { "" }
    }
}
