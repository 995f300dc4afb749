package shunt;

/** Tells whether a class has its own version of one of {@link Handle}'s methods. */
final class Overrides extends ClassValue<Boolean> {
  static final Overrides FLUSH = new Overrides("flush");

  private final String method;

  private Overrides(String method) {
    this.method = method;
  }

  @Override
  protected Boolean computeValue(Class<?> type) {
    try {
      return type.getMethod(method).getDeclaringClass() != Handle.class;
    } catch (NoSuchMethodException e) {
      throw new LinkageError(e.getMessage(), e);
    }
  }
}
