//! A disk that is full: reads go on, removals need no room, a crash is survived, and writes resume.

use lastn::ErrorKind;
use lastn::unstable::env::{Fault, SimDisk};
use lastn::unstable::storage::*;

use crate::crashes::{State, Step, expect, observe, perform, reopen, run};
use crate::harness::*;

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let (table, mut acknowledged) = (series(1), Vec::new());
    let store = Store::new(EngineOptions { memtable_bytes: 20_000, ..options(Sizes::TINY) }, &table);
    store.put(&table, 2, 0..50, 60).unwrap();
    store.engine.flush(table.id).unwrap();
    let mut write = |t| store.put(&table, 1, [t], 0).map(|()| acknowledged.push((1, t, t)));
    write(100).unwrap();

    store.disk.set_fault(Fault::Full);
    let refusal = (101..10_000).find_map(|t| write(t).err()).unwrap();
    assert!(refusal.kind() == ErrorKind::Io && refusal.to_string().contains("no storage space"), "{refusal}");
    store.advance(100);
    let _ = store.engine.maintain();
    assert_eq!(store.files(".sst"), [], "expiry must be able to free a full disk");
    assert_eq!(store.engine.flush(table.id).unwrap_err().kind(), ErrorKind::Io);
    assert!(store.engine.metrics().failure.is_some());
    assert!(!store.points(&table).unwrap().is_empty());

    store.disk.set_fault(Fault::None);
    (10_000..10_500).for_each(|t| write(t).unwrap());
    store.engine.maintain().unwrap();
    assert_eq!(store.engine.metrics().failure, None);
    assert_eq!(store.points(&table).unwrap(), acknowledged);
    assert_eq!(reopen(store.disk.after_power_loss(0)).unwrap().points(&table).unwrap(), acknowledged);
}

#[test]
fn truncate_frees_a_full_disk() {
    let (table, store) = (series(1), Store::new(options(Sizes::TINY), &series(1)));
    store.put(&table, 1, 0..10, 0).unwrap();
    store.engine.flush(table.id).unwrap();
    store.put(&table, 1, 10..20, 0).unwrap();
    store.disk.set_fault(Fault::Full);
    assert!(store.engine.flush(table.id).is_err());
    store.put(&table, 1, [20], 0).unwrap();
    store.engine.truncate(table.id, &[Cut::EVERYTHING]).unwrap();
    assert_eq!((store.files(".sst"), store.files(".log")), (vec![], vec![]));
    assert_eq!(reopen(store.disk.after_power_loss(0)).unwrap().points(&table).unwrap(), []);
}

/// A copy of the store as a power loss leaves it, opened on a disk that has no room.
fn restarted_without_room(store: &Store, seed: u64) -> Store {
    let disk = store.disk.after_power_loss(seed);
    disk.set_fault(Fault::Full);
    reopen(disk).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"))
}

#[test]
fn whenever_the_disk_fills_all_removals_work_and_writes_resume() {
    for step in 0.. {
        let disk = SimDisk::default();
        disk.set_fault(Fault::FullFrom(step));
        let (allowed, store, _) = run(&disk);
        if disk.steps() <= step {
            assert!(step > 150, "the script must have many steps, not {step}");
            break;
        }
        let Some(mut store) = store else { continue };
        disk.set_fault(Fault::Full);
        store.advance(DAY);
        let mut state = observe(&store).unwrap();
        assert!(allowed.contains(&state), "step {step}: {state:?} is none of {allowed:?}");

        let tables = Vec::from_iter(state.keys().copied());
        let cuts = tables.iter().flat_map(|table| [Step::CutBefore(*table, 2), Step::CutBefore(*table, 9)]);
        let rest = tables
            .first()
            .map(|table| Step::Truncate(*table))
            .into_iter()
            .chain(tables.get(1).map(|it| Step::Drop(*it)));
        for (number, removal) in (0..).zip(cuts.chain(rest)) {
            // Some removals come after a start on the full disk, and others in the process that met it.
            if (step + number) % 3 == 0 {
                store = restarted_without_room(&store, step);
            }
            perform(&store, removal).unwrap_or_else(|failure| panic!("step {step}, {removal:?}: {failure}"));
            state = expect(&state, removal);
            assert_eq!(observe(&store).unwrap(), state, "step {step}, {removal:?}");
            assert_eq!(
                observe(&restarted_without_room(&store, step + number)).unwrap(),
                state,
                "step {step}, {removal:?}"
            );
        }
        let _ = store.engine.maintain();
        assert_eq!(store.files(".sst"), [], "step {step}");

        store.disk.set_fault(Fault::None);
        for next in [Step::Create(1), Step::Create(2), Step::Batch(1, 0), Step::Expire] {
            perform(&store, next).unwrap_or_else(|failure| panic!("step {step}, {next:?}: {failure}"));
            state = expect(&state, next);
        }
        assert_eq!(store.engine.metrics().failure, None, "step {step}");
        assert_eq!(
            observe(&reopen(store.disk.after_power_loss(step)).unwrap()).unwrap(),
            state,
            "step {step}"
        );
    }
}

