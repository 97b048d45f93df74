//! A query's trace: its events, and a strip with a mark for each SSTable.

use std::iter;

use super::table::wrap;
use super::{Screen, Style, count, escape};

const MAP_PREFIX: &str = "SSTable map: ";
const SUMMARY_PREFIX: &str = "Read summary: ";
const EVENT_INDENT: usize = 12;
const STRIP_WIDTH_MAX: usize = 100;

/// The server's word for what became of an SSTable, its mark, and the meaning. Where one mark has to stand for
/// several SSTables, the earliest here wins, so a read is never hidden.
const FATES: [(&str, char, &str); 7] = [
    ("read", '█', "read"),
    ("counted", '#', "counted from summaries"),
    ("filter", 'f', "cannot match the filter"),
    ("bloom", 'b', "ruled out by the Bloom filter"),
    ("expired", 'x', "expired"),
    ("slice", '-', "outside the slice"),
    ("limit", '·', "not needed for the limit"),
];

pub struct Event {
    pub activity: String,
    pub elapsed_micros: i64,
}

pub struct Trace {
    pub events: Vec<Event>,
    pub duration_micros: i64,
}

/// A run of SSTables with one fate.
struct Run<'a> {
    length: usize,
    word: &'a str,
}

impl Run<'_> {
    fn rank(&self) -> usize {
        FATES.iter().position(|fate| fate.0 == self.word).unwrap_or(FATES.len())
    }

    fn mark(&self, screen: &Screen) -> String {
        let style = match self.word {
            "read" => Style::Good,
            "limit" | "slice" => Style::Dim,
            _ => Style::Warning,
        };
        screen.paint(style, FATES.get(self.rank()).map_or('?', |fate| fate.1))
    }
}

impl Trace {
    fn event(&self, prefix: &str) -> Option<&str> {
        self.events.iter().find_map(|event| event.activity.strip_prefix(prefix))
    }

    /// One of the counters in the read summary.
    pub fn counter(&self, name: &str) -> Option<u64> {
        let mut pairs = self.event(SUMMARY_PREFIX)?.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.find(|pair| pair.0 == name)?.1.parse().ok()
    }

    /// The events, and then the strip.
    pub fn lines(&self, screen: &Screen) -> Vec<String> {
        let mut lines =
            vec![screen.paint(Style::Bold, format_args!("Trace, {} µs in the server", self.duration_micros))];
        for event in self.events.iter().filter(|event| !event.activity.starts_with(MAP_PREFIX)) {
            let elapsed = screen.paint(Style::Dim, format_args!("{:>7} µs", event.elapsed_micros));
            let room = screen.size().map_or(usize::MAX, |(width, _)| width - EVENT_INDENT);
            let margins = iter::once(elapsed + "  ").chain(iter::repeat(" ".repeat(EVENT_INDENT)));
            lines.extend(
                margins.zip(wrap(&escape(&event.activity), room)).map(|(margin, piece)| margin + piece),
            );
        }
        let strip = self.strip(screen);
        lines.extend((!strip.is_empty()).then(String::new));
        lines.extend(strip);
        lines
    }

    /// The strip and its key. Empty if the server sent no map, as Cassandra does not.
    pub fn strip(&self, screen: &Screen) -> Vec<String> {
        let run = |text| {
            let (length, word) = str::split_once(text, ' ')?;
            Some(Run { length: length.parse::<u32>().ok()? as usize, word })
        };
        let runs: Vec<Run> = self.event(MAP_PREFIX).unwrap_or("").split(", ").filter_map(run).collect();
        let total: usize = runs.iter().map(|run| run.length).sum();
        if total == 0 {
            return Vec::new();
        }
        let room = screen.size().map_or(STRIP_WIDTH_MAX, |(width, _)| (width - 16).min(STRIP_WIDTH_MAX));
        let per_mark = total.div_ceil(room);
        let mut marks: Vec<Option<&Run>> = iter::repeat_n(None, total.div_ceil(per_mark)).collect();
        let mut start = 0;
        for run in runs.iter().filter(|run| run.length > 0) {
            for mark in &mut marks[start / per_mark..=(start + run.length - 1) / per_mark] {
                *mark = Some(mark.filter(|held| held.rank() <= run.rank()).unwrap_or(run));
            }
            start += run.length;
        }
        let strip: String = marks.iter().flatten().map(|run| run.mark(screen)).collect();
        let mut lines = vec![format!(
            " {} {strip} {}",
            screen.paint(Style::Dim, "oldest"),
            screen.paint(Style::Dim, "newest")
        )];

        let mut kinds: Vec<&Run> = runs.iter().collect();
        kinds.sort_by_key(|run| (run.rank(), run.word));
        for same in kinds.chunk_by(|a, b| a.word == b.word) {
            let (run, length) = (same[0], same.iter().map(|run| run.length as u64).sum());
            let meaning = FATES.get(run.rank()).map_or(escape(run.word), |fate| fate.2.into());
            lines.push(format!("        {} {} {meaning}", run.mark(screen), count(length, "SSTable")));
        }
        lines.extend((per_mark > 1).then(|| format!("        a mark stands for {per_mark} SSTables")));
        lines
    }
}
