package shunt;

/** Tells whether a class has its own version of one of {@link Handle}'s methods. */
final class Overrides extends ClassValue<Boolean> {
  static final Overrides FLUSH = new Overrides("flush");
  static final Overrides APPEND = new Overrides("append", Buffer.class, long.class);

  private final String method;
  private final Class<?>[] parameters;

  private Overrides(String method, Class<?>... parameters) {
    this.method = method;
    this.parameters = parameters;
  }

  @Override
  protected Boolean computeValue(Class<?> type) {
    try {
      return type.getMethod(method, parameters).getDeclaringClass() != Handle.class;
    } catch (NoSuchMethodException e) {
      throw new LinkageError(e.getMessage(), e);
    }
  }
}
