//! A cut that is held up on its way, while its user gives up on it, cuts again and writes new rows.

use std::sync::{Mutex, mpsc};

use lastn::unstable::protocol::Command;

use super::*;
use crate::fixture::{PATIENCE, query};

const OVERTAKEN: &str = "a later cut of the table has been made";

/// The text to wait for, whom to tell once it has come, and a channel that closes when it may go on.
type Hold = (&'static str, mpsc::Sender<()>, mpsc::Receiver<()>);

/// A node that owns no shard and runs the late cut, and some owners, the first of which is behind a relay.
struct Scene {
    site: Site,
    hold: Arc<Mutex<Option<Hold>>>,
    late: Connection,
    direct: Connection,
    owners: Vec<Node>,
    _coordinator: Node,
}

impl Scene {
    fn new(owner_count: usize) -> Self {
        let (site, hold) = (site(), Arc::new(Mutex::new(None::<Hold>)));
        let pending = hold.clone();
        let may_pass = move |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            let hold = pending.lock().unwrap().take_if(|(awaited, ..)| text.contains(*awaited));
            if let Some((_, reached, release)) = hold {
                let _ = (reached.send(()), release.recv());
            }
            true
        };
        let mut owners = vec![site.try_node_at(|address| relay::start(address, may_pass)).unwrap()];
        owners.extend((1..owner_count).map(|_| site.try_node().unwrap()));
        let coordinator = site.try_node().unwrap();
        coordinator.participant().leave();
        site.settle(&owners, Duration::ZERO);
        let (mut late, direct) = (connect(&coordinator.server), connect(&owners[owner_count - 1].server));
        create_table(&mut late);
        insert(&mut late, 0..30, 20);
        Self { site, hold, late, direct, owners, _coordinator: coordinator }
    }

    /// Sends statements, and holds their node's link from the first task of this name until the result is dropped.
    /// Returns more than a second after the node has got them.
    fn hold_up(&mut self, task: &'static str, statements: &[&str]) -> mpsc::Sender<()> {
        let ((reached, has_reached), (release, released)) = (mpsc::channel(), mpsc::channel());
        *self.hold.lock().unwrap() = Some((task, reached, released));
        statements.iter().for_each(|statement| _ = self.late.send(&query(statement)).unwrap());
        self.late.call(&Command::Options).unwrap();
        has_reached.recv_timeout(PATIENCE).unwrap();
        self.site.clock.advance(11 * STEP);
        release
    }

    /// Waits for all answers, of which one must refuse its cut.
    #[track_caller]
    fn assert_refused(&mut self, why: &str) {
        let answers = (0..self.late.in_flight()).map(|_| self.late.receive().unwrap().1.into_reply());
        let refusals = Vec::from_iter(answers.filter_map(|answer| Some(answer.err()?.to_string())));
        assert!(matches!(&refusals[..], [only] if only.contains(why)), "{refusals:?}");
    }
}

#[test]
fn a_cut_that_is_held_up_between_nodes_spares_the_rows_after_a_later_one() {
    let mut scene = Scene::new(1);
    for task in ["AllowCut", "LeadCut"] {
        for (late, again) in [("", ""), ("WHERE t < 10", ""), ("WHERE t < 10", "WHERE t < 11")] {
            let release = scene.hold_up(task, &[&format!("TRUNCATE k.t {late}")]);
            scene.direct.run(&format!("TRUNCATE k.t {again}")).unwrap();
            insert(&mut scene.direct, 0..30, 5);
            drop(release);
            scene.assert_refused(OVERTAKEN);
            assert_eq!(
                number(&mut scene.direct, "SELECT count(*) FROM k.t WHERE t = 5 ALLOW FILTERING"),
                30,
                "{task} {late}"
            );
        }
    }
}

#[test]
fn a_cut_that_is_held_up_is_made_if_no_later_one_covers_it() {
    let mut scene = Scene::new(1);
    insert(&mut scene.direct, 0..30, 5);
    let release = scene.hold_up("LeadCut", &["TRUNCATE k.t WHERE t < 10"]);
    scene.direct.run("TRUNCATE k.t WHERE t < 3").unwrap();
    drop(release);
    scene.late.receive().unwrap().1.into_reply().unwrap();
    assert_eq!(count(&mut scene.direct), 30);
}

#[test]
fn a_cut_that_waits_for_a_thread_spares_the_rows_after_a_later_one() {
    let mut scene = Scene::new(1);
    // A connection runs fewer requests than these at a time.
    let statements = [&["SELECT count(*) FROM k.t"; 12][..], &["TRUNCATE k.t"]].concat();
    let release = scene.hold_up("", &statements);
    scene.direct.run("TRUNCATE k.t").unwrap();
    insert(&mut scene.direct, 0..30, 5);
    drop(release);
    scene.assert_refused(OVERTAKEN);
    assert_eq!(count(&mut scene.direct), 30);
}

#[test]
fn a_cut_that_is_held_up_until_shards_have_moved_spares_the_rows_after_a_later_one() {
    for (owner_count, successor_count, why) in [(2, 0, OVERTAKEN), (1, 1, "all shards have moved")] {
        let mut scene = Scene::new(owner_count);
        let _release = scene.hold_up("AllowCut", &["TRUNCATE k.t"]);
        scene.direct.run("TRUNCATE k.t").unwrap();
        insert(&mut scene.direct, 0..30, 5);
        scene.owners.extend((0..successor_count).map(|_| scene.site.try_node().unwrap()));
        scene.owners[0].participant().leave();
        scene.assert_refused(why);
        let mut survivor = connect(&scene.owners[1].server);
        assert_eq!(count(&mut survivor), 30);
        survivor.run("TRUNCATE k.t").unwrap();
        assert_eq!(count(&mut survivor), 0);
    }
}

#[test]
fn a_cut_that_is_held_up_until_some_shards_have_moved_is_made() {
    let mut scene = Scene::new(2);
    let _release = scene.hold_up("AllowCut", &["TRUNCATE k.t"]);
    scene.owners[0].participant().leave();
    scene.late.receive().unwrap().1.into_reply().unwrap();
    assert_eq!(count(&mut scene.direct), 0);
}

#[test]
fn a_cut_that_is_held_up_does_not_keep_a_rollup_from_counting_the_rows_after_a_later_one() {
    let mut scene = Scene::new(1);
    scene.late.run("CREATE TABLE k.e (p int, ts timestamp, PRIMARY KEY (p, ts))").unwrap();
    scene
        .late
        .run("CREATE ROLLUP k.r AS SELECT time_bucket(1h, ts) AS b, count(*) AS n FROM k.e GROUP BY b")
        .unwrap();
    let release = scene.hold_up("LeadCut", &["TRUNCATE k.e WHERE ts < '2025-12-30'"]);
    scene.direct.run("TRUNCATE k.e").unwrap();
    drop(release);
    scene.assert_refused(OVERTAKEN);
    scene.direct.run("INSERT INTO k.e (p, ts) VALUES (1, '2025-12-01')").unwrap();
    eventually(|| {
        scene.site.clock.advance(STEP);
        integers(&scene.direct.run("SELECT n FROM k.r").unwrap()) == [1]
    });
}
