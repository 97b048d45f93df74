//! Roles, and the permissions that they hold on keyspaces, tables and other roles.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Create,
    Alter,
    Drop,
    Select,
    Modify,
    Authorize,
    Describe,
}

impl Permission {
    pub const ALL: [Self; 7] =
        [Self::Create, Self::Alter, Self::Drop, Self::Select, Self::Modify, Self::Authorize, Self::Describe];

    pub fn name(self) -> &'static str {
        ["CREATE", "ALTER", "DROP", "SELECT", "MODIFY", "AUTHORIZE", "DESCRIBE"][self as usize]
    }
}

/// Something on which a permission can be granted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    AllKeyspaces,
    Keyspace(String),
    AllTables(String),
    Table(String, String),
    AllRoles,
    Role(String),
}

impl Resource {
    /// The next wider resource. A permission on that holds for this one too.
    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Table(keyspace, _) => Some(Self::AllTables(keyspace.clone())),
            Self::AllTables(keyspace) => Some(Self::Keyspace(keyspace.clone())),
            Self::Keyspace(_) => Some(Self::AllKeyspaces),
            Self::Role(_) => Some(Self::AllRoles),
            Self::AllKeyspaces | Self::AllRoles => None,
        }
    }

    /// Whether a permission on this resource holds for the other too.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || other.parent().is_some_and(|parent| self.covers(&parent))
    }

    /// The permissions that can be granted on this resource.
    pub fn permissions(&self) -> &'static [Permission] {
        use Permission::*;
        match self {
            Self::Table(..) => &[Alter, Drop, Select, Modify, Authorize],
            Self::AllRoles => &[Create, Alter, Drop, Authorize, Describe],
            Self::Role(_) => &[Alter, Drop, Authorize],
            _ => &[Create, Alter, Drop, Select, Modify, Authorize],
        }
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllKeyspaces => write!(f, "<all keyspaces>"),
            Self::Keyspace(keyspace) => write!(f, "<keyspace {keyspace}>"),
            Self::AllTables(keyspace) => write!(f, "<all tables in {keyspace}>"),
            Self::Table(keyspace, table) => write!(f, "<table {keyspace}.{table}>"),
            Self::AllRoles => write!(f, "<all roles>"),
            Self::Role(role) => write!(f, "<role {role}>"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// A random number that tells this role from a dropped one of the same name.
    pub id: u64,
    /// An argon2 hash in PHC form.
    pub password_hash: Option<String>,
    pub login: bool,
    pub superuser: bool,
    pub member_of: BTreeSet<String>,
    pub grants: OrdSet<(Resource, Permission)>,
}

impl Role {
    /// A role with a new id, no permissions and no log-in.
    pub fn fresh() -> Self {
        Self { id: fastrand::u64(..), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roles(pub OrdMap<String, Role>);

impl Roles {
    /// Whether any role can log in.
    pub fn has_login(&self) -> bool {
        self.0.values().any(|role| role.login && role.password_hash.is_some())
    }

    /// The role itself, and every role that it is a member of, directly or indirectly.
    pub fn held_by(&self, name: &str) -> BTreeMap<&str, &Role> {
        let mut held = BTreeMap::new();
        let mut pending = vec![name];
        while let Some(name) = pending.pop() {
            if let Some((name, role)) = self.0.get_key_value(name)
                && held.insert(name.as_str(), role).is_none()
            {
                pending.extend(role.member_of.iter().map(String::as_str));
            }
        }
        held
    }

    pub fn is_superuser(&self, name: &str) -> bool {
        self.any_held(name, |role| role.superuser)
    }

    pub fn allows(&self, name: &str, permission: Permission, resource: &Resource) -> bool {
        let grants = |role: &Role| {
            let mut covering = std::iter::successors(Some(resource.clone()), Resource::parent);
            covering.any(|on| role.grants.contains(&(on, permission)))
        };
        self.any_held(name, |role| role.superuser || grants(role))
    }

    fn any_held(&self, name: &str, test: impl Fn(&Role) -> bool) -> bool {
        self.0.get(name).is_some_and(&test) || self.held_by(name).into_values().any(test)
    }

    /// Gives whoever made a resource every permission on it.
    pub fn grant_all(&mut self, creator: Option<&str>, resource: &Resource) {
        if let Some(role) = creator.and_then(|name| self.0.get_mut(name)) {
            role.grants
                .extend(resource.permissions().iter().map(|permission| (resource.clone(), *permission)));
        }
    }

    /// Removes every grant on a dropped resource, so that a new one of the same name does not inherit them.
    pub fn forget(&mut self, gone: &Resource) {
        for (name, role) in &self.0.clone() {
            let mut grants = role.grants.clone();
            match gone {
                Resource::Table(..) | Resource::Role(_) => {
                    Permission::ALL.into_iter().for_each(|it| drop(grants.remove(&(gone.clone(), it))))
                }
                _ => grants = grants.into_iter().filter(|(on, _)| !gone.covers(on)).collect(),
            }
            if grants.len() < role.grants.len() {
                self.0.insert(name.clone(), Role { grants, ..role.clone() });
            }
        }
    }
}
