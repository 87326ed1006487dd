import java.io.IOException;
import java.util.Arrays;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** Holds a user's events until the watermark has passed them, then matches them in time order. */
final class Matcher extends KeyedProcessFunction<String, Tuple2<String, Long>, Void> {
  private static final long serialVersionUID = 1;
  private static final long[] EMPTY = {};

  /** Timers are rounded up to this, so that a burst of events shares one. */
  private static final long TIMER_GRAIN = 600_000;

  private final int redisPort;
  private transient ValueState<long[]> waiting;
  private transient ValueState<long[]> attempts;
  private transient Counts counts;

  /** The current user's open attempts are the first {@code openCount} of these. */
  private transient long[] open;

  private transient int openCount;

  Matcher(int redisPort) {
    this.redisPort = redisPort;
  }

  @Override
  public void open(OpenContext context) {
    var longs = PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO;
    waiting = getRuntimeContext().getState(new ValueStateDescriptor<>("waiting", longs));
    attempts = getRuntimeContext().getState(new ValueStateDescriptor<>("attempts", longs));
    counts = new Counts(redisPort);
    open = new long[1 << 22];
  }

  @Override
  public void processElement(Tuple2<String, Long> keyed, Context context, Collector<Void> out)
      throws IOException {
    long[] before = read(waiting);
    long[] after = Arrays.copyOf(before, before.length + 1);
    after[before.length] = keyed.f1;
    waiting.update(after);
    long timer = timerFor(keyed.f1);
    if (before.length == 0 || timerFor(before[before.length - 1]) != timer) {
      context.timerService().registerEventTimeTimer(timer);
    }
  }

  @Override
  public void onTimer(long now, OnTimerContext context, Collector<Void> out) throws IOException {
    long[] events = read(waiting), stored = read(attempts);
    System.arraycopy(stored, 0, open, 0, stored.length);
    openCount = stored.length;

    Arrays.sort(events);
    int matched = 0;
    while (matched < events.length && Packed.eventTime(events[matched]) < now) {
      match(events[matched++]);
    }
    long lastDeadline = dropExpired(now);

    if (matched > 0) {
      write(waiting, events, matched, events.length);
    }
    if (matched > 0 || openCount < stored.length) {
      write(attempts, open, 0, openCount);
    }
    if (matched > 0 && openCount > 0) {
      context.timerService().registerEventTimeTimer(roundUp(lastDeadline, Packed.DAY));
    }
    counts.sendIfDue();
  }

  @Override
  public void close() {
    counts.send();
  }

  private void match(long event) {
    long time = Packed.eventTime(event);
    byte[] stepsMatched = Funnels.stepsMatched[Packed.kind(event)];
    for (int at = openCount - 1; at >= 0; at--) {
      int funnel = Packed.funnel(open[at]), step = Packed.nextStep(open[at]);
      int stepsAhead = stepsMatched[funnel] >> step;
      if (stepsAhead == 0) {
        continue;
      }
      boolean ended;
      if (time > deadline(open[at])) {
        ended = true;
      } else if ((stepsAhead & 1) != 0) {
        counts.add(Packed.entryTime(open[at]++), funnel, step);
        ended = step + 1 == Funnels.lengths[funnel];
      } else {
        ended = Funnels.strict[funnel];
      }
      if (ended) {
        open[at] = open[--openCount];
      }
    }
    for (int funnel : Funnels.funnelsEntered[Packed.kind(event)]) {
      open[openCount++] = Packed.attempt(time, funnel);
      counts.add(time, funnel, 0);
    }
  }

  /** Returns the last deadline of the attempts that remain. */
  private long dropExpired(long now) {
    long lastDeadline = 0;
    int kept = 0;
    for (int at = 0; at < openCount; at++) {
      long deadline = deadline(open[at]);
      if (deadline >= now) {
        open[kept++] = open[at];
        lastDeadline = Math.max(lastDeadline, deadline);
      }
    }
    openCount = kept;
    return lastDeadline;
  }

  private static long deadline(long attempt) {
    return Packed.entryTime(attempt) + Funnels.windows[Packed.funnel(attempt)];
  }

  private static long timerFor(long event) {
    return roundUp(Packed.eventTime(event), TIMER_GRAIN);
  }

  private static long roundUp(long time, long grain) {
    return (time / grain + 1) * grain;
  }

  private static long[] read(ValueState<long[]> state) throws IOException {
    long[] values = state.value();
    return values == null ? EMPTY : values;
  }

  private static void write(ValueState<long[]> state, long[] values, int from, int to)
      throws IOException {
    state.update(from == to ? null : Arrays.copyOfRange(values, from, to));
  }
}
