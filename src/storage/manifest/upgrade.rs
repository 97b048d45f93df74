//! Converts a schema that was stored in format 1 of the manifest, so that it keeps its meaning.

use std::sync::Arc;

use crate::schema::{Property, Schema};

pub fn from_format_1(mut schema: Schema) -> Schema {
    // Format 1 did not record whether a log-in was required. To be safe, require one if any role can log in.
    schema.requires_login = schema.roles.has_login();
    for table in schema.clone().tables() {
        let table = &mut schema.keyspaces[&table.keyspace].tables[&table.name];
        // Format 1 read the unit `m` in a retention as minutes, and it is now refused. Spell it out, so that
        // DESCRIBE gives a statement that can be run.
        if let Some(Property::Map(retention)) = Arc::make_mut(table).options.declared.get_mut("retention")
            && let Some(keep) = retention.get_mut("keep")
            && let Some(spelled_out) = crate::types::Duration::with_m_as("min", keep)
        {
            *keep = spelled_out;
        }
    }
    schema
}
