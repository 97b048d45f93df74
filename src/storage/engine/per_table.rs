//! A small piece of state for each table, such as when some background work was last done.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::schema::TableId;

/// Its lock is the innermost of all: no other lock is taken while it is held.
#[derive(Default)]
pub struct PerTable<T>(Mutex<HashMap<TableId, T>>);

impl<T: Default> PerTable<T> {
    pub fn with<R>(&self, table: TableId, access: impl FnOnce(&mut T) -> R) -> R {
        access(self.0.lock().entry(table).or_default())
    }

    /// Forgets the tables that have been dropped. `live` is sorted.
    pub fn retain(&self, live: &[TableId]) {
        self.0.lock().retain(|table, _| live.binary_search(table).is_ok());
    }
}
