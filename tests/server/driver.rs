//! The `scylla` crate, unmodified.

use std::ops::ControlFlow;

use scylla::client::session_builder::SessionBuilder;
use scylla::frame::Compression;
use scylla::response::PagingState;
use scylla::statement::batch::Batch;

use crate::fixture::*;

#[tokio::test]
async fn creates_writes_pages_and_traces() -> Result<(), Box<dyn std::error::Error>> {
    let server = serve(|_| {});
    let builder = SessionBuilder::new().known_node_addr(server.address()).compression(Some(Compression::Lz4));
    let session = builder.build().await?;
    let create = "CREATE TABLE k.readings (sensor int, at bigint, note text, PRIMARY KEY (sensor, at)) \
                  WITH CLUSTERING ORDER BY (at DESC) \
                  AND compaction = {'class': 'TimeWindowCompactionStrategy', 'enabled': 'false'}";
    session.query_unpaged(create, ()).await?;
    session.use_keyspace("k", false).await?;
    assert_eq!(
        session.get_cluster_state().get_keyspace("k").unwrap().tables["readings"].clustering_key,
        ["at"]
    );

    let insert = session.prepare("INSERT INTO readings (sensor, at, note) VALUES (1, ?, ?)").await?;
    let row = |at: i64| (at, format!("reading {at}"));
    for first in (0..540).step_by(60) {
        session.execute_unpaged(&insert, row(first)).await?;
        let mut batch = Batch::default();
        (1..60).for_each(|_| batch.append_statement(insert.clone()));
        session.batch(&batch, (first + 1..first + 60).map(row).collect::<Vec<_>>()).await?;
        session.query_unpaged("FLUSH readings", ()).await?;
    }

    let mut select = session.prepare("SELECT at, note FROM readings WHERE sensor = 1 LIMIT ?").await?;
    select.set_page_size(50);
    select.set_use_cached_result_metadata(true);
    let (mut rows, mut pages, mut position) = (Vec::new(), 0, ControlFlow::Continue(PagingState::start()));
    while let ControlFlow::Continue(state) = position {
        let (page, next) = session.execute_single_page(&select, (520,), state).await?;
        rows.extend(page.into_rows_result()?.rows::<(i64, String)>()?.map(Result::unwrap));
        (pages, position) = (pages + 1, next.into_paging_control_flow());
    }
    assert_eq!((rows, pages), ((20..540).rev().map(row).collect(), 11));

    select.set_tracing(true);
    for (limit, summary) in
        [(10, "sstables_read=1 sstables_skipped=8"), (300, "sstables_read=5 sstables_skipped=4")]
    {
        let id = session.execute_unpaged(&select, (limit,)).await?.tracing_id().unwrap();
        let events = session.get_tracing_info(&id).await?.events;
        let activities: Vec<_> = events.into_iter().filter_map(|event| event.activity).collect();
        assert!(activities.iter().any(|activity| activity.contains(summary)), "{activities:?}");
    }
    Ok(())
}
