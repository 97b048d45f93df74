//! CREATE, ALTER and DROP KEYSPACE.
//!
//! The replication setting has no part in how many copies lastn keeps. It decides only how many a consistency level
//! asks for.

use std::collections::BTreeMap;

use super::properties::{self, Entries};
use super::{EditResult, SchemaEditor, check_name};
use crate::cql::ast::Properties;
use crate::error::{ErrorKind, Result};
use crate::query::lookup::{find_user_keyspace, is_system};
use crate::query::{Change, Target, consistency};
use crate::schema::{Keyspace, Resource};

/// The warning for a keyspace whose quorum is more than the copies that a write has.
pub(super) fn replication_warning(keyspace: &Keyspace, copies: u32) -> Option<String> {
    let factor = consistency::replication_factor(keyspace);
    let kept = if copies == 1 { "one".into() } else { copies.to_string() };
    (factor / 2 >= copies).then(|| {
        format!(
            "the keyspace {} asks for {factor} copies, and lastn keeps {kept}. Writes that need more, as at QUORUM or \
             with a condition, will be refused; set replication_factor to {copies}",
            keyspace.name
        )
    })
}

impl SchemaEditor<'_> {
    pub(super) fn create_keyspace(&mut self, properties: &Properties) -> EditResult {
        let name = self.keyspace.clone();
        check_name(&name, 48, ErrorKind::Invalid)?;
        ensure!(!is_system(self.schema, &name), "{name} is the name of a system keyspace; choose another");
        let mut keyspace = Keyspace {
            name: name.clone(),
            replication: BTreeMap::new(),
            durable_writes: true,
            tablets: Default::default(),
            tables: Default::default(),
            types: BTreeMap::new(),
        };
        self.configure(&mut keyspace, properties)?;
        ensure!(
            !keyspace.replication.is_empty(),
            "a keyspace needs replication, as in {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
        );
        if self.schema.keyspaces.contains_key(&name) {
            return self.already_exists("");
        }
        self.schema.keyspaces.insert(name.clone(), keyspace);
        self.grant_to_creator(Resource::Keyspace(name));
        Ok(Some((Change::Created, Target::Keyspace)))
    }

    pub(super) fn alter_keyspace(&mut self, properties: &Properties) -> EditResult {
        let Some(mut keyspace) = self.found(find_user_keyspace(self.schema, &self.keyspace).cloned())? else {
            return Ok(None);
        };
        self.configure(&mut keyspace, properties)?;
        let before = std::mem::replace(self.keyspace()?, keyspace);
        Ok((before != *self.keyspace()?).then_some((Change::Updated, Target::Keyspace)))
    }

    pub(super) fn drop_keyspace(&mut self) -> EditResult {
        if self.found(find_user_keyspace(self.schema, &self.keyspace))?.is_none() {
            return Ok(None);
        }
        self.schema.keyspaces.remove(&self.keyspace);
        self.schema.roles.forget(&Resource::Keyspace(self.keyspace.clone()));
        Ok(Some((Change::Dropped, Target::Keyspace)))
    }

    fn configure(&self, keyspace: &mut Keyspace, properties: &Properties) -> Result<()> {
        for (name, value) in properties {
            match name.as_str() {
                "durable_writes" => keyspace.durable_writes = properties::boolean(name, value)?,
                "tablets" => keyspace.tablets = properties::entries(name, value)?.clone(),
                "replication" => {
                    keyspace.replication = self.replication(properties::entries(name, value)?.clone())?
                }
                _ => return Err(properties::unknown(name, ["replication", "durable_writes"].into_iter())),
            }
        }
        Ok(())
    }

    /// Validates a replication map and fills in its defaults.
    fn replication(&self, mut entries: Entries) -> Result<Entries> {
        const FACTOR: &str = "replication_factor";
        let classes = ["SimpleStrategy", "NetworkTopologyStrategy"];
        let is_local = entries.get("class").is_some_and(|class| class.ends_with("LocalStrategy"));
        ensure!(!is_local, "LocalStrategy is for system keyspaces; use SimpleStrategy");
        if properties::class("replication", &mut entries, "org.apache.cassandra.locator.", &classes)?
            == classes[0]
        {
            properties::check_keys("SimpleStrategy", &entries, &["class", FACTOR])?;
            entries.entry(FACTOR.into()).or_insert("1".into());
        } else if let Some(factor) = entries.remove(FACTOR).or((entries.len() == 1).then(|| "1".into())) {
            entries.entry(self.context.node.settings.data_center.clone()).or_insert(factor);
        }
        for (name, factor) in entries.iter().filter(|(name, _)| *name != "class") {
            properties::within(name, factor, 0.., "a number of replicas")?;
        }
        Ok(entries)
    }
}
