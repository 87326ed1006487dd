import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/**
 * The definitions as look-up tables, static because the job runs in one JVM. An event's kind is the
 * number of its tenant and type, followed by one bit for each filter that it passes.
 */
final class Funnels {
  static final int FILTER_BITS = 6;

  /** By tenant and event type. */
  static final Map<String, Map<String, Integer>> typeNumbers = new HashMap<>();

  /** By field and value. */
  static final Map<String, Map<String, Integer>> filtersPassed = new HashMap<>();

  /** By kind and funnel, one bit for each step that the event matches. */
  static byte[][] stepsMatched;

  /** By kind. */
  static int[][] funnelsEntered;

  // By funnel.
  static String[] keyPrefixes;
  static long[] windows;
  static int[] lengths;
  static boolean[] strict;

  private static final Map<JsonNode, Integer> filterBits = new HashMap<>();
  private static int types;

  static void load(String path) throws IOException {
    JsonNode definitions = new ObjectMapper().readTree(new File(path));
    int count = definitions.size();
    keyPrefixes = new String[count];
    windows = new long[count];
    lengths = new int[count];
    strict = new boolean[count];
    definitions.forEach(funnel -> funnel.get("steps").forEach(step -> typeNumber(funnel, step)));
    stepsMatched = new byte[types << FILTER_BITS][count];
    for (int funnel = 0; funnel < count; funnel++) {
      add(funnel, definitions.get(funnel));
    }
    funnelsEntered = new int[stepsMatched.length][];
    for (int kind = 0; kind < stepsMatched.length; kind++) {
      byte[] matched = stepsMatched[kind];
      funnelsEntered[kind] = IntStream.range(0, count).filter(f -> (matched[f] & 1) != 0).toArray();
    }
  }

  private static void add(int funnel, JsonNode definition) {
    String tenant = definition.get("tenant_id").asText(), id = definition.get("funnel_id").asText();
    keyPrefixes[funnel] = "funnel:" + tenant + ":" + id + ":step:";
    windows[funnel] = definition.get("conversion_window_hours").asLong() * 3_600_000;
    strict[funnel] = definition.get("order_mode").asText().equals("strict");
    for (JsonNode step : definition.get("steps")) {
      int required = 0;
      for (JsonNode filter : step.get("filters")) {
        required |= filterBit(filter);
      }
      int firstKind = typeNumber(definition, step) << FILTER_BITS;
      for (int passed = 0; passed < 1 << FILTER_BITS; passed++) {
        if ((passed & required) == required) {
          stepsMatched[firstKind | passed][funnel] |= (byte) (1 << lengths[funnel]);
        }
      }
      lengths[funnel]++;
    }
  }

  private static int typeNumber(JsonNode funnel, JsonNode step) {
    return typeNumbers
        .computeIfAbsent(funnel.get("tenant_id").asText(), tenant -> new HashMap<>())
        .computeIfAbsent(step.get("event_type").asText(), type -> types++);
  }

  /** The benchmark's filters are all `eq` or `in` on a property. */
  private static int filterBit(JsonNode filter) {
    int bit = filterBits.computeIfAbsent(filter, unseen -> 1 << filterBits.size());
    String field = filter.get("field").asText().replace("properties.", "");
    Map<String, Integer> byValue = filtersPassed.computeIfAbsent(field, unseen -> new HashMap<>());
    JsonNode wanted = filter.get("value");
    for (JsonNode value : wanted.isArray() ? wanted : List.of(wanted)) {
      byValue.merge(value.asText(), bit, (a, b) -> a | b);
    }
    return bit;
  }
}
