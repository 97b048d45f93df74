-- The system tables. Drivers and tools read these names and types, which are Cassandra 5.0's.

CREATE TABLE system.local (
    key text PRIMARY KEY, bootstrapped text, broadcast_address inet, broadcast_port int, cluster_name text,
    cql_version text, data_center text, gossip_generation int, host_id uuid, listen_address inet, listen_port int,
    native_protocol_version text, partitioner text, rack text, release_version text, rpc_address inet, rpc_port int,
    schema_version uuid, tokens set<text>, truncated_at map<uuid, blob>);

CREATE TABLE system.peers (
    peer inet PRIMARY KEY, data_center text, host_id uuid, preferred_ip inet, rack text, release_version text,
    rpc_address inet, schema_version uuid, tokens set<text>);

CREATE TABLE system.peers_v2 (
    peer inet, peer_port int, data_center text, host_id uuid, native_address inet, native_port int, preferred_ip inet,
    preferred_port int, rack text, release_version text, schema_version uuid, tokens set<text>,
    PRIMARY KEY (peer, peer_port));

CREATE TABLE system.size_estimates (
    keyspace_name text, table_name text, range_start text, range_end text, mean_partition_size bigint,
    partitions_count bigint,
    PRIMARY KEY (keyspace_name, table_name, range_start, range_end));

CREATE TABLE system.table_estimates (
    keyspace_name text, table_name text, range_type text, range_start text, range_end text,
    mean_partition_size bigint, partitions_count bigint,
    PRIMARY KEY (keyspace_name, table_name, range_type, range_start, range_end));

CREATE TABLE system."IndexInfo" (table_name text, index_name text, value blob, PRIMARY KEY (table_name, index_name));

CREATE TABLE system_auth.roles (
    role text PRIMARY KEY, can_login boolean, is_superuser boolean, member_of set<text>, salted_hash text);

CREATE TABLE system_auth.role_members (role text, member text, PRIMARY KEY (role, member));

CREATE TABLE system_auth.role_permissions (
    role text, resource text, permissions set<text>,
    PRIMARY KEY (role, resource));

-- The name is misspelled in Cassandra.
CREATE TABLE system_auth.resource_role_permissons_index (resource text, role text, PRIMARY KEY (resource, role));

CREATE TABLE system_schema.keyspaces (
    keyspace_name text PRIMARY KEY, durable_writes boolean, replication frozen<map<text, text>>);

CREATE TABLE system_schema.tables (
    keyspace_name text, table_name text, additional_write_policy text, allow_auto_snapshot boolean,
    bloom_filter_fp_chance double, caching frozen<map<text, text>>, cdc boolean, comment text,
    compaction frozen<map<text, text>>, compression frozen<map<text, text>>, crc_check_chance double,
    dclocal_read_repair_chance double, default_time_to_live int, extensions frozen<map<text, blob>>,
    flags frozen<set<text>>, gc_grace_seconds int, id uuid, incremental_backups boolean, max_index_interval int,
    memtable text, memtable_flush_period_in_ms int, min_index_interval int, read_repair text,
    read_repair_chance double, speculative_retry text,
    PRIMARY KEY (keyspace_name, table_name));

CREATE TABLE system_schema.columns (
    keyspace_name text, table_name text, column_name text, clustering_order text, column_name_bytes blob, kind text,
    position int, type text,
    PRIMARY KEY (keyspace_name, table_name, column_name));

CREATE TABLE system_schema.dropped_columns (
    keyspace_name text, table_name text, column_name text, dropped_time timestamp, kind text, type text,
    PRIMARY KEY (keyspace_name, table_name, column_name));

CREATE TABLE system_schema.types (
    keyspace_name text, type_name text, field_names frozen<list<text>>, field_types frozen<list<text>>,
    PRIMARY KEY (keyspace_name, type_name));

CREATE TABLE system_schema.indexes (
    keyspace_name text, table_name text, index_name text, kind text, options frozen<map<text, text>>,
    PRIMARY KEY (keyspace_name, table_name, index_name));

-- These ten are always empty.

CREATE TABLE system.built_views (
    keyspace_name text, view_name text, status_replicated boolean,
    PRIMARY KEY (keyspace_name, view_name));

CREATE TABLE system_auth.cidr_groups (
    cidr_group text PRIMARY KEY, cidrs frozen<set<frozen<tuple<inet, smallint>>>>);

CREATE TABLE system_auth.cidr_permissions (role text PRIMARY KEY, cidr_groups frozen<set<text>>);

CREATE TABLE system_auth.identity_to_role (identity text PRIMARY KEY, role text);

CREATE TABLE system_auth.network_permissions (role text PRIMARY KEY, dcs frozen<set<text>>);

CREATE TABLE system_schema.aggregates (
    keyspace_name text, aggregate_name text, argument_types frozen<list<text>>, final_func text, initcond text,
    return_type text, state_func text, state_type text,
    PRIMARY KEY (keyspace_name, aggregate_name, argument_types));

