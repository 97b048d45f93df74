//! The user types that a new table needs: those that `--types` names, and those for the structs of a Parquet file.

use std::collections::BTreeMap;

use lastn::Result;
use lastn::unstable::cql::ast::Type;
use lastn::unstable::cql::{self, quote_name, quote_string};
use lastn::unstable::error;
use lastn::unstable::types::{self, DataType, UserType};

use super::{CreateStatement, column_name};
use crate::catalog::list;
use crate::connect::{Client, with_message};

pub(super) struct UserTypes {
    keyspace: String,
    /// The keyspace's types, each with the names and the written types of its fields.
    existing: BTreeMap<String, Vec<(String, String)>>,
    /// The statements that create the types which the keyspace lacks.
    pub statements: Vec<CreateStatement>,
}

impl UserTypes {
    pub fn load(client: &mut Client, keyspace: &str) -> Result<Self> {
        let query = format!(
            "SELECT type_name, field_names, field_types FROM system_schema.types WHERE keyspace_name = {}",
            quote_string(keyspace)
        );
        let existing = client.select(&query, |row| {
            let texts = |index| {
                types::elements(row.bytes(index).unwrap_or_default())
                    .flatten()
                    .map(|it| String::from_utf8_lossy(it).into())
            };
            (row.text(0), texts(1).zip(texts(2)).collect())
        })?;
        Ok(Self {
            keyspace: keyspace.into(),
            existing: existing.into_iter().collect(),
            statements: Vec::new(),
        })
    }

    /// Reads a type as CQL writes it.
    pub fn parse(&self, text: &str) -> Result<DataType> {
        let parsed = cql::parse_type(text).and_then(|written| self.resolve(&written));
        parsed.map_err(|error| with_message(&error, format_args!("--types has {text:?}: {error}")))
    }

    fn resolve(&self, written: &Type) -> Result<DataType> {
        let part = |written| self.resolve(written).map(DataType::freeze);
        Ok(match written {
            Type::Native(data_type) => data_type.clone(),
            Type::Frozen(inner) => part(inner)?,
            Type::List(element) => DataType::list(part(element)?, false),
            Type::Set(element) => DataType::set(part(element)?, false),
            Type::Map(key, value) => DataType::map(part(key)?, part(value)?, false),
            Type::Tuple(fields) => DataType::Tuple(fields.iter().map(part).collect::<Result<_>>()?),
            Type::Vector(element, dimension) => DataType::vector(part(element)?, (*dimension).max(0) as u32),
            Type::User(name) => {
                let missing = || error::invalid(format_args!("{} has no type {}", self.keyspace, name.name));
                self.find(&name.name)?.ok_or_else(missing)?
            }
        })
    }

    fn find(&self, name: &str) -> Result<Option<DataType>> {
        let Some(fields) = self.existing.get(name) else { return Ok(None) };
        let field = |(name, written): &(String, String)| Ok((name.clone(), self.parse(written)?.freeze()));
        Ok(Some(self.user_type(name, fields.iter().map(field).collect::<Result<_>>()?)))
    }

    fn user_type(&self, name: &str, fields: Vec<(String, DataType)>) -> DataType {
        let definition = UserType { keyspace: self.keyspace.clone(), name: name.into(), fields }.into();
        DataType::User { definition, frozen: false }
    }

    /// The column type for a type that a file states. Each struct in it becomes a user type, named by its path.
    pub fn adopt(&mut self, stated: &DataType, path: &str) -> Result<DataType> {
        Ok(match stated {
            // A table with counters can have no other columns.
            DataType::Counter => DataType::BigInt,
            DataType::List { element, .. } => DataType::list(self.adopt(element, path)?, true),
            DataType::Set { element, .. } => DataType::set(self.adopt(element, path)?, true),
            DataType::Map { key, value, .. } => {
                DataType::map(self.adopt(key, &format!("{path}_key"))?, self.adopt(value, path)?, true)
            }
            DataType::Tuple(fields) => {
                let fields =
                    (1..).zip(fields.iter()).map(|(at, field)| self.adopt(field, &format!("{path}_{at}")));
                DataType::Tuple(fields.collect::<Result<_>>()?)
            }
            DataType::User { definition, .. } => self.adopt_struct(definition, path)?.freeze(),
            scalar => scalar.clone(),
        })
    }

    fn adopt_struct(&mut self, stated: &UserType, name: &str) -> Result<DataType> {
        let mut field = |(field, stated): &(String, DataType)| {
            Ok((field.clone(), self.adopt(stated, &format!("{name}_{}", column_name(field)))?))
        };
        let fields: Vec<_> = stated.fields.iter().map(&mut field).collect::<Result<_>>()?;
        let written =
            list(fields.iter().map(|(field, data_type)| format!("{} {data_type}", quote_name(field))));
        let (full_name, wanted) =
            (format!("{}.{}", quote_name(&self.keyspace), quote_name(name)), self.user_type(name, fields));
        match self.find(name)? {
            None => self.statements.push(CreateStatement {
                kind: "TYPE",
                name: full_name,
                body: format!("({written})"),
            }),
            Some(found) if found == wanted => {}
            Some(_) => {
                return Err(error::invalid(format_args!(
                    "the type {full_name} exists with other fields; drop it"
                )));
            }
        }
        Ok(wanted)
    }
}
