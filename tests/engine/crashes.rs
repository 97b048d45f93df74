//! Power loss and I/O errors at every step.

use std::collections::BTreeMap;

use lastn::unstable::env::{Fault, SimDisk};
use lastn::unstable::schema::{Index, IndexTarget, Table};
use lastn::unstable::storage::*;
use lastn::{ErrorKind, Result};

use crate::harness::*;

/// Each table's points, or no entry if it does not exist.
pub type State = BTreeMap<u32, Vec<(i32, i64, i64)>>;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Create(u32),
    Drop(u32),
    Index(u32),
    /// One batch into both tables and two partitions of each, with a TTL.
    Batch(i64, u32),
    Flush(u32),
    Compact(u32),
    CutBefore(u32, i64),
    Truncate(u32),
    /// Lets everything with a TTL expire, and the background work run.
    Expire,
}

fn script() -> Vec<Step> {
    use Step::*;
    let batches = |times: std::ops::Range<i64>, ttl| times.map(move |t| Batch(t, ttl)).collect::<Vec<_>>();
    [
        vec![Create(1), Create(2)],
        batches(0..4, 0),
        vec![Flush(1), Index(1)],
        batches(4..12, 0),
        vec![Flush(1), Compact(1), CutBefore(1, 6), Batch(1, 0), CutBefore(2, 3), Flush(1)],
        batches(20..23, 60),
        vec![Flush(1), Expire, Truncate(2), Batch(30, 0), Drop(1)],
    ]
    .concat()
}

pub fn perform(store: &Store, step: Step) -> Result<()> {
    let engine = &store.engine;
    match step {
        Step::Create(id) => store.define(&series(id)),
        Step::Drop(id) => engine.alter_schema(|schema| {
            schema.keyspaces.get_mut("ks").map(|keyspace| keyspace.tables.remove(&series(id).name));
            Ok(())
        }),
        Step::Index(id) => {
            let (column, options) = (series(id).columns[2].id, Default::default());
            let index = Index { name: "v".into(), column, target: IndexTarget::Whole, class: None, options };
            store.define(&Table { indexes: vec![index], ..series(id) })
        }
        Step::Batch(t, ttl) => store.write(|batch| {
            for (table, p) in [(series(1), 1), (series(1), 2), (series(2), 1), (series(2), 2)] {
                batch.put_row(table.id, &partition(p), &point(&table, t, t, store.stamp(ttl)));
            }
        }),
        Step::Flush(id) => engine.flush(series(id).id),
        Step::Compact(id) => engine.compact(series(id).id),
        Step::CutBefore(id, t) => {
            let start = Slice::after(&clustering_key(series(id).clustering(), &[t.to_be_bytes()]));
            engine.truncate(series(id).id, &[Cut::Rows(Slice { start, ..Slice::all() })])
        }
        Step::Truncate(id) => engine.truncate(series(id).id, &[Cut::EVERYTHING]),
        Step::Expire => {
            store.advance(100);
            engine.maintain()
        }
    }
}

/// What must be there after a step, once all TTLs have run out.
pub fn expect(state: &State, step: Step) -> State {
    let mut state = state.clone();
    match step {
        Step::Create(id) => drop(state.entry(id).or_default()),
        Step::Drop(id) => drop(state.remove(&id)),
        Step::Batch(t, 0) => state.values_mut().for_each(|points| {
            points.extend([(1, t, t), (2, t, t)]);
            points.sort_unstable();
            points.dedup();
        }),
        Step::CutBefore(id, oldest) => state.entry(id).or_default().retain(|(_, t, _)| *t >= oldest),
        Step::Truncate(id) => drop(state.insert(id, Vec::new())),
        Step::Batch(..) | Step::Index(_) | Step::Flush(_) | Step::Compact(_) | Step::Expire => {}
    }
    state
}

pub fn observe(store: &Store) -> Result<State> {
    store.engine.schema().tables().map(|table| Ok((table.id.0, store.points(table)?))).collect()
}

pub fn reopen(disk: SimDisk) -> Result<Store> {
    Store::open(disk, START.plus(DAY), options(Sizes::TINY))
}

/// Runs the script until a step fails. Returns the states that may follow, and whether one did.
pub fn run(disk: &SimDisk) -> ([State; 2], Option<Store>, bool) {
    let mut state = State::new();
    let Ok(store) = Store::open(disk.clone(), START, options(Sizes::TINY)) else {
        return (Default::default(), None, true);
    };
    for step in script() {
        let next = expect(&state, step);
        if let Err(failure) = perform(&store, step) {
            assert_eq!(failure.kind(), ErrorKind::Io, "{step:?}: {failure}");
            return ([state, next], Some(store), true);
        }
        state = next;
    }
    ([state.clone(), state], Some(store), false)
}

