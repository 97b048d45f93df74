//! The stable API: following a table.

use std::fmt;

use super::{Row, Rows, Session};
use crate::error::{Result, invalid};
use crate::query::Outcome;
use crate::types::Value;

/// The pages of a `SELECT … TAIL n`, with the position from which a later tail can go on.
///
/// ```
/// # let directory = tempfile::tempdir().unwrap();
/// # let session = lastn::Database::open(&directory)?.session();
/// # session.execute("CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy'}", &[])?;
/// session.execute("CREATE TABLE app.jobs (queue int, number int, PRIMARY KEY (queue, number))", &[])?;
/// let mut tail = session.tail("SELECT number FROM app.jobs TAIL 0", &[], None);
/// assert!(tail.next_page()?.is_empty());
/// let saved = tail.position().unwrap().to_vec();
///
/// session.execute("INSERT INTO app.jobs (queue, number) VALUES (0, 7)", &[])?;
/// let mut resumed = session.tail("SELECT number FROM app.jobs TAIL 0", &[], Some(&saved));
/// assert_eq!(resumed.next_page()?[0].get::<i32>(0)?, 7);
/// # Ok::<(), lastn::Error>(())
/// ```
pub struct Tail<'a> {
    session: &'a Session,
    statement: String,
    values: Vec<Value>,
    position: Option<Vec<u8>>,
}

impl Session {
    /// Follows a table. With a `position` that [`Tail::position`] gave, it goes on from there and not with the latest rows.
    pub fn tail(&self, statement: &str, values: &[Value], position: Option<&[u8]>) -> Tail<'_> {
        Tail {
            session: self,
            statement: statement.into(),
            values: values.into(),
            position: position.map(Vec::from),
        }
    }
}

impl Tail<'_> {
    /// The first page has the latest rows. Each later one has the rows that were written since, and is empty if none comes
    /// within 1.5 seconds. After an error the position is unchanged.
    pub fn next_page(&mut self) -> Result<Vec<Row>> {
        let prepared = self.session.0.plan(&self.statement)?;
        if !prepared.plan.is_tail() {
            return Err(invalid("the statement must be a SELECT that ends in TAIL n"));
        }
        let mut response = self.session.0.run(&prepared, &self.values, self.position.as_deref())?;
        if let Outcome::Rows(page) = &mut response.outcome {
            self.position = page.paging_state.take();
        }
        Rows::new(response, || unreachable!("the page has no paging state")).collect()
    }

    /// The position after the last page, or `None` before the first.
    pub fn position(&self) -> Option<&[u8]> {
        self.position.as_deref()
    }
}

impl fmt::Debug for Tail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").field("statement", &self.statement).finish_non_exhaustive()
    }
}
