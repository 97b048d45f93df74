//! Prepared statements, and the cache in which all sessions share them.
//!
//! A plan is made for one schema. After a change of schema the statement is planned again, and its client is told to
//! prepare it again only if its markers or columns are no longer the same.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};

use md5::{Digest, Md5};
use parking_lot::Mutex;

use crate::cql;
use crate::error::{Result, invalid};
use crate::query::{ColumnSpec, ColumnSpecs, Plan, Settings, StatementMetadata};
use crate::schema::Schema;
use crate::storage::Budget;

const TEXT_BYTES_MAX: usize = 1 << 20;
/// The budget of all statements together, by an estimate of their plans' sizes.
const CACHE_BYTES_MAX: usize = 32 << 20;

pub type Id = [u8; 16];

pub struct Prepared {
    pub metadata: StatementMetadata,
    pub(super) text: Arc<str>,
    pub(super) plan: Plan,
    /// The schema that the plan was made for.
    pub(super) schema: Arc<Schema>,
    /// A number that stands for its markers and columns. It changes whenever they do.
    pub(super) metadata_id: u64,
    /// Whether it has had other markers or columns since it entered the cache.
    pub(super) has_changed: bool,
}

impl Prepared {
    pub(super) fn new(
        text: &str,
        keyspace: Option<&str>,
        schema: &Arc<Schema>,
        settings: &Settings,
        budget: Budget,
    ) -> Result<Self> {
        let plan = Plan::new(text, schema, keyspace, &settings.timezone, budget)?;
        let id = Md5::new()
            .chain_update(plan.keyspace.as_deref().unwrap_or(""))
            .chain_update([0])
            .chain_update(text);
        Ok(Self {
            metadata: StatementMetadata {
                id: id.finalize().into(),
                variables: plan.variables.clone(),
                partition_key_indexes: plan.partition_markers(),
                result: plan.columns().cloned(),
            },
            text: text.into(),
            plan,
            schema: schema.clone(),
            metadata_id: 0,
            has_changed: false,
        })
    }

    pub fn is_tail(&self) -> bool {
        self.plan.is_tail()
    }

    pub fn only_reads(&self) -> bool {
        self.plan.only_reads()
    }

    pub fn check_value_count(&self, given: usize) -> Result<()> {
        self.plan.check_value_count(given)
    }

    fn specs(&self) -> Specs {
        [Some(self.metadata.variables.clone()), self.metadata.result.clone()]
    }

    /// An estimate of its memory. A marker or a column also has its names, its type and their encoded form.
    fn bytes(&self) -> usize {
        let spec_bytes =
            |spec: &ColumnSpec| 256 + 2 * (spec.keyspace.len() + spec.table.len() + spec.name.len());
        let specs = self.specs();
        2048 + cql::planning_bytes(&self.text)
            + specs.iter().flatten().flat_map(|it| &it.specs).map(spec_bytes).sum::<usize>()
    }
}

/// A statement's markers, and the columns of its result.
type Specs = [Option<Arc<ColumnSpecs>>; 2];

/// What the cache has of a statement, whatever the schema.
#[derive(Clone)]
pub struct Cached {
    pub text: Arc<str>,
    pub keyspace: Option<String>,
    /// It is dropped once the schema has changed, so that the cache keeps no more than one old schema alive.
    pub planned: Option<Arc<Prepared>>,
    specs: Specs,
    metadata_id: u64,
    has_changed: bool,
    bytes: usize,
}

/// The cache of prepared statements. When it is full the oldest go, and their clients prepare them again.
#[derive(Default)]
pub struct Statements(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    by_id: HashMap<Id, Cached>,
    arrivals: VecDeque<Id>,
    /// The schema of all plans in the cache, and the statements that have one.
    schema: Weak<Schema>,
    planned: HashSet<Id>,
    bytes: usize,
    last_metadata_id: u64,
}

impl Statements {
    pub fn get(&self, id: &Id) -> Option<Cached> {
        self.0.lock().by_id.get(id).cloned()
    }

    pub fn check_length(text: &str) -> Result<()> {
        match text.len() {
            ..=TEXT_BYTES_MAX => Ok(()),
            _ => Err(invalid(format_args!(
                "a prepared statement has {TEXT_BYTES_MAX} bytes at most; bind its values"
            ))),
        }
    }

    pub fn put(&self, mut prepared: Prepared) -> Arc<Prepared> {
        let (id, specs, own_bytes) = (prepared.metadata.id, prepared.specs(), prepared.bytes());
        // The old plans are dropped after the lock.
        let mut outdated = Vec::new();
        let Cache { by_id, arrivals, schema, planned, bytes, last_metadata_id } = &mut *self.0.lock();
        if schema.as_ptr() != Arc::as_ptr(&prepared.schema) {
            *schema = Arc::downgrade(&prepared.schema);
            outdated
                .extend(std::mem::take(planned).iter().filter_map(|id| by_id.get_mut(id)?.planned.take()));
        }
        *last_metadata_id += 1;
        prepared.metadata_id = *last_metadata_id;
        match by_id.get(&id) {
            Some(Cached { planned: Some(known), .. }) => return known.clone(),
            Some(known) => {
                let lists = |specs: &Specs| specs.clone().map(|list| list.map(|it| it.specs.clone()));
                if lists(&known.specs) == lists(&specs) {
                    (prepared.metadata_id, prepared.has_changed) = (known.metadata_id, known.has_changed);
                } else {
                    prepared.has_changed = true;
                }
                *bytes -= known.bytes;
            }
            None => arrivals.push_back(id),
        }
        let prepared = Arc::new(prepared);
        let cached = Cached {
            text: prepared.text.clone(),
            keyspace: prepared.plan.keyspace.clone(),
            planned: Some(prepared.clone()),
            specs,
            metadata_id: prepared.metadata_id,
            has_changed: prepared.has_changed,
            bytes: own_bytes,
        };
        *bytes += own_bytes;
        by_id.insert(id, cached);
        planned.insert(id);
        // The newest stays, however large, or its client would prepare it for ever.
        while *bytes > CACHE_BYTES_MAX
            && arrivals.len() > 1
            && let Some(oldest) = arrivals.pop_front()
        {
            planned.remove(&oldest);
            *bytes -= by_id.remove(&oldest).map_or(0, |gone| gone.bytes);
        }
        prepared
    }
}
