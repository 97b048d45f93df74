//! A wide-column store that speaks Cassandra's protocol, where a query for the latest N rows costs N.

mod client;
mod cluster;
mod cql;
mod env;
mod error;
mod ingest;
mod protocol;
mod query;
mod schema;
mod server;
mod session;
mod storage;
mod stream;
mod types;

pub use error::{Error, ErrorKind, Result};
pub use server::Server;
pub use session::{Database, Options, Row, Rows, Session, Tail};
pub use types::{FromValue, Value};

/// What this package's own command, tests and benchmarks need of the layers. Any release may change it.
///
/// Each item is named, so that the compiler can report whatever else in a layer goes unused.
#[doc(hidden)]
pub mod unstable {
    pub mod client {
        pub use crate::client::{
            Answer, BatchItem, BatchKind, Bound, Command, Compression, ConnectOptions, Connection,
            Consistency, Interrupter, NO_ANSWER, Outcome, Parameters, Refusal, Reply, Statement,
            StatementRef, ValueBuffer, Values, Version,
        };
    }
    pub mod cluster {
        pub use crate::cluster::{
            Acknowledge, Assignee, Broker, Claim, Cluster, ClusterOptions, Confirmation, Host, Introduction,
            Offset, Participant, Partition, Reader, Ring, Shard, ShardId, Surroundings, claim, convert,
            kafka,
        };
    }
    pub mod cql {
        pub use crate::cql::{
            KEYWORDS, STATEMENT_BYTES_MAX, Token, TokenKind, ast, has_password, parse, parse_table_name,
            parse_type, quote_name, quote_string, split, tokens,
        };
    }
    pub mod env {
        pub use crate::env::{
            BootId, Bucket, Clock, DirectoryBucket, Disk, DiskFile, Env, Fault, RealDisk, S3Access,
            S3Credentials, SimClock, SimDisk, SystemClock, UnixMicros, UnixSeconds,
        };
    }
    pub mod error {
        pub use crate::error::{config, invalid, io, is_would_block, new, protocol};
    }
    pub mod ingest {
        pub use crate::ingest::{
            Cell, CellTime, DateOrder, DecimalMark, Dialect, EncodedRow, EpochUnit, ExpectedColumns, Form,
            Format, FormatOptions, LINE_COLUMN, ParquetSchema, ParquetWriter, ParseOptions, Position,
            Profiler, Reader, Record, RecordFormat, RecordWriter, RepeatedKeys, Repeats, Role, RowChecker,
            RowEncoder, TTL_SECONDS_MAX, Target, TimeColumns, ValueError, check_trial_inflation, excerpt,
            fingerprint, looks_like_data, nearest, needs_apostrophe, parse_character, same_name,
            starts_as_parquet, temporary_file_failure, unknown_columns, write_json, write_text,
        };
    }
    pub mod protocol {
        pub use crate::protocol::{
            Answer, BatchItem, Command, Compression, HEADER_BYTES, Header, Link, Parameters, Refusal, Reply,
            SegmentWriter, ValueBuffer, Values, Version, read_segment, segment_bytes,
        };
    }
    pub mod query {
        pub use crate::query::{ColumnSpec, ONE_REPLICA, StreamStatus};
    }
    pub mod schema {
        pub use crate::schema::{
            Column, ColumnId, ColumnKind, Index, IndexTarget, Keyspace, Retention, RetentionClock, Schema,
            Table, TableId, TimeWindows,
        };
    }
    pub mod server {
        pub use crate::server::{
            Config, Limits, Server, TlsFiles, http_address, let_clients_in, log_panics, metrics_address,
            start,
        };
    }
    pub mod session {
        pub use crate::session::{
            BatchEntry, BatchKind, Bound, Change, ColumnSpec, ColumnSpecs, Database, Outcome, Page,
            RawSession, Receipt, Request, Response, SchemaChange, Settings, StatementRef, Store, Target,
            open_in_cluster, open_with, store,
        };
    }
    pub mod storage {
        pub use crate::storage::{
            AggregateInput, Allowance, ArchiveOptions, ArchiveRole, Batch, Budget, CLUSTER_DIRECTORY, Cell,
            ColumnBatch, Columns, Comparison, Cut, Delay, Engine, EngineGroup, EngineOptions, Entry, Filter,
            Found, Inspection, MANIFEST_FILE, NOTABLE_CLOCK_ERROR, Operand, Order, Pace, PartitionKey,
            Partitions, Pattern, Read, ReadStats, Reservation, Row, Sizes, Slice, SortColumn, SstableInfo,
            Stamp, Statistic, StoredNode, SyncMode, Test, Totalling, Visit, WriteTime, archive_url,
            clustering_key, collection, salvage, verify, verify_with_archive,
        };
    }
    pub mod stream {
        pub use crate::stream::{Event, OffsetRanges, Pump, StreamConfig, Topic, check, start};
    }
    pub mod types {
        pub use crate::types::{
            DataType, Duration, UserType, element_count, elements, entries, fields, hex, integer, number,
            pack_elements, pack_entries, pack_fields, put_value, time, timeuuid, token, write_json_string,
        };
    }
}
