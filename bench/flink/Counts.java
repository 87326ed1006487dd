import java.time.LocalDate;
import java.time.format.DateTimeFormatter;
import java.util.HashMap;
import java.util.Map;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** Increments, summed in memory and sent to Redis once a second. */
final class Counts {
  private final Jedis redis;
  private final Map<Long, long[]> byDay = new HashMap<>();
  private long currentDay;
  private long[] current;
  private long sentAt;

  Counts(int redisPort) {
    redis = new Jedis("127.0.0.1", redisPort);
  }

  void add(long entryTime, int funnel, int step) {
    long day = entryTime / Packed.DAY;
    if (day != currentDay) {
      current = byDay.computeIfAbsent(day, d -> new long[Funnels.lengths.length * Packed.MAX_STEPS]);
      currentDay = day;
    }
    current[funnel * Packed.MAX_STEPS + step]++;
  }

  void sendIfDue() {
    if (System.currentTimeMillis() - sentAt > 1000) {
      send();
    }
  }

  void send() {
    try (Pipeline pipeline = redis.pipelined()) {
      for (var day : byDay.entrySet()) {
        String date = LocalDate.ofEpochDay(day.getKey()).format(DateTimeFormatter.BASIC_ISO_DATE);
        long[] cells = day.getValue();
        for (int cell = 0; cell < cells.length; cell++) {
          if (cells[cell] > 0) {
            String step = Funnels.keyPrefixes[cell / Packed.MAX_STEPS] + cell % Packed.MAX_STEPS;
            pipeline.incrBy(step + ":date:" + date, cells[cell]);
          }
        }
      }
    }
    byDay.clear();
    currentDay = 0;
    sentAt = System.currentTimeMillis();
  }
}
