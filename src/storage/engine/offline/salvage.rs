//! Makes a damaged store open again, with everything that can still be read.
//!
//! A deletion that is lost brings back what it deleted, so the engine never does this by itself. A copy of each file
//! that a salvage replaces stays in the folder `damaged`.

use std::path::Path;
use std::sync::Arc;

use super::{scan, start};
use crate::env::Env;
use crate::error::{self, Error, ErrorKind, Result};
use crate::schema::{Keyspace, Schema};
use crate::storage::commitlog;
use crate::storage::engine::data_directory::{create_folders, list, partition_directory_paths};
use crate::storage::engine::open::Opening;
use crate::storage::layout::Layout;
use crate::storage::manifest::{self, Edit};
use crate::storage::sstable::Sstable;
use crate::types::DataType;

const QUARANTINE: &str = "damaged";

/// Returns an error for each part that could not be read.
pub fn salvage(env: Env, directory: &Path) -> Result<Vec<Error>> {
    let mut opening = start(env.clone(), directory, None)?;
    let (disk, quarantine) = (&*env.disk, directory.join(QUARANTINE));
    // This is the one way to change a backup, which stays a backup.
    opening.is_backup = false;
    create_folders(disk, directory)?;
    disk.create_folder(&quarantine).map_err(|cause| error::io("create", &quarantine, cause))?;
    // Partition directories are built again.
    for path in partition_directory_paths(&opening.store)? {
        disk.remove(&path).map_err(|cause| error::io("remove", &path, cause))?;
    }
    let set_aside =
        |path: &Path| match disk.copy(path, &quarantine.join(path.file_name().unwrap_or_default())) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(error::io("keep a copy of", path, cause))
            }
            _ => disk.sync_directory(&quarantine).map_err(|cause| error::io("sync", &quarantine, cause)),
        };
    let mut damage: Vec<Error> = opening.manifest.damage.iter().cloned().collect();
    let mut edits = Vec::new();
    if !damage.is_empty() {
        set_aside(&directory.join(manifest::FILE_NAME))?;
        for path in opening.stray_files()? {
            if let Err(failure) = adopt(&mut opening, &path) {
                set_aside(&path)?;
                damage.extend(
                    Some(failure).filter(|_| path.extension().is_some_and(|extension| extension == "sst")),
                );
            }
        }
        // The part that is lost may have required a log-in.
        let schema = Schema { requires_login: true, ..Schema::clone(&opening.manifest.contents.schema) };
        edits.push(Edit::Schema(Arc::new(schema)));
    }

    let (contents, mut rewrites) = (opening.manifest.contents.clone(), Vec::new());
    for table in contents.schema.tables() {
        let layout = Layout::new(table.clone());
        for sstable in contents.tables[&table.id].sstables.values().filter(|sstable| sstable.is_local()) {
            match scan(sstable, &layout, |_, _| Ok(())) {
                Ok(found) if found.is_empty() => {
                    let failures: Vec<_> =
                        sstable.value_filters.iter().filter_map(|filter| filter.verify().err()).collect();
                    edits.extend(
                        (!failures.is_empty())
                            .then(|| Edit::Add(table.id, Arc::new(sstable.with_value_filters(Vec::new())))),
                    );
                    damage.extend(failures);
                    continue;
                }
                Ok(_) => rewrites.push((table.id, sstable.clone())),
                Err(failure) if error::detail(&failure) == &error::Detail::NewerFormat => {
                    return Err(failure);
                }
                Err(failure) => {
                    edits.push(Edit::Remove(table.id, sstable.id()));
                    damage.push(failure);
                }
            }
            set_aside(sstable.file.path())?;
        }
    }
    let log = directory.join(commitlog::DIRECTORY);
    list(disk, &log)?.iter().try_for_each(|segment| set_aside(&log.join(segment)))?;
    opening.manifest.commit(edits)?;
    let parts = opening.recover(&mut damage, &[])?;
    for (table, sstable) in rewrites {
        parts.maintenance.rewrite_damaged(table, sstable, &mut damage)?;
    }
    Ok(damage)
}

/// Lists an SSTable again that a damaged manifest may have lost. If its table was lost too, that comes back with it.
fn adopt(opening: &mut Opening, path: &Path) -> Result<()> {
    let (mut sstable, table) = Sstable::open_alone(&opening.store, path)?;
    let contents = &mut opening.manifest.contents;
    let known = contents.schema.tables().find(|known| known.id == table.id);
    if known.is_none_or(|known| known.next_column_id < table.next_column_id) {
        let mut schema = Schema::clone(&contents.schema);
        schema.last_table_id = schema.last_table_id.max(table.id);
        let keyspace = schema.keyspaces.entry(table.keyspace.clone()).or_insert_with(|| Keyspace {
            name: table.keyspace.clone(),
            replication: [
                ("class", "org.apache.cassandra.locator.SimpleStrategy"),
                ("replication_factor", "1"),
            ]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
            durable_writes: true,
            tablets: Default::default(),
            tables: Default::default(),
            types: Default::default(),
        });
        if keyspace.tables.get(&table.name).is_some_and(|successor| successor.id > table.id) {
            return Err(error::new(
                ErrorKind::Corrupt,
                format_args!("{} is of a dropped table", path.display()),
            ));
        }
        table.columns.iter().for_each(|column| declare_types(keyspace, &column.data_type));
        keyspace.tables.insert(table.name.clone(), table.clone());
        contents.apply(Edit::Schema(Arc::new(schema)));
    }
    sstable.meta.origin.cuts_seen = contents.tables[&table.id].cuts.made;
    contents.apply(Edit::Add(table.id, Arc::new(sstable)));
    Ok(())
}

fn declare_types(keyspace: &mut Keyspace, data_type: &DataType) {
    if let DataType::User { definition, .. } = data_type {
        keyspace.types.insert(definition.name.clone(), definition.clone());
    }
    data_type.inner_types().for_each(|part| declare_types(keyspace, part));
}
