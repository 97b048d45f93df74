//! `--init FILE` runs a file of CQL at each start, before any client can connect.

use std::fs::File;
use std::io;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use lastn::unstable::{cql, error};
use lastn::{Database, Result};

pub struct InitFile<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> InitFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let decoded = |file| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let text = File::open(path).map(decoded).and_then(io::read_to_string);
        let text = text.map_err(|cause| error::io("read", path, cause))?;
        Ok(Self { path, text })
    }

    /// Stops at the first statement that fails. The error names its line and not its text, which may hold a password.
    pub fn run(&self, database: &Database) -> Result<()> {
        let (session, split) = (database.session(), cql::split(&self.text));
        let last = (!split.rest.is_empty()).then(|| (self.text.len() - split.rest.len(), split.rest));
        for (offset, statement) in split.statements.into_iter().chain(last) {
            session.execute(statement, &[]).map_err(|cause| {
                let (line, kind) = (self.text[..offset].split('\n').count(), cause.kind());
                let problem = match kind {
                    _ if cql::has_password(statement) => {
                        format!("a statement about a role failed ({kind:?})")
                    }
                    lastn::ErrorKind::AlreadyExists => format!("{cause}; the file runs at every start"),
                    _ => cause.to_string(),
                };
                error::config(format_args!("{}, line {line}: {problem}", self.path.display()))
            })?;
        }
        Ok(())
    }
}
