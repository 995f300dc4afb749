package shunt;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;

/**
 * A thread's end of the calls from the native library; {@code frame.rs} is the other end.
 *
 * <p>Arguments and results travel in a frame of native memory, which each thread keeps for life. So
 * a call passes only primitives through JNI, and creates no object that the operation does not
 * need.
 */
final class Call {
  private static final int FRAME_SIZE = 72 * 1024;
  private static final int CALLER_SIZE = 3 * Integer.BYTES;
  private static final ThreadLocal<Call> CURRENT = ThreadLocal.withInitial(() -> new Call(null));

  /** A view of native memory, which is made anew only when it moves or grows. */
  private static final class View {
    private final boolean readOnly;
    private long address;
    private ByteBuffer bytes;

    View(boolean readOnly) {
      this.readOnly = readOnly;
    }

    ByteBuffer of(long at, int length) {
      if (bytes == null || address != at || bytes.capacity() < length) {
        ByteBuffer view = Native.view(at, length);
        bytes = readOnly ? view.asReadOnlyBuffer() : view;
        address = at;
      }
      return bytes;
    }
  }

  private final Call outer;
  private final View frames = new View(false);
  private final View reads = new View(false);
  private final View writes = new View(true);
  private final Buffer buffer = new Buffer();
  private ByteBuffer frame;
  private Bridge bridge;

  /** What the call is about, for the log. */
  String subject;

  private Call(Call outer) {
    this.outer = outer;
  }

  static Call begin(Bridge bridge, long frameAddress) {
    Call call = CURRENT.get();
    if (call.bridge != null) {
      // A file system that mounts or unmounts another one.
      call = new Call(call);
      CURRENT.set(call);
    }
    call.frame =
        call.frames
            .of(frameAddress, FRAME_SIZE)
            .order(ByteOrder.nativeOrder())
            .position(CALLER_SIZE);
    call.bridge = bridge;
    call.subject = null;
    return call;
  }

  void end() {
    bridge = null;
    if (outer != null) {
      CURRENT.set(outer);
    }
  }

  static Call current() {
    Call call = CURRENT.get();
    if (call.bridge == null) {
      throw new IllegalStateException("this thread is not serving a file system call");
    }
    return call;
  }

  /** Null if this thread is not in a call. */
  static Bridge serving() {
    return CURRENT.get().bridge;
  }

  /** Sets the subject, and returns it. */
  String about(String path) {
    subject = path;
    return path;
  }

  Caller caller() {
    return new Caller(frame.getInt(0), frame.getInt(Integer.BYTES), pid());
  }

  int pid() {
    return frame.getInt(2 * Integer.BYTES);
  }

  long getLong() {
    return frame.getLong();
  }

  int getInt() {
    return (int) getLong();
  }

  boolean getBoolean() {
    return getLong() != 0;
  }

  byte[] getBytes() {
    byte[] bytes = new byte[getInt()];
    frame.get(bytes);
    return bytes;
  }

  String getName() {
    return Names.decode(getBytes());
  }

  Instant getTime() {
    long seconds = getLong();
    long nanos = getLong();
    long earliest = Instant.MIN.getEpochSecond();
    return Instant.ofEpochSecond(
        Math.max(earliest, Math.min(seconds, Instant.MAX.getEpochSecond())), nanos);
  }

  /** The memory of a read or write, which the operation must {@link Buffer#revoke}. */
  Buffer lendBuffer(boolean forWrite) {
    long address = getLong();
    int length = getInt();
    buffer.lend((forWrite ? writes : reads).of(address, length), length);
    return buffer;
  }

  /** Starts the results, over the arguments. */
  Call reply() {
    frame.position(CALLER_SIZE);
    return this;
  }

  void put(long value) {
    frame.putLong(value);
  }

  void put(boolean value) {
    put(value ? 1 : 0);
  }

  void put(byte[] bytes) throws ErrnoException {
    if (bytes.length > frame.remaining() - Long.BYTES) {
      throw Errno.E2BIG.exception();
    }
    put(bytes.length);
    frame.put(bytes);
  }

  void put(Node node, Attributes attributes) {
    put(node.number);
    put(attributes.type().bits() | attributes.permissions());
    put(attributes.links());
    put(attributes.uid());
    put(attributes.gid());
    put(attributes.size());
    put(attributes.allocated());
    put(attributes.device());
    put(attributes.accessed());
    put(attributes.modified());
    put(attributes.changed());
    put(attributes.age().toNanos());
  }

  private void put(Instant time) {
    put(time.getEpochSecond());
    put(time.getNano());
  }
}
