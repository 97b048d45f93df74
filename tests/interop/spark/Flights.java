import java.util.List;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/** Spark writes, counts and joins the flights. Each answer must equal its answer from the file. */
class Flights {
  private static final String COLUMNS =
      "origin, time_hour, carrier, flight, dest, tailnum, dep_delay, distance";
  private static SparkSession spark;

  public static void main(String[] arguments) throws Exception {
    spark =
        SparkSession.builder()
            .master("local[2]")
            .config("spark.ui.enabled", false)
            .config("spark.log.level", "WARN")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.sql.shuffle.partitions", 2)
            .config("spark.sql.warehouse.dir", System.getenv("INTEROP_STATE") + "/warehouse")
            .config("spark.sql.extensions", "com.datastax.spark.connector.CassandraSparkExtensions")
            .config(
                "spark.sql.catalog.db", "com.datastax.spark.connector.datasource.CassandraCatalog")
            .config("spark.cassandra.connection.host", "127.0.0.1")
            .config("spark.cassandra.connection.port", System.getenv("INTEROP_PORT"))
            .config("spark.cassandra.input.split.sizeInMB", 1)
            .getOrCreate();
    try {
      write(arguments[0]);
      read();
      join();
    } finally {
      spark.stop();
    }
    // The connector's threads would keep the process alive.
    System.exit(0);
  }

  private static void write(String path) throws Exception {
    spark
        .read()
        .option("header", true)
        .option("nullValue", "NA")
        .option("inferSchema", true)
        .csv(path)
        .selectExpr(COLUMNS.split(", "))
        .cache()
        .createTempView("file");
    spark.sql(
        "CREATE TABLE db.spark.flights (origin string, dest string, time_hour timestamp,"
            + " carrier string, flight int, tailnum string, dep_delay int, distance int)"
            + " USING cassandra PARTITIONED BY (origin, dest)"
            + " TBLPROPERTIES (clustering_key = 'time_hour.desc, carrier.asc, flight.asc')");
    spark.table("file").writeTo("db.spark.flights").append();
  }

  private static void read() {
    compare("SELECT count(*) FROM %s");
    compare("SELECT carrier, count(tailnum), sum(distance), max(dep_delay) FROM %s GROUP BY 1");
    Dataset<Row> stored = spark.table("db.spark.flights").selectExpr(COLUMNS.split(", "));
    check(stored.exceptAll(spark.table("file")).isEmpty(), "the rows are those of the file");
    int splits = stored.rdd().getNumPartitions();
    check(splits > spark.sparkContext().defaultParallelism() * 2 + 1, "split by size: " + splits);

    String filtered =
        "SELECT flight, dep_delay FROM %s"
            + " WHERE origin = 'JFK' AND dest = 'BOS' AND time_hour >= timestamp'2013-12-30'";
    String plan = compare(filtered);
    check(plan.matches("(?s).*Cassandra Filters: [^\n]*time_hour.*"), "filters are pushed down");
  }

  private static void join() throws Exception {
    spark.sql(
        "CREATE TABLE db.spark.routes USING cassandra PARTITIONED BY (origin, dest) AS SELECT"
            + " origin, dest, avg(dep_delay) AS usual_delay FROM db.spark.flights GROUP BY 1, 2");
    compare(
        "SELECT carrier, count(*) FROM %s JOIN db.spark.routes USING (origin, dest)"
            + " WHERE dep_delay > usual_delay + 60 GROUP BY 1");

    spark.conf().set("directJoinSetting", "on");
    String plan =
        compare(
            "SELECT f.dest, count(*) FROM VALUES ('JFK', 'ACK'), ('EWR', 'ANC') r(origin, dest)"
                + " JOIN %s f ON f.origin = r.origin AND f.dest = r.dest GROUP BY 1");
    check(plan.contains("Direct Join"), "a join on the partition key reads only those partitions");
  }

  /** Asks the table and the file, and gives the plan that read the table. */
  private static String compare(String query) {
    Dataset<Row> stored = spark.sql(query.formatted("db.spark.flights"));
    List<String> expected = sorted(spark.sql(query.formatted("file")));
    check(!expected.isEmpty() && sorted(stored).equals(expected), query.formatted("flights"));
    return stored.queryExecution().executedPlan().toString();
  }

  private static List<String> sorted(Dataset<Row> rows) {
    return rows.collectAsList().stream().map(Row::toString).sorted().toList();
  }

  private static void check(boolean holds, String claim) {
    System.out.println((holds ? "ok: " : "FAILED: ") + claim);
    if (!holds) {
      System.exit(1);
    }
  }
}
