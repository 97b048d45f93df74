//! Pages of a wide order table, in which one tenant has half of the rows and old orders get updated.

use anyhow::Result;
use fastrand::Rng;
use lastn::Value;
use scylla::value::CqlTimestamp;

use crate::Plan;
use crate::peers::server::{Kind, Server, rows_of};
use crate::report::{Goal, Section};
use crate::timing::{CHECK_EVERY, best_round, closed_loop, pick};
use crate::workload::{END_MILLIS, HOUR_MILLIS, Row, Workload, check, time_windows};

const MONTHS: usize = 36;
const MONTH_MILLIS: i64 = 30 * 24 * HOUR_MILLIS;
const TENANTS: usize = 100;
const COLUMNS: usize = 60;
const PAGE_ROWS: usize = 100;
/// One of ten, so one row in ten passes the filter.
const WANTED_STATUS: i32 = 3;

/// The name of each measure, how many columns it selects, and whether its page starts anywhere in the history.
pub const PAGES: [(&str, usize, bool); 3] = [
    ("first page, 10 columns", 10, false),
    ("first page, `SELECT *`", COLUMNS, false),
    ("a page anywhere in the history, 10 columns", 10, true),
];

pub struct Orders {
    pub count: usize,
}

/// What an order's number decides.
struct Order {
    tenant: usize,
    created: i64,
    first_status: i32,
    /// For one order in twenty: the later month in which it gets another status.
    update: Option<(usize, i32)>,
    random: Rng,
}

impl Orders {
    fn month_start(month: usize) -> i64 {
        (*END_MILLIS / MONTH_MILLIS - (MONTHS - month) as i64) * MONTH_MILLIS
    }

    fn order(&self, number: usize) -> Order {
        let mut random = Rng::with_seed((number as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let later = number * MONTHS / self.count + 1;
        Order {
            tenant: if random.bool() { 0 } else { random.usize(1..TENANTS) },
            created: Self::month_start(0) + number as i64 * MONTHS as i64 * MONTH_MILLIS / self.count as i64,
            first_status: random.i32(0..10),
            update: (later < MONTHS && random.u8(..20) == 0)
                .then(|| (random.usize(later..MONTHS), random.i32(0..10))),
            random,
        }
    }

    /// As first written, or as it ends up.
    fn row(&self, number: usize, updated: bool) -> Row {
        let Order { tenant, created, first_status, update, mut random } = self.order(number);
        let (changed, status) = match update {
            Some((month, status)) if updated => (Self::month_start(month), status),
            _ => (created, first_status),
        };
        let mut row = vec![
            Value::Int(tenant as i32),
            Value::Timestamp(created),
            Value::Timestamp(changed),
            status.into(),
        ];
        row.extend((row.len()..COLUMNS).map(|index| match index % 4 {
            0 => Value::Int(random.i32(0..1000)),
            1 => Value::Double(f64::from(random.u32(..100_000)) / 100.0),
            2 => Value::Text(format!("option-{}", random.u8(..50))),
            _ => Value::BigInt(random.i64(0..1 << 32)),
        }));
        row
    }

    pub async fn load(&self, server: &Server) -> Result<()> {
        server.create(self).await?;
        for month in 0..MONTHS {
            server.write_window(self, month).await?;
            let update = "INSERT INTO bench.orders (tenant, created, changed, status) VALUES (?, ?, ?, ?) USING TIMESTAMP ?";
            server.write(update, self.updates(month)).await?;
            server.flush("orders").await?;
        }
        server.process.settle()
    }

    /// The query of a page, with this many columns.
    pub fn page_query(&self, width: usize) -> String {
        let first = self.columns().into_iter().take(width).map(|column| column.0);
        let selection = if width == COLUMNS { "*".into() } else { first.collect::<Vec<_>>().join(", ") };
        format!(
            "SELECT {selection} FROM bench.orders WHERE tenant = ? AND created < ? AND status = {WANTED_STATUS} \
             LIMIT {PAGE_ROWS} ALLOW FILTERING"
        )
    }

    /// The tenant of an operation's page, and the number and the time of the order before which it starts.
    pub fn page_start(&self, number: u64, anywhere: bool) -> (usize, usize, CqlTimestamp) {
        // Tenants are read in proportion to their orders.
        let picked = pick(number, self.count);
        let before = if anywhere { picked } else { self.count };
        (self.order(picked).tenant, before, CqlTimestamp(self.order(before).created))
    }

    /// The rows that change in a month, as far as the status.
    fn updates(&self, month: usize) -> Vec<(Row, i64)> {
        let changed = (0..self.count)
            .filter(|number| self.order(*number).update.is_some_and(|update| update.0 == month));
        changed.map(|number| (self.row(number, true)[..4].into(), Self::month_start(month) * 1000)).collect()
    }
}

impl Workload for Orders {
    fn name(&self) -> &str {
        "orders"
    }

    fn columns(&self) -> Vec<(String, &'static str)> {
        let named =
            [("tenant", "int"), ("created", "timestamp"), ("changed", "timestamp"), ("status", "int")];
        // Named so that they sort after those, and `SELECT *` gives the columns in this order.
        let others = (named.len()..COLUMNS)
            .map(|index| (format!("x{index:02}"), ["int", "double", "text", "bigint"][index % 4]));
        named.into_iter().map(|(name, kind)| (name.into(), kind)).chain(others).collect()
    }

    fn key_and_options(&self) -> String {
        format!(
            "PRIMARY KEY (tenant, created)) WITH CLUSTERING ORDER BY (created DESC) AND {}",
            time_windows(30, "DAYS")
        )
    }

    fn windows(&self) -> usize {
        MONTHS
    }

    fn window(&self, month: usize) -> Vec<(Row, i64)> {
        let first = |month: usize| (month * self.count).div_ceil(MONTHS);
        (first(month)..first(month + 1))
            .map(|number| (self.row(number, false), self.order(number).created * 1000))
            .collect()
    }
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let orders = Orders { count: if plan.short { 500_000 } else { 5_000_000 } };
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), false, &[]).await?;
    orders.load(&server).await?;

