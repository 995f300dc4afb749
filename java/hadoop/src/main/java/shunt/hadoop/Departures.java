package shunt.hadoop;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Tells a listing what has left a table while the store was answering. */
final class Departures<T> {
  final class Watch implements AutoCloseable {
    final Set<T> departed = ConcurrentHashMap.newKeySet();

    @Override
    public void close() {
      watches.remove(this);
    }
  }

  private final Set<Watch> watches = ConcurrentHashMap.newKeySet();

  /** Look in the table first and in the watch second, or a member may be missed by both. */
  Watch watch() {
    Watch watch = new Watch();
    watches.add(watch);
    return watch;
  }

  /** Called before the member leaves the table. */
  void announce(T member) {
    watches.forEach(watch -> watch.departed.add(member));
  }
}
