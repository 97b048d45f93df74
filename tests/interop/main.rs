//! The `scylla` crate, on its default settings. `tests/interop/run` starts the server and runs these.

use std::env;
use std::process::Command;
use std::time::Duration;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::metadata::ColumnKind;
use scylla::response::PagingState;
use scylla::statement::Statement;
use scylla::statement::batch::{Batch, BatchType};
use scylla::value::*;

const INSERT: &str = "INSERT INTO events (sensor, seq, value) VALUES (?, ?, ?)";

async fn connect() -> Session {
    let address = format!("127.0.0.1:{}", env::var("INTEROP_PORT").unwrap());
    SessionBuilder::new().known_node(address).use_keyspace("rust", false).build().await.unwrap()
}

async fn first_column(session: &Session, query: &str) -> Vec<CqlValue> {
    let rows = session.query_unpaged(query, ()).await.unwrap().into_rows_result().unwrap();
    rows.rows::<(CqlValue,)>().unwrap().map(|row| row.unwrap().0).collect()
}

async fn eventually<T, E: std::fmt::Debug>(attempt: impl AsyncFn() -> Result<T, E>) -> T {
    for _ in 0..1200 {
        match attempt().await {
            Ok(value) => return value,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    attempt().await.unwrap()
}

#[tokio::test]
#[ignore = "run by tests/interop/run"]
async fn schema_metadata() {
    let session = connect().await;
    session.query_unpaged("ALTER TABLE events ADD note text", ()).await.unwrap();
    let cluster = session.get_cluster_state();
    let keyspace = cluster.get_keyspace("rust").unwrap();
    let events = &keyspace.tables["events"];
    assert_eq!([&events.partition_key[..], &events.clustering_key[..]], [["sensor"], ["seq"]]);
    assert_eq!(events.columns["unit"].kind, ColumnKind::Static);
    assert_eq!(events.columns["note"].kind, ColumnKind::Regular);
    assert_eq!(keyspace.user_defined_types["address"].field_types.len(), 2);
    assert_eq!(cluster.get_endpoints("rust", "events", &(1,)).unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "run by tests/interop/run"]
async fn every_type() {
    use CqlValue as V;
    let text = |text: &str| V::Text(text.into());
    let list = |numbers: &[i32]| V::List(numbers.iter().copied().map(V::Int).collect());
    let fields = vec![("street".into(), Some(text("High"))), ("zip".into(), Some(V::Int(7)))];
    let values = [
        ("ascii_", V::Ascii("plain".into())),
        ("bigint_", V::BigInt(-9_000_000_000)),
        ("blob_", V::Blob(vec![0, 255])),
        ("boolean_", V::Boolean(true)),
        ("date_", V::Date(CqlDate((1 << 31) + 19_782))),
        (
            "decimal_",
            V::Decimal(CqlDecimal::from_signed_be_bytes_and_exponent(1250_i16.to_be_bytes().into(), 2)),
        ),
        ("double_", V::Double(0.1)),
        ("duration_", V::Duration(CqlDuration { months: 1, days: 2, nanoseconds: 3 })),
        ("float_", V::Float(1.5)),
        ("inet_", V::Inet([192, 0, 2, 1].into())),
        ("int_", V::Int(-7)),
        ("smallint_", V::SmallInt(300)),
        ("text_", text("héllo")),
        ("time_", V::Time(CqlTime(47_655_500_000_000))),
        ("timestamp_", V::Timestamp(CqlTimestamp(1_709_212_455_500))),
        ("timeuuid_", V::Timeuuid("7e3a1000-c01f-11ee-8000-000000000001".parse().unwrap())),
        ("tinyint_", V::TinyInt(-8)),
        ("uuid_", V::Uuid("123e4567-e89b-42d3-a456-426614174000".parse().unwrap())),
        ("varint_", V::Varint(CqlVarint::from_signed_bytes_be(vec![1, 0, 0, 0, 0, 0, 0, 0, 0]))),
        ("list_", list(&[3, 1, 3])),
        ("set_", V::Set(vec![text("a"), text("b")])),
        ("map_", V::Map(vec![(text("k"), list(&[1, 2]))])),
        ("tuple_", V::Tuple(vec![Some(V::Int(1)), Some(text("one"))])),
        ("udt_", V::UserDefinedType { keyspace: "rust".into(), name: "address".into(), fields }),
    ];
    let session = connect().await;
    for (column, value) in values {
        session
            .query_unpaged(format!("UPDATE every_type SET {column} = ? WHERE id = 2"), (&value,))
            .await
            .unwrap();
        let found =
            first_column(&session, &format!("SELECT {column} FROM every_type WHERE id IN (1, 2)")).await;
        assert_eq!(found, [value.clone(), value]);
    }
}

#[tokio::test]
#[ignore = "run by tests/interop/run"]
async fn paging() {
    let session = connect().await;
    let insert = session.prepare(INSERT).await.unwrap();
    for seq in 0..250 {
        session.execute_unpaged(&insert, (1, seq, 0)).await.unwrap();
    }
    let select = Statement::new("SELECT seq FROM events WHERE sensor = ?").with_page_size(100);
    let select = session.prepare(select).await.unwrap();
    let (mut pages, mut next) = (Vec::<Vec<i32>>::new(), Some(PagingState::start()));
    while let Some(state) = next {
        let (page, rest) = session.execute_single_page(&select, (1,), state).await.unwrap();
        pages.push(
            page.into_rows_result().unwrap().rows::<(i32,)>().unwrap().map(|row| row.unwrap().0).collect(),
        );
        next = rest.into_paging_control_flow().continue_value();
    }
    assert_eq!(pages, (0..250).rev().collect::<Vec<_>>().chunks(100).collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "run by tests/interop/run"]
async fn batches() {
    let session = connect().await;
    let batch = |kind, statements: &[&str]| {
        Batch::new_with_statements(kind, statements.iter().map(|&statement| statement.into()).collect())
    };
    session.batch(&batch(BatchType::Logged, &[INSERT; 2]), ((2, 1, 10), (2, 2, 20))).await.unwrap();
    let values = first_column(&session, "SELECT value FROM events WHERE sensor = 2").await;
    assert_eq!(values, [20, 10].map(CqlValue::Int));

    let conditional = ["UPDATE events SET value = 0 WHERE sensor = 2 AND seq = 1 IF value = 99"];
    let refused = session.batch(&batch(BatchType::Logged, &conditional), ((),)).await.unwrap();
    let row: (bool, i32, i32, i32) = refused.into_rows_result().unwrap().single_row().unwrap();
    assert_eq!(row, (false, 2, 1, 10));

    let raises = batch(BatchType::Counter, &["UPDATE totals SET n = n + ? WHERE id = 1"; 2]);
    session.batch(&raises, ((Counter(2),), (Counter(3),))).await.unwrap();
    assert_eq!(first_column(&session, "SELECT n FROM totals").await, [CqlValue::Counter(Counter(5))]);
}

#[tokio::test]
#[ignore = "run by tests/interop/run"]
async fn tracing() {
    let session = connect().await;
    let mut query = Statement::new("SELECT * FROM events WHERE sensor = 1 LIMIT 10");
    query.set_tracing(true);
    let id = session.query_unpaged(query, ()).await.unwrap().tracing_id().unwrap();
    // The driver waits 30 ms for a trace, and Cassandra can take longer to write it.
    let trace = eventually(async || session.get_tracing_info(&id).await).await;
    assert!(
        trace.events.iter().filter_map(|event| event.activity.as_ref()).any(|text| text.starts_with("Read "))
    );
}

#[tokio::test]
#[ignore = "run by tests/interop/run"]
async fn restart() {
    let session = connect().await;
    let select = session.prepare("SELECT value FROM events WHERE sensor = ?").await.unwrap();
    session.query_unpaged(INSERT, (3, 1, 30)).await.unwrap();
    assert!(Command::new(env::var("INTEROP_CONTROL").unwrap()).arg("restart").status().unwrap().success());
    let found = eventually(async || session.execute_unpaged(&select, (3,)).await).await;
    assert_eq!(found.into_rows_result().unwrap().single_row::<(i32,)>().unwrap(), (30,));
}