CREATE TABLE system_schema.column_masks (
    keyspace_name text, table_name text, column_name text, function_argument_nulls frozen<list<boolean>>,
    function_argument_types frozen<list<text>>, function_argument_values frozen<list<text>>, function_keyspace text,
    function_name text,
    PRIMARY KEY (keyspace_name, table_name, column_name));

CREATE TABLE system_schema.functions (
    keyspace_name text, function_name text, argument_types frozen<list<text>>, argument_names frozen<list<text>>,
    body text, called_on_null_input boolean, language text, return_type text,
    PRIMARY KEY (keyspace_name, function_name, argument_types));

CREATE TABLE system_schema.triggers (
    keyspace_name text, table_name text, trigger_name text, options frozen<map<text, text>>,
    PRIMARY KEY (keyspace_name, table_name, trigger_name));

CREATE TABLE system_schema.views (
    keyspace_name text, view_name text, additional_write_policy text, allow_auto_snapshot boolean,
    base_table_id uuid, base_table_name text, bloom_filter_fp_chance double, caching frozen<map<text, text>>,
    cdc boolean, comment text, compaction frozen<map<text, text>>, compression frozen<map<text, text>>,
    crc_check_chance double, dclocal_read_repair_chance double, default_time_to_live int,
    extensions frozen<map<text, blob>>, gc_grace_seconds int, id uuid, include_all_columns boolean,
    incremental_backups boolean, max_index_interval int, memtable text, memtable_flush_period_in_ms int,
    min_index_interval int, read_repair text, read_repair_chance double, speculative_retry text, where_clause text,
    PRIMARY KEY (keyspace_name, view_name));

CREATE TABLE system_traces.sessions (
    session_id uuid PRIMARY KEY, client inet, command text, coordinator inet, coordinator_port int, duration int,
    parameters map<text, text>, request text, started_at timestamp);

CREATE TABLE system_traces.events (
    session_id uuid, event_id timeuuid, activity text, source inet, source_elapsed int, source_port int, thread text,
    PRIMARY KEY (session_id, event_id));

CREATE TABLE system_virtual_schema.keyspaces (keyspace_name text PRIMARY KEY);

CREATE TABLE system_virtual_schema.tables (
    keyspace_name text, table_name text, comment text,
    PRIMARY KEY (keyspace_name, table_name));

CREATE TABLE system_virtual_schema.columns (
    keyspace_name text, table_name text, column_name text, clustering_order text, column_name_bytes blob, kind text,
    position int, type text,
    PRIMARY KEY (keyspace_name, table_name, column_name));

CREATE TABLE system_views.settings (name text PRIMARY KEY, value text);

-- These are lastn's own.

CREATE TABLE system_views.clients (
    address inet, port int, connected_at timestamp, driver_name text, driver_version text, protocol_version int,
    username text,
    PRIMARY KEY (address, port))
WITH comment = 'a row for each connection';

CREATE TABLE system_views.queries (
    id bigint PRIMARY KEY, address inet, port int, running_micros bigint, statement text, username text)
WITH comment = 'the statements that are running, but for the shortest';

CREATE TABLE system_views.catalog (
    keyspace_name text, table_name text, sstable bigint, window_start timestamp, min_clustering text,
    max_clustering text, min_writetime bigint, max_writetime bigint, expires_at timestamp, partitions bigint,
    rows bigint, tombstones bigint, bytes bigint, location text,
    PRIMARY KEY ((keyspace_name, table_name), sstable))
WITH comment = 'a row for each SSTable';

CREATE TABLE system_views.retention (
    keyspace_name text, table_name text, sstable bigint, window_start timestamp, min_clustering text,
    max_clustering text, min_writetime bigint, max_writetime bigint, rows bigint, bytes bigint, expired_bytes bigint,
    due_at timestamp, held_by text,
    PRIMARY KEY ((keyspace_name, table_name), sstable))
WITH comment = 'what has expired in each SSTable, when the rest will, and what holds it';

CREATE TABLE system_views.clock (
    wall_clock timestamp PRIMARY KEY, horizon timestamp, horizon_lag_seconds bigint, clock_behind_seconds bigint)
WITH comment = 'the server''s clock, and the horizon up to which expired data is removed';

CREATE TABLE system_views.shards (
    cluster text, shard int, first_token bigint, last_token bigint, owner text, state text, epoch bigint,
    unconfirmed_bytes bigint, unpublished_bytes bigint, publication_age_seconds bigint,
    PRIMARY KEY (cluster, shard))
WITH comment = 'the owner of each shard of a cluster, and what Kafka and the bucket lack of it';

CREATE TABLE system_views.streams (
    stream text PRIMARY KEY, topic text, keyspace_name text, table_name text, lag bigint,
    partition_lag frozen<map<int, bigint>>, events bigint, dead_letters bigint, error text)
WITH comment = 'a row for each stream that this server reads';

CREATE TABLE system_views.rollups (
    keyspace_name text, table_name text, source text, state text, lag_seconds bigint, frozen_before timestamp,
    frozen_changes bigint, error text,
    PRIMARY KEY (keyspace_name, table_name))
WITH comment = 'how far each rollup is behind the table that it summarizes';
