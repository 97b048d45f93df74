import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.datastax.oss.driver.api.core.AllNodesFailedException;
import com.datastax.oss.driver.api.core.ConsistencyLevel;
import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.DriverException;
import com.datastax.oss.driver.api.core.cql.BatchStatement;
import com.datastax.oss.driver.api.core.cql.BatchType;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.datastax.oss.driver.api.core.cql.ResultSet;
import com.datastax.oss.driver.api.core.cql.SimpleStatement;
import com.datastax.oss.driver.api.core.data.CqlDuration;
import com.datastax.oss.driver.api.core.data.CqlVector;
import com.datastax.oss.driver.api.core.metadata.schema.ClusteringOrder;
import com.datastax.oss.driver.api.core.metadata.schema.KeyspaceMetadata;
import com.datastax.oss.driver.api.core.metadata.schema.TableMetadata;
import com.datastax.oss.driver.api.core.servererrors.UnavailableException;
import com.datastax.oss.driver.api.core.type.DataTypes;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;

/** The Java driver, on its default settings. The tests that restart the server run last. */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class DriverTest {
  private static final String INSERT = "INSERT INTO events (sensor, seq, value) VALUES (?, ?, ?)";
  private static final String PINNED_PROTOCOL = System.getenv("INTEROP_PINNED_PROTOCOL");
  private static CqlSession session;

  @BeforeAll
  static void connect() {
    int port = Integer.parseInt(System.getenv("INTEROP_PORT"));
    if (PINNED_PROTOCOL != null) {
      System.setProperty("datastax-java-driver.advanced.protocol.version", "V" + PINNED_PROTOCOL);
    }
    session =
        CqlSession.builder()
            .addContactPoint(new InetSocketAddress("127.0.0.1", port))
            .withLocalDatacenter("datacenter1")
            .withKeyspace("java")
            .build();
  }

  @AfterAll
  static void disconnect() {
    session.close();
  }

  private static KeyspaceMetadata keyspace() {
    return session.getMetadata().getKeyspace("java").orElseThrow();
  }

  private static List<Integer> ints(ResultSet rows) {
    return rows.map(row -> row.getInt(0)).all();
  }

  private static <T> T eventually(Supplier<T> attempt) throws InterruptedException {
    for (int failures = 0; failures < 1200; failures++) {
      try {
        return attempt.get();
      } catch (DriverException | IllegalStateException notYet) {
        Thread.sleep(100);
      }
    }
    return attempt.get();
  }

  /** The driver delays its answer until it has read the schema, slowly after a restart. */
  private static ResultSet changeSchema(String statement) {
    return session.execute(
        SimpleStatement.newInstance(statement).setTimeout(Duration.ofMinutes(1)));
  }

  private static void restartServer() throws Exception {
    Process restart = new ProcessBuilder(System.getenv("INTEROP_CONTROL"), "restart").start();
    assertEquals(0, restart.waitFor());
  }

  /**
   * The driver's pool may reconnect before its control connection does. A schema change in between
   * leaves it unable to read the schema ever again. This check needs the control connection.
   */
  private static void awaitControlConnection() throws InterruptedException {
    eventually(
        () -> {
          if (!session.checkSchemaAgreement()) {
            throw new IllegalStateException("the control connection is down");
          }
          return true;
        });
  }

  @Test
  void protocolVersion() {
    int expected = PINNED_PROTOCOL == null ? 5 : Integer.parseInt(PINNED_PROTOCOL);
    assertEquals(expected, session.getContext().getProtocolVersion().getCode());
  }

  @Test
  void vectorAndValueOfManySegments() {
    changeSchema("CREATE TABLE large (id int PRIMARY KEY, v vector<float, 2>, value text)");
    assertEquals(
        DataTypes.vectorOf(DataTypes.FLOAT, 2),
        keyspace().getTable("large").orElseThrow().getColumn("v").orElseThrow().getType());
    List<Object> values = List.of(CqlVector.newInstance(1f, 2.5f), "lastn".repeat(140_000));
    String insert = "INSERT INTO large (id, v, value) VALUES (1, ?, ?)";
    session.execute(session.prepare(insert).bind(values.toArray()));
    ResultSet rows = session.execute("SELECT v, value FROM large");
    assertEquals(values, rows.map(row -> List.of(row.getObject(0), row.getObject(1))).one());
  }

  @Test
  void schemaMetadata() {
    TableMetadata events = keyspace().getTable("events").orElseThrow();
    assertEquals("sensor", events.getPartitionKey().get(0).getName().asInternal());
    assertEquals(
        List.of(ClusteringOrder.DESC), List.copyOf(events.getClusteringColumns().values()));
    assertTrue(events.getColumn("unit").orElseThrow().isStatic());
    assertTrue(events.getIndex("events_by_value").isPresent());
    assertTrue(events.describe(false).contains("TimeWindowCompactionStrategy"));
    assertEquals(
        List.of(DataTypes.TEXT, DataTypes.INT),
        keyspace().getUserDefinedType("address").orElseThrow().getFieldTypes());
    ByteBuffer key = ByteBuffer.wrap(new byte[] {1});
    assertEquals(
        1, session.getMetadata().getTokenMap().orElseThrow().getReplicas("java", key).size());

    assertTrue(
        changeSchema("ALTER TABLE events ADD note text").getExecutionInfo().isSchemaInAgreement());
    assertTrue(keyspace().getTable("events").orElseThrow().getColumn("note").isPresent());
  }

  @Test
  void everyType() throws Exception {
    Map<String, Object> values =
        Map.ofEntries(
            Map.entry("ascii_", "plain"),
            Map.entry("bigint_", -9_000_000_000L),
            Map.entry("blob_", ByteBuffer.wrap(new byte[] {0, -1})),
            Map.entry("boolean_", true),
            Map.entry("date_", LocalDate.of(2024, 2, 29)),
            Map.entry("decimal_", new BigDecimal("12.50")),
            Map.entry("double_", 0.1),
            Map.entry("duration_", CqlDuration.newInstance(1, 2, 3)),
            Map.entry("float_", 1.5f),
            Map.entry("inet_", InetAddress.getByName("192.0.2.1")),
            Map.entry("int_", -7),
            Map.entry("smallint_", (short) 300),
            Map.entry("text_", "héllo"),
            Map.entry("time_", LocalTime.parse("13:14:15.5")),
            Map.entry("timestamp_", Instant.parse("2024-02-29T13:14:15.500Z")),
            Map.entry("timeuuid_", UUID.fromString("7e3a1000-c01f-11ee-8000-000000000001")),
            Map.entry("tinyint_", (byte) -8),
            Map.entry("uuid_", UUID.fromString("123e4567-e89b-42d3-a456-426614174000")),
            Map.entry("varint_", BigInteger.TWO.pow(64)),
            Map.entry("list_", List.of(3, 1, 3)),
            Map.entry("set_", Set.of("a", "b")),
            Map.entry("map_", Map.of("k", List.of(1, 2))),
            Map.entry(
                "tuple_", DataTypes.tupleOf(DataTypes.INT, DataTypes.TEXT).newValue(1, "one")),
            Map.entry(
                "udt_",
                keyspace().getUserDefinedType("address").orElseThrow().newValue("High", 7)));
    values.forEach(
        (column, value) -> {
          String update = "UPDATE every_type SET " + column + " = ? WHERE id = 2";
          session.execute(session.prepare(update).bind(value));
          ResultSet rows = session.execute("SELECT * FROM every_type WHERE id IN (1, 2)");
          assertEquals(List.of(value, value), rows.map(row -> row.getObject(column)).all());
        });
  }

  @Test
  void paging() {
    PreparedStatement insert = session.prepare(INSERT);
    List<Integer> sequence = new ArrayList<>();
    for (int seq = 249; seq >= 0; seq--) {
      session.execute(insert.bind(1, seq, 0));
      sequence.add(seq);
    }
    PreparedStatement select = session.prepare("SELECT seq FROM events WHERE sensor = ?");
    ResultSet rows = session.execute(select.bind(1).setPageSize(100));
    assertEquals(100, rows.getAvailableWithoutFetching());
    assertEquals(sequence, ints(rows));
  }

  @Test
  void batches() {
    session.execute(
        BatchStatement.newInstance(
            BatchType.LOGGED,
            session.prepare(INSERT).bind(2, 1, 10),
            SimpleStatement.newInstance(INSERT, 2, 2, 20)));
    String named = "SELECT value FROM events WHERE sensor = :sensor";
    assertEquals(List.of(20, 10), ints(session.execute(named, Map.of("sensor", 2))));

    PreparedStatement conditional =
        session.prepare("UPDATE events SET value = 0 WHERE sensor = 2 AND seq = 1 IF value = ?");
    ResultSet refused =
        session.execute(BatchStatement.newInstance(BatchType.LOGGED, conditional.bind(99)));
    assertFalse(refused.wasApplied());
    assertEquals(10, refused.one().getInt("value"));
    assertEquals(10, session.execute(conditional.bind(99)).one().getInt("value"));

    PreparedStatement raise = session.prepare("UPDATE totals SET n = n + ? WHERE id = 1");
    session.execute(BatchStatement.newInstance(BatchType.COUNTER, raise.bind(2L), raise.bind(3L)));
    assertEquals(5, session.execute("SELECT n FROM totals").one().getLong(0));
  }

  @Test
  void tracing() throws InterruptedException {
    SimpleStatement query = SimpleStatement.newInstance("SELECT * FROM events WHERE sensor = 1");
    ResultSet rows = session.execute(query.setTracing(true));
    // The driver waits 15 ms for a trace, and Cassandra can take longer to write it.
    assertTrue(
        eventually(rows.getExecutionInfo()::getQueryTrace).getEvents().stream()
            .anyMatch(event -> event.getActivity().startsWith("Read ")));
  }

  @Test
  @Order(Order.DEFAULT + 2)
  void restart() throws Exception {
    PreparedStatement select = session.prepare("SELECT value FROM events WHERE sensor = ?");
    session.execute(INSERT, 3, 1, 30);
    restartServer();
    assertEquals(List.of(30), eventually(() -> ints(session.execute(select.bind(3)))));
  }

  @Test
  @Order(Order.DEFAULT + 1)
  void preparedSelectFollowsItsTable() throws Exception {
    awaitControlConnection();
    changeSchema("CREATE TYPE point (x int)");
    changeSchema("CREATE TABLE altered (id int PRIMARY KEY, p frozen<point>, v int)");
    session.execute("INSERT INTO altered (id, p, v) VALUES (1, {x: 2}, 3)");
    PreparedStatement select = session.prepare("SELECT * FROM altered WHERE id = ?");
    Supplier<String> row = () -> session.execute(select.bind(1)).one().getFormattedContents();
    assertEquals("[id:1, p:{x:2}, v:3]", row.get());

    changeSchema("ALTER TABLE altered ADD a int");
    changeSchema("ALTER TYPE point ADD y int");
    session.execute("UPDATE altered SET a = 9, p = {x: 2, y: 4} WHERE id = 1");
    assertEquals("[id:1, a:9, p:{x:2,y:4}, v:3]", row.get());
    restartServer();
    assertEquals("[id:1, a:9, p:{x:2,y:4}, v:3]", eventually(row));

    awaitControlConnection();
    changeSchema("DROP TABLE altered");
    changeSchema("CREATE TABLE altered (id int PRIMARY KEY, p text, v float)");
    session.execute("INSERT INTO altered (id, p, v) VALUES (1, 'two', 1.5)");
    restartServer();
    assertEquals("[id:1, p:'two', v:1.5]", eventually(row));
  }

  @Test
  void tooFewCopies() {
    String insert = "INSERT INTO events (sensor, seq, value) VALUES (4, 1, 1)";
    SimpleStatement write =
        SimpleStatement.newInstance(insert).setConsistencyLevel(ConsistencyLevel.TWO);
    // The driver would try the next node, and has none.
    AllNodesFailedException failure =
        assertThrows(AllNodesFailedException.class, () -> session.execute(write));
    UnavailableException cause =
        (UnavailableException) failure.getAllErrors().values().iterator().next().get(0);
    assertEquals(List.of(2, 1), List.of(cause.getRequired(), cause.getAlive()));
  }
}