/// Cuts the power at each step in turn, and again at a step of the recovery. Returns the first loss.
fn first_loss(seeds: std::ops::Range<u64>, prepare: impl Fn(&SimDisk)) -> Option<String> {
    for seed in seeds {
        for step in 0.. {
            let disk = SimDisk::default();
            prepare(&disk);
            disk.set_fault(Fault::PowerLossAt(step));
            let (allowed, _store, has_failed) = run(&disk);
            let seed = seed * 1000 + step;
            let recovering = disk.after_power_loss(seed);
            recovering.set_fault(Fault::PowerLossAt(fastrand::Rng::with_seed(seed).u64(..40)));
            let _recovered = reopen(recovering.clone());
            match reopen(recovering.after_power_loss(!seed)).and_then(|store| observe(&store)) {
                Ok(state) if allowed.contains(&state) => {}
                other => return Some(format!("seed {seed}, step {step}: {other:?} is none of {allowed:?}")),
            }
            if !has_failed && disk.steps() <= step {
                assert!(step > 150, "the script must have many steps, not {step}");
                break;
            }
        }
    }
    None
}

#[test]
fn power_loss_at_any_step_leaves_the_state_before_it_or_after_it() {
    assert_eq!(first_loss(seeds(6), |_| {}), None);
}

#[test]
fn that_test_notices_a_missing_fsync() {
    for files in [".log", ".sst", "manifest"] {
        assert!(first_loss(0..6, |disk| disk.skip_syncs_of(files)).is_some(), "{files} were not synced");
    }
}

#[test]
fn power_loss_at_any_step_of_recovery_loses_nothing() {
    let store = Store::new(options(Sizes::TINY), &series(1));
    store.define(&series(2)).unwrap();
    (0..20).for_each(|t| perform(&store, Step::Batch(t, 0)).unwrap());
    for seed in seeds(8) {
        for step in 0.. {
            let disk = store.disk.after_power_loss(seed);
            disk.set_fault(Fault::PowerLossAt(step));
            let recovered = reopen(disk.clone());
            let again = reopen(disk.after_power_loss(seed + step)).unwrap();
            assert_eq!(observe(&again).unwrap(), observe(&store).unwrap(), "seed {seed}, step {step}");
            if recovered.is_ok() {
                break;
            }
        }
    }
}

#[test]
fn one_failed_call_loses_nothing_and_reads_go_on() {
    for step in 0.. {
        let disk = SimDisk::default();
        disk.set_fault(Fault::ErrorAt(step));
        let (mut allowed, store, _) = run(&disk);
        if disk.steps() <= step {
            break;
        }
        if let Some(store) = &store {
            store.advance(DAY);
            assert!(allowed.contains(&observe(store).unwrap()), "step {step}");
            // Later work must not disturb what the failure left in doubt.
            let _ = store.engine.maintain().and_then(|()| store.engine.drain());
            if allowed.iter().all(|state| state.len() == 2) && perform(store, Step::Batch(99, 0)).is_ok() {
                allowed = allowed.map(|state| expect(&state, Step::Batch(99, 0)));
            }
        }
        let state = observe(&reopen(disk.after_power_loss(step)).unwrap()).unwrap();
        assert!(allowed.contains(&state), "step {step}: {state:?} is none of {allowed:?}");
    }
}

#[test]
fn periodic_sync_loses_only_a_tail_of_whole_batches() {
    [SyncMode::Periodic, SyncMode::Mapped].into_iter().for_each(lose_unsynced_writes);
}

fn lose_unsynced_writes(sync: SyncMode) {
    let store = Store::new(EngineOptions { sync, ..options(Sizes::TINY) }, &series(1));
    store.define(&series(2)).unwrap();
    for t in 0..40 {
        perform(&store, Step::Batch(t, 0)).unwrap();
        if t == 10 {
            store.engine.flush(series(1).id).unwrap();
        }
    }
    for seed in seeds(200) {
        let state = observe(&reopen(store.disk.after_power_loss(seed)).unwrap()).unwrap();
        let kept = state[&1].len() as i64 / 2;
        let expected: Vec<_> = [1, 2].into_iter().flat_map(|p| (0..kept).map(move |t| (p, t, t))).collect();
        assert!(kept > 10 && state[&1] == expected && state[&2] == expected, "seed {seed}: {state:?}");
    }
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let store = Store::new(options(Sizes::TINY), &series(1));
    let refusal = reopen(store.disk.clone()).err().unwrap();
    assert!(refusal.to_string().contains("in use by another lastn"), "{refusal}");
    assert_eq!(store.reopen().engine.schema().tables().count(), 1);
}
