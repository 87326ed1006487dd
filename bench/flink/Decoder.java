import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.time.LocalDate;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Turns each record that some funnel wants into its user's key and a packed event. */
final class Decoder implements KafkaRecordDeserializationSchema<Tuple2<String, Long>> {
  private static final long serialVersionUID = 1;
  private static final JsonFactory JSON = new JsonFactory();

  private boolean announced;

  @Override
  public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Tuple2<String, Long>> out)
      throws IOException {
    if (!announced) {
      // The benchmark starts its clock here, which leaves Flink's start-up out.
      System.out.println("reading since " + System.currentTimeMillis());
      announced = true;
    }
    String tenant = null, user = null, type = null;
    long time = 0;
    int passed = 0;
    try (JsonParser json = JSON.createParser(record.value())) {
      for (JsonToken token = json.nextToken(); token != null; token = json.nextToken()) {
        if (token != JsonToken.VALUE_STRING) {
          continue;
        }
        String field = json.currentName();
        switch (field) {
          case "tenant_id" -> tenant = json.getText();
          case "user_id" -> user = json.getText();
          case "event_type" -> type = json.getText();
          case "timestamp" -> time = parseTime(json.getTextCharacters(), json.getTextOffset());
          default -> {
            Map<String, Integer> byValue = Funnels.filtersPassed.get(field);
            passed |= byValue == null ? 0 : byValue.getOrDefault(json.getText(), 0);
          }
        }
      }
    }
    Integer number = Funnels.typeNumbers.get(tenant).get(type);
    if (number != null) {
      int kind = number << Funnels.FILTER_BITS | passed;
      out.collect(Tuple2.of(tenant + ":" + user, Packed.event(time, kind)));
    }
  }

  /** Reads exactly the form 2024-07-01T10:00:00.000Z, without allocating a string. */
  private static long parseTime(char[] text, int at) {
    var date = LocalDate.of(number(text, at, 4), number(text, at + 5, 2), number(text, at + 8, 2));
    long minutes = number(text, at + 11, 2) * 60 + number(text, at + 14, 2);
    long seconds = minutes * 60 + number(text, at + 17, 2);
    return date.toEpochDay() * Packed.DAY + seconds * 1000 + number(text, at + 20, 3);
  }

  private static int number(char[] text, int at, int digits) {
    int number = 0;
    for (int end = at + digits; at < end; at++) {
      number = number * 10 + text[at] - '0';
    }
    return number;
  }

  @Override
  public TypeInformation<Tuple2<String, Long>> getProducedType() {
    return Types.TUPLE(Types.STRING, Types.LONG);
  }
}