    // For each tenant, the numbers of the orders that pass the filter.
    let mut passing = vec![Vec::new(); TENANTS];
    for (number, order) in (0..orders.count).map(|number| (number, orders.order(number))) {
        if order.update.map_or(order.first_status, |update| update.1) == WANTED_STATUS {
            passing[order.tenant].push(number);
        }
    }

    let mut section = Section::default();
    for (measure, width, anywhere) in PAGES {
        let statement = server.prepare(&orders.page_query(width)).await?;
        let page = async |number: u64| {
            let (tenant, before, created) = orders.page_start(number, anywhere);
            let values = (tenant as i32, created);
            let result = server.session.execute_unpaged(&statement, values).await?.into_rows_result()?;
            let older = &passing[tenant][..passing[tenant].partition_point(|number| *number < before)];
            let row = |order: &usize| {
                if number.is_multiple_of(CHECK_EVERY) {
                    orders.row(*order, true)[..width].into()
                } else {
                    Row::new()
                }
            };
            check(
                number,
                &older.iter().rev().take(PAGE_ROWS).map(row).collect::<Vec<_>>(),
                result.rows_num(),
                || rows_of(&result),
            )
        };
        let round =
            best_round(async || closed_loop(&server.process, 64, plan.round(), &page, async || Ok(())).await)
                .await?;
        let (measure, unit, rate) = (
            format!("{measure}, of {} thousand orders", orders.count / 1000),
            "a CPU second",
            1e6 / round.cpu_micros,
        );
        if width == 10 {
            section.compare(&measure, unit, rate, ("the goal", 10_000.0), Goal::TimesMore(1.0));
        } else {
            section.state(&measure, unit, rate);
        }
        section.add_round(&measure, "lastn", round);
    }
    super::add_peak_memory(&mut section, "peak memory", server.peak_mib()?);
    Ok(section)
}
