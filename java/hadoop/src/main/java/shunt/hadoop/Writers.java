package shunt.hadoop;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.Set;
import shunt.Caller;

/**
 * The threads that have opened a file for writing, and those that have changed it since it was
 * stored.
 *
 * <p>A child that has inherited the descriptor closes it too. Storing the file then would show it
 * half written, and its writer's own close is still to come.
 */
final class Writers {
  private final Set<Integer> threads = new HashSet<>();
  private final Set<Integer> openers = new HashSet<>();

  void callerOpens() {
    openers.add(caller());
  }

  void callerCloses() {
    openers.remove(caller());
  }

  boolean callerHasOpened() {
    return caller() != 0 && openers.contains(caller());
  }

  void addCaller() {
    threads.add(caller());
  }

  void clear() {
    threads.clear();
  }

  /** Whether the caller has written nothing, and someone who has is still there. */
  boolean willCloseLater() {
    int closer = caller();
    return closer != 0
        && !threads.contains(0)
        && threads.stream()
            .noneMatch(thread -> thread == closer || exists(closer + "/task/" + thread))
        && threads.stream().anyMatch(thread -> exists(thread.toString()));
  }

  /** The calling thread; 0 if it is not known. */
  static int caller() {
    return Caller.isPresent() ? Caller.currentPid() : 0;
  }

  private static boolean exists(String process) {
    return Files.exists(Path.of("/proc", process));
  }
}
