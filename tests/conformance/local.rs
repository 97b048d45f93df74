//! A lastn server or cluster in this process, on a simulated disk and clock.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use lastn::unstable::env::{Env, SimClock, SimDisk, UnixMicros};
use lastn::unstable::server::Server;
use lastn::unstable::session::{self, Settings};
use lastn::unstable::storage::EngineOptions;

use crate::nodes::{Node, Site};
use crate::peer::{Observation, Peer, Question};

/// The first moment of 2026.
const START: UnixMicros = UnixMicros(1_767_225_600_000_000);

pub struct Local {
    pub peer: Peer,
    /// The connections to the other nodes of a cluster. Each question goes to the next.
    others: VecDeque<Peer>,
    clock: Arc<SimClock>,
    _servers: (Option<Server>, Vec<Node>),
}

fn options() -> EngineOptions {
    let mut options = EngineOptions { background: false, ..EngineOptions::default() };
    // So that even these small tables span blocks and index pages.
    (options.sizes.block_rows, options.sizes.page_blocks) = (3, 2);
    options.sizes.log_segment_bytes = 64 << 10;
    options
}

impl Local {
    pub fn start() -> Self {
        let clock = Arc::new(SimClock::at(START));
        let env = Env { disk: Arc::new(SimDisk::default()), clock: clock.clone() };
        let settings = Settings { timezone: TimeZone::UTC, ..Settings::default() };
        let database = session::open_with(Path::new("/data"), env, options(), settings).unwrap();
        let server = Server::start(&database, ([127, 0, 0, 1], 0).into()).unwrap();
        let peer = Peer::connect(server.address());
        Self { peer, others: VecDeque::new(), clock, _servers: (Some(server), Vec::new()) }
    }

    pub fn three_nodes() -> Self {
        let site = Site::new(Arc::new(SimClock::at(START)), options());
        let nodes = site.nodes(3);
        let mut others = VecDeque::from_iter(nodes.iter().map(|node| Peer::connect(node.address())));
        Self { peer: others.pop_front().unwrap(), others, clock: site.clock, _servers: (None, nodes) }
    }

    pub fn enter_new_keyspace(&mut self, name: &str) {
        self.peer.enter_new_keyspace(name);
        self.others.iter_mut().for_each(|other| drop(other.run(&format!("USE {name}"))));
    }

    pub fn is_cluster(&self) -> bool {
        !self.others.is_empty()
    }

    pub fn wait(&self, time: Duration) {
        self.clock.advance(time);
    }

    pub fn ask(&mut self, question: &Question) -> Observation {
        self.wait(Duration::from_millis(1));
        if let Some(next) = self.others.pop_front() {
            self.others.push_back(std::mem::replace(&mut self.peer, next));
        }
        if question.text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("USE ")) {
            self.others.iter_mut().for_each(|other| drop(other.ask(question)));
        }
        self.peer.ask(question)
    }
}