/// Two tables with rows in SSTables and in memory, on both sides of the time 5.
fn half_flushed() -> (Store, State) {
    let store = Store::new(options(Sizes::TINY), &series(1));
    let batches = |times: [i64; 4]| times.map(|t| Step::Batch(t, 0));
    let steps =
        [&[Step::Create(2)][..], &batches([0, 2, 6, 8]), &[Step::Flush(1)], &batches([1, 3, 7, 9])].concat();
    steps.into_iter().for_each(|step| perform(&store, step).unwrap());
    let state = observe(&store).unwrap();
    (store, state)
}

#[test]
fn a_cut_without_a_flush_is_whole_or_absent_after_a_power_loss_at_any_step() {
    for (after_restart, seed) in [false, true].into_iter().flat_map(|it| seeds(4).map(move |seed| (it, seed)))
    {
        for step in 0.. {
            let ((mut store, before), cut) = (half_flushed(), Step::CutBefore(1, 5));
            if after_restart {
                store = restarted_without_room(&store, seed);
            }
            store.disk.set_fault(Fault::FullUntilPowerLossAt(store.disk.steps() + step));
            let (is_done, after) = (perform(&store, cut).is_ok(), expect(&before, cut));
            let state = observe(&restarted_without_room(&store, seed * 100 + step)).unwrap();
            assert!(state == after || (state == before && !is_done), "step {step}: {state:?}");
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn a_cut_without_a_flush_spares_what_is_written_after_it() {
    let (store, _) = half_flushed();
    let last_old_write = store.stamp(0).written;
    perform(&store, Step::Batch(20, 0)).unwrap();
    store.disk.set_fault(Fault::Full);
    perform(&store, Step::CutBefore(1, 5)).unwrap();
    store.engine.truncate(series(2).id, &[Cut::Written(WriteTime::MIN..=last_old_write)]).unwrap();
    store.disk.set_fault(Fault::None);
    perform(&store, Step::Batch(4, 0)).unwrap();
    let points = |times: &[i64]| {
        Vec::from_iter([1, 2].into_iter().flat_map(|p| times.iter().map(move |t| (p, *t, *t))))
    };
    let expected = State::from([(1, points(&[4, 6, 7, 8, 9, 20])), (2, points(&[4, 20]))]);
    for store in [restarted_without_room(&store, 0), store] {
        assert_eq!(observe(&store).unwrap(), expected);
        store.disk.set_fault(Fault::None);
        store.engine.drain().unwrap();
        assert_eq!(observe(&store.reopen()).unwrap(), expected);
    }
}

#[test]
fn the_reserve_lets_a_table_go_when_the_manifest_has_no_room_left() {
    let (store, _) = half_flushed();
    store.disk.set_fault(Fault::Capacity(store.disk.used_bytes()));
    let toggle = |_| {
        store.engine.alter_schema(|schema| {
            schema.requires_login ^= true;
            Ok(())
        })
    };
    (0..10_000).take_while(|_| !store.files("reserve").is_empty()).try_for_each(toggle).unwrap();
    assert_eq!(store.files("reserve"), []);
    perform(&store, Step::Drop(1)).unwrap();
    assert_eq!(store.files(".sst"), []);

    store.disk.set_fault(Fault::None);
    store.engine.maintain().unwrap();
    assert!(matches!(store.files("reserve")[..], [(_, bytes)] if bytes >= Sizes::TINY.reserve_bytes));
}

#[test]
fn writes_resume_in_the_room_that_a_removal_has_made() {
    let (table, store) =
        (series(1), Store::new(EngineOptions { memtable_bytes: 20_000, ..options(Sizes::TINY) }, &series(1)));
    store.disk.set_fault(Fault::Capacity(store.disk.used_bytes() + 150_000));
    let mut next = 0;
    for _ in 0..3 {
        let first = next;
        while store.put(&table, 1, next..next + 10, 0).is_ok() {
            next += 10;
        }
        assert!(next > first + 200, "only {} rows fitted", next - first);
        perform(&store, Step::CutBefore(1, next - 10)).unwrap();
        assert_eq!(store.points(&table).unwrap().len(), 10);
    }
}
