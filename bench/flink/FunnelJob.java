import java.time.Duration;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Funnel counts from Kafka to Redis as a Flink job, written to be as fast as Flink can be on the
 * benchmark's traffic. It reads the topic to its end and exits.
 *
 * <p>It has less to do than funneld: it counts entries only, with no users, segments or times, and
 * a restart would count some twice.
 *
 * <p>Arguments: BROKERS TOPIC REDIS_PORT FUNNELS_FILE hashmap|rocksdb WORK_DIR
 */
public final class FunnelJob {
  /** The traffic is at most 30 s out of order. */
  private static final Duration DISORDER = Duration.ofSeconds(31);

  public static void main(String[] args) throws Exception {
    String brokers = args[0], topic = args[1], backend = args[4], workDir = args[5];
    int redisPort = Integer.parseInt(args[2]);
    Funnels.load(args[3]);

    Map<String, String> settings =
        Map.of(
            "state.backend.type", backend,
            "state.backend.rocksdb.localdir", workDir,
            "state.backend.rocksdb.use-bloom-filter", "true",
            "state.backend.rocksdb.timer-service.factory", "heap",
            "taskmanager.memory.managed.size", "1g",
            "execution.checkpointing.interval", "10s",
            "execution.checkpointing.incremental", "true",
            "execution.checkpointing.dir", "file://" + workDir,
            "pipeline.object-reuse", "true",
            "restart-strategy.type", "none");
    var flink =
        StreamExecutionEnvironment.createLocalEnvironment(
            Runtime.getRuntime().availableProcessors(), Configuration.fromMap(settings));

    var source =
        KafkaSource.<Tuple2<String, Long>>builder()
            .setBootstrapServers(brokers)
            .setTopics(topic)
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setProperty("max.poll.records", "5000")
            .setProperty("receive.buffer.bytes", "-1")
            .setDeserializer(new Decoder())
            .build();
    var watermarks =
        WatermarkStrategy.<Tuple2<String, Long>>forBoundedOutOfOrderness(DISORDER)
            .withTimestampAssigner((keyed, recordTime) -> Packed.eventTime(keyed.f1));

    flink
        .fromSource(source, watermarks, "events")
        .keyBy(keyed -> keyed.f0, Types.STRING)
        .process(new Matcher(redisPort), Types.VOID);
    flink.execute("funnels");
  }
}
