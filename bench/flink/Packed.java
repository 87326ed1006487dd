/** Events and attempts as longs, so that keyed state is two primitive arrays. */
final class Packed {
  static final long DAY = 86_400_000;
  static final int MAX_STEPS = 8;

  /** An event is its time above its kind (see {@link Funnels}), so events sort by time. */
  static long event(long time, int kind) {
    return time << 20 | kind;
  }

  static long eventTime(long event) {
    return event >>> 20;
  }

  static int kind(long event) {
    return (int) event & 0xfffff;
  }

  /** An attempt is its entry time, its funnel and its next step; adding 1 advances it. */
  static long attempt(long entryTime, int funnel) {
    return entryTime << 16 | funnel << 3 | 1;
  }

  static long entryTime(long attempt) {
    return attempt >>> 16;
  }

  static int funnel(long attempt) {
    return (int) attempt >>> 3 & 0x1fff;
  }

  static int nextStep(long attempt) {
    return (int) attempt & MAX_STEPS - 1;
  }
}
