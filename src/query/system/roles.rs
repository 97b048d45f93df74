//! The rows of the `system_auth` tables.
//!
//! A role sees what LIST ROLES would show it: the roles that it holds, or all if it may describe them. Only a superuser
//! sees the hashes of passwords.

use std::collections::{BTreeMap, BTreeSet};

use super::RowBuilder;
use crate::query::Context;
use crate::schema::{Permission, Resource};
use crate::types::pack_elements;

pub fn rows(context: &Context, out: &mut RowBuilder) {
    let roles = &context.schema.roles;
    let visible = match context.caller.role.get() {
        Some(own) if !context.may(Permission::Describe, &Resource::AllRoles) => roles.held_by(own),
        _ => roles.0.iter().map(|(name, role)| (name.as_str(), role)).collect(),
    };
    let sees_hashes = context.is_superuser();
    for (name, role) in visible {
        match out.table.name.as_str() {
            "roles" => {
                out.add()
                    .set("role", name)
                    .set("can_login", [role.login.into()])
                    .set("is_superuser", [role.superuser.into()])
                    .set_some(
                        "member_of",
                        (!role.member_of.is_empty()).then(|| pack_elements(&role.member_of)),
                    )
                    .set_some("salted_hash", role.password_hash.as_ref().filter(|_| sees_hashes));
            }
            "role_members" => {
                for held in &role.member_of {
                    out.add().set("role", held).set("member", name);
                }
            }
            "role_permissions" | "resource_role_permissons_index" => {
                let mut grants: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
                for (resource, permission) in &role.grants {
                    grants.entry(path(resource)).or_default().insert(permission.name());
                }
                for (path, permissions) in grants {
                    out.add()
                        .set("role", name)
                        .set("resource", path)
                        .set("permissions", pack_elements(permissions));
                }
            }
            _ => return,
        }
    }
}

/// The name under which Cassandra stores a resource.
fn path(resource: &Resource) -> String {
    match resource {
        Resource::AllKeyspaces => "data".into(),
        Resource::Keyspace(keyspace) => format!("data/{keyspace}"),
        Resource::AllTables(keyspace) => format!("data/{keyspace}/*"),
        Resource::Table(keyspace, table) => format!("data/{keyspace}/{table}"),
        Resource::AllRoles => "roles".into(),
        Resource::Role(role) => format!("roles/{role}"),
    }
}
