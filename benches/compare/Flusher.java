import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import javax.management.ObjectName;
import javax.management.remote.JMXConnectorFactory;
import javax.management.remote.JMXServiceURL;

/**
 * Flushes the table of the keyspace bench that each line of its input names, and prints a line when
 * that is done. It stays running, because starting nodetool for each flush would take a core from
 * the server that is being timed.
 */
final class Flusher {
  private Flusher() {}

  /** The one argument is Cassandra's JMX port. */
  public static void main(String[] arguments) throws Exception {
    var address = "service:jmx:rmi:///jndi/rmi://127.0.0.1:" + arguments[0] + "/jmxrmi";
    var storage = new ObjectName("org.apache.cassandra.db:type=StorageService");
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    String[] signature = {String.class.getName(), String[].class.getName()};
    try (var connector = JMXConnectorFactory.connect(new JMXServiceURL(address))) {
      var server = connector.getMBeanServerConnection();
      System.out.println("ready");
      for (String table = input.readLine(); table != null; table = input.readLine()) {
        Object[] parameters = {"bench", new String[] {table}};
        server.invoke(storage, "forceKeyspaceFlush", parameters, signature);
        System.out.println("flushed");
      }
    }
  }
}
