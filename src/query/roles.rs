//! Roles, passwords, GRANT and REVOKE.
//!
//! Roles are part of the schema, so a change to them is made and stored as any other schema change is.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};

use super::context::unauthorized;
use super::lookup::keyspace_of;
use super::planner::{find_keyspace, find_table};
use super::response::Values;
use super::{Context, Node, Outcome};
use crate::cql::ast::{self, Access, RoleOptions};
use crate::error::{self, ErrorKind, Result, invalid};
use crate::schema::{Permission, Resource, Role, Roles, Schema};
use crate::types::{self, DataType};

const NAME_BYTES_MAX: usize = 256;
const PASSWORD_BYTES_MAX: usize = 1024;

fn hash(password: &str) -> Result<String> {
    ensure!(
        (1..=PASSWORD_BYTES_MAX).contains(&password.len()),
        "a password has from 1 to {PASSWORD_BYTES_MAX} bytes"
    );
    let hashed = Argon2::default().hash_password(password.as_bytes());
    hashed.map(|hash| hash.to_string()).map_err(|cause| error::new(ErrorKind::Internal, cause))
}

/// Checks a log-in, and returns the role's id. An unknown role and a wrong password give the same error, and
/// each costs one hash, so that neither the message nor the timing shows which roles exist.
pub fn check_password(schema: &Schema, name: &str, password: &str) -> Result<u64> {
    let stored =
        schema.roles.0.get(name).filter(|role| role.login).and_then(|role| role.password_hash.as_deref());
    let is_right = match stored {
        Some(stored) => Argon2::default().verify_password(password.as_bytes(), stored).is_ok(),
        None => hash("a stand-in").map(|_| false)?,
    };
    if is_right {
        Ok(schema.roles.0[name].id)
    } else {
        Err(error::new(ErrorKind::BadCredentials, "the role or the password is wrong"))
    }
}

/// Creates a superuser, unless a role has this name.
pub fn ensure_superuser(node: &Node, name: &str, password: &str) -> Result<()> {
    if node.engine.schema().roles.0.contains_key(name) {
        return Ok(());
    }
    let role = Role { password_hash: Some(hash(password)?), login: true, superuser: true, ..Role::fresh() };
    node.alter_schema(|schema| {
        schema.roles.0.entry(name.to_owned()).or_insert_with(|| role.clone());
        Ok(())
    })
}

pub fn run(context: &Context, access: &Access, keyspace: Option<&str>) -> Result<Outcome> {
    match access {
        Access::ListRoles { of, recursive } => return list_roles(context, of.as_deref(), *recursive, false),
        Access::ListUsers => return list_roles(context, None, true, true),
        Access::ListPermissions { permissions, on, of, recursive } => {
            let on = on.as_ref().map(|on| resource(context.schema, on, keyspace)).transpose()?;
            return list_permissions(context, permissions, on.as_ref(), of.as_deref(), *recursive);
        }
        _ => context.require_blocking()?,
    }
    context.node.alter_schema(|schema| {
        let mut roles = schema.roles.clone();
        change(&Context { schema, ..*context }, &mut roles, access, keyspace)?;
        schema.roles = roles;
        Ok(Outcome::Void)
    })
}

fn find<'a>(roles: &'a mut Roles, name: &str) -> Result<&'a mut Role> {
    roles.0.get_mut(name).ok_or_else(|| missing(name))
}

fn missing(role: &str) -> error::Error {
    invalid(format_args!("there is no role {role}"))
}

fn set_options(role: &mut Role, options: &RoleOptions) -> Result<()> {
    role.login = options.login.unwrap_or(role.login);
    role.superuser = options.superuser.unwrap_or(role.superuser);
    if let Some(password) = &options.password {
        role.password_hash = Some(hash(password)?);
    }
    Ok(())
}

