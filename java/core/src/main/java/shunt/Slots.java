package shunt;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;

/**
 * Numbers objects for the kernel. {@link #get} takes no lock and allocates nothing.
 *
 * <p>A number is a slot in its low half and the slot's generation in its high half, so a slot is
 * reused but a number is not. The first number is 1.
 */
final class Slots<T> {
  private record Slot<T>(long number, T value) {}

  private static final long GENERATION = 1L << 32;

  private final Deque<Long> free = new ArrayDeque<>();
  private volatile Slot<?>[] slots = new Slot<?>[64];
  private int used = 1;

  synchronized long add(T value) {
    long number = free.isEmpty() ? used++ : free.pop() + GENERATION;
    Slot<?>[] grown = used > slots.length ? Arrays.copyOf(slots, slots.length * 2) : slots;
    grown[(int) number] = new Slot<>(number, value);
    slots = grown; // the volatile write publishes the slot
    return number;
  }

  /** Null if the number is not in use. */
  @SuppressWarnings("unchecked") // only add() fills slots
  T get(long number) {
    Slot<?>[] all = slots;
    int index = (int) number;
    Slot<?> slot = index >= 0 && index < all.length ? all[index] : null;
    return slot != null && slot.number == number ? (T) slot.value : null;
  }

  synchronized T remove(long number) {
    T value = get(number);
    if (value != null) {
      slots[(int) number] = null;
      free.push(number);
    }
    return value;
  }
}
