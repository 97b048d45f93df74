//! What the clients asked and were told, and whether one copy of the data could have told them that.
//!
//! Each partition is a list, to which a write appends its own number. So the lists at the end show the order in which the
//! writes took effect, and no search is needed.

use std::time::Duration;

pub const PARTITIONS: usize = 3;

pub type Lists = [Vec<usize>; PARTITIONS];

#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// With a length, it applies only if the list has that length.
    Append(Option<usize>),
    Read,
    SerialRead,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Applied,
    /// The list, for a read or for a condition that failed.
    Found(Vec<usize>),
    /// The request has had no effect.
    Refused,
}

#[derive(Debug)]
pub struct Operation {
    pub partition: usize,
    pub request: Request,
    pub sent: Duration,
    /// Without an answer, a write may take effect at any later time, or never.
    pub answer: Option<(Duration, Answer)>,
}

#[derive(Default)]
pub struct History {
    /// An operation's number is its index.
    pub operations: Vec<Operation>,
    /// What a new node found once all faults had ended.
    pub recovered: Option<Lists>,
}

impl History {
    pub fn check(&self) -> Result<(), String> {
        let lists = self.recovered.as_ref().ok_or("the shard cannot be recovered")?;
        let mut placed = Vec::new();
        for (number, operation) in self.operations.iter().enumerate() {
            let place = place(number, operation, &lists[operation.partition]);
            placed.extend(place.map_err(|fault| format!("{operation:?} {fault}"))?.map(|it| (it, operation)));
        }
        // Going back from the last place, `first_ended` is the earliest end among the operations in later places.
        placed.sort_by_key(|(place, operation)| (operation.partition, *place));
        for partition in placed.chunk_by(|a, b| a.1.partition == b.1.partition) {
            let mut first_ended = Duration::MAX;
            for same_place in partition.chunk_by(|a, b| a.0 == b.0).rev() {
                if let Some((_, late)) = same_place.iter().find(|(_, it)| first_ended < it.sent) {
                    return Err(format!("{late:?} comes before an operation that had ended before it began"));
                }
                let ends = same_place.iter().filter_map(|(_, it)| Some(it.answer.as_ref()?.0));
                first_ended = ends.fold(first_ended, Duration::min);
            }
        }
        Ok(())
    }
}

/// Where an operation stands in its partition's order, if it took effect. Writes have the odd places, and reads lie between.
fn place(number: usize, operation: &Operation, list: &[usize]) -> Result<Option<usize>, &'static str> {
    let position = list.iter().position(|it| *it == number);
    let condition = if let Request::Append(length) = operation.request { length } else { None };
    match (operation.answer.as_ref().map(|(_, answer)| answer), position) {
        _ if position != list.iter().rposition(|it| *it == number) => Err("was applied twice"),
        (Some(Answer::Applied), None) => Err("is lost"),
        (Some(Answer::Applied) | None, Some(at)) if condition.is_none_or(|it| it == at) => {
            Ok(Some(2 * at + 1))
        }
        (_, Some(_)) => Err("should not have been applied"),
        (Some(Answer::Found(found)), _) if !list.starts_with(found) => Err("saw a write that did not last"),
        (Some(Answer::Found(found)), _) if condition == Some(found.len()) => Err("should have been applied"),
        (Some(Answer::Found(found)), _) => Ok(Some(2 * found.len())),
        (Some(Answer::Refused) | None, None) => Ok(None),
    }
}