/// Applies a statement to `roles`, which is a copy. Permissions are checked against the unchanged roles in
/// `context`.
fn change(context: &Context, roles: &mut Roles, access: &Access, keyspace: Option<&str>) -> Result<()> {
    let caller = context.caller.role.get().map(String::as_str);
    // Anyone who may alter, drop or grant a superuser's role could take its powers, so only a superuser may.
    let require_over = |permission, name: &str| {
        context.require(permission, &Resource::Role(name.to_owned()))?;
        if context.schema.roles.is_superuser(name) {
            context.require_superuser("do this to a superuser")
        } else {
            Ok(())
        }
    };
    if let Access::CreateRole { options, .. } | Access::AlterRole { options, .. } = access
        && options.superuser == Some(true)
    {
        context.require_superuser("make a superuser")?;
    }
    match access {
        Access::CreateRole { name, lenient, options } => {
            context.require(Permission::Create, &Resource::AllRoles)?;
            ensure!(
                (1..=NAME_BYTES_MAX).contains(&name.len()),
                "a role's name has from 1 to {NAME_BYTES_MAX} bytes"
            );
            if roles.0.contains_key(name) {
                ensure!(*lenient, "role {name} exists; add IF NOT EXISTS to allow that");
                return Ok(());
            }
            set_options(roles.0.entry(name.clone()).or_insert_with(Role::fresh), options)?;
            roles.grant_all(caller, &Resource::Role(name.clone()));
        }
        Access::AlterRole { name, lenient: true, .. } | Access::DropRole { name, lenient: true }
            if !roles.0.contains_key(name) => {}
        Access::AlterRole { name, options, .. } => {
            ensure!(*options != RoleOptions::default(), "say what to change: PASSWORD, LOGIN or SUPERUSER");
            if caller != Some(name) {
                require_over(Permission::Alter, name)?;
            } else if options.login.is_some() || options.superuser.is_some() {
                return Err(unauthorized("a role can change only its own password"));
            }
            set_options(find(roles, name)?, options)?;
        }
        Access::DropRole { name, .. } => {
            require_over(Permission::Drop, name)?;
            ensure!(caller != Some(name), "a role cannot drop itself");
            roles.0.remove(name).ok_or_else(|| missing(name))?;
            for (member, _) in roles.0.clone().iter().filter(|(_, role)| role.member_of.contains(name)) {
                roles.0[member].member_of.remove(name);
            }
            roles.forget(&Resource::Role(name.clone()));
        }
        Access::GrantRole { granted, role, member } => {
            require_over(Permission::Authorize, role)?;
            find(roles, role)?;
            ensure!(
                !granted || !roles.held_by(role).contains_key(member.as_str()),
                "{role} is {member} or a member of it"
            );
            let member_of = &mut find(roles, member)?.member_of;
            let changed = if *granted { member_of.insert(role.clone()) } else { member_of.remove(role) };
            ensure!(changed, "{member} is {} a member of {role}", if *granted { "already" } else { "not" });
        }
        Access::GrantPermissions { granted, permissions, resource: on, role } => {
            let on = resource(context.schema, on, keyspace)?;
            context.require(Permission::Authorize, &on)?;
            for permission in if permissions.is_empty() { on.permissions() } else { permissions } {
                if !on.permissions().contains(permission) {
                    return Err(error::new(
                        ErrorKind::Syntax,
                        format_args!("{} means nothing on {on}", permission.name()),
                    ));
                }
                context.require(*permission, &on)?;
                let (grants, grant) = (&mut find(roles, role)?.grants, (on.clone(), *permission));
                _ = if *granted { grants.insert(grant) } else { grants.remove(&grant) };
            }
        }
        Access::ListRoles { .. } | Access::ListUsers | Access::ListPermissions { .. } => {}
    }
    Ok(())
}

/// Resolves a resource as it was written, and fails if it does not exist.
fn resource(schema: &Schema, written: &ast::Resource, current: Option<&str>) -> Result<Resource> {
    Ok(match written {
        ast::Resource::AllKeyspaces => Resource::AllKeyspaces,
        ast::Resource::AllRoles => Resource::AllRoles,
        ast::Resource::Keyspace(name) => Resource::Keyspace(find_keyspace(schema, name)?.name.clone()),
        ast::Resource::AllTables(name) => Resource::AllTables(find_keyspace(schema, name)?.name.clone()),
        ast::Resource::Table(name) => {
            find_table(schema, &keyspace_of(name, current)?, &name.name)?.resource()
        }
        ast::Resource::Role(name) => {
            schema.roles.0.get(name).map(|_| Resource::Role(name.clone())).ok_or_else(|| missing(name))?
        }
    })
}

/// The roles that a listing covers. Without DESCRIBE on all roles, a caller sees only those that it holds.
fn listed<'a>(context: &Context<'a>, of: Option<&str>, recursive: bool) -> Result<Vec<(&'a str, &'a Role)>> {
    let roles = &context.schema.roles;
    let limited_to =
        context.caller.role.get().filter(|_| !context.may(Permission::Describe, &Resource::AllRoles));
    let Some(of) = of.or(limited_to.map(String::as_str)) else {
        return Ok(roles.0.iter().map(|(name, role)| (name.as_str(), role)).collect());
    };
    if limited_to.is_some_and(|caller| !roles.held_by(caller).contains_key(of)) {
        context.require(Permission::Describe, &Resource::AllRoles)?;
    }
    let direct = &roles.0.get(of).ok_or_else(|| missing(of))?.member_of;
    Ok(roles
        .held_by(of)
        .into_iter()
        .filter(|(name, _)| recursive || *name == of || direct.contains(*name))
        .collect())
}

fn list_roles(context: &Context, of: Option<&str>, recursive: bool, only_users: bool) -> Result<Outcome> {
    let mut columns =
        vec![(if only_users { "name" } else { "role" }, DataType::Text), ("super", DataType::Boolean)];
    if !only_users {
        columns.extend([
            ("login", DataType::Boolean),
            ("options", DataType::map(DataType::Text, DataType::Text, true)),
        ]);
    }
    columns.push(("datacenters", DataType::Text));
    let row = |(name, role): (&str, &Role)| {
        let details = (!only_users).then(|| [vec![role.login.into()], types::pack_elements([""; 0])]);
        let values =
            [name.into(), vec![role.superuser.into()]].into_iter().chain(details.into_iter().flatten());
        values.chain(["ALL".into()]).map(Some).collect()
    };
    let roles = listed(context, of, recursive)?.into_iter().filter(|(_, role)| role.login || !only_users);
    Ok(Outcome::rows("system_auth", "roles", &columns, &roles.map(row).collect::<Vec<_>>()))
}

fn list_permissions(
    context: &Context,
    wanted: &[Permission],
    on: Option<&Resource>,
    of: Option<&str>,
    recursive: bool,
) -> Result<Outcome> {
    let mut rows: Vec<Values> = Vec::new();
    for (name, role) in listed(context, of, true)? {
        for (resource, permission) in &role.grants {
            let is_on = on.is_none_or(|on| resource == on || (recursive && resource.covers(on)));
            if is_on && (wanted.is_empty() || wanted.contains(permission)) {
                rows.push(
                    [name, name, &resource.to_string(), permission.name()]
                        .map(|text| Some(text.into()))
                        .into(),
                );
            }
        }
    }
    let columns = ["role", "username", "resource", "permission"].map(|name| (name, DataType::Text));
    Ok(Outcome::rows("system_auth", "permissions", &columns, &rows))
}
