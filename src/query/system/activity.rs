//! The rows of `system_views.clients` and `system_views.queries`. A role sees its own, and a superuser sees all.

use super::RowBuilder;
use crate::cql;
use crate::query::{Context, shown_statement};
use crate::types::inet_to_wire;

pub fn clients(context: &Context, out: &mut RowBuilder) {
    for client in context.visible_clients() {
        let (Some(address), driver) = (client.address, client.driver.get()) else { continue };
        out.add()
            .set("address", inet_to_wire(address.ip()))
            .set("port", i32::from(address.port()).to_be_bytes())
            .set_some("connected_at", client.connected_at.map(|time| (time.0 / 1000).to_be_bytes()))
            .set_some("driver_name", driver.and_then(|it| it.name.as_ref()))
            .set_some("driver_version", driver.and_then(|it| it.version.as_ref()))
            .set_some(
                "protocol_version",
                driver.and_then(|it| Some(i32::from(it.protocol_version?).to_be_bytes())),
            )
            .set_some("username", client.role.get());
    }
}

pub fn queries(context: &Context, out: &mut RowBuilder) {
    for client in context.visible_clients() {
        let running = client.statements.lock().running.clone();
        for query in running {
            let (text, is_own) =
                (shown_statement(&query.text), client.role.get() == context.caller.role.get());
            out.add()
                .set("id", query.id.to_be_bytes())
                .set_some("address", client.address.map(|it| inet_to_wire(it.ip())))
                .set_some("port", client.address.map(|it| i32::from(it.port()).to_be_bytes()))
                .set("running_micros", (query.started.elapsed().as_micros() as u64).to_be_bytes())
                .set("statement", if is_own { text.to_owned() } else { cql::without_literals(text) })
                .set_some("username", client.role.get());
        }
    }
}
