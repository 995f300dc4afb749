package shunt.cli;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.logging.Level;
import java.util.logging.Logger;
import shunt.Mount;
import shunt.Names;

/** {@code java -jar shunt.jar}. */
public final class Main {
  private static final String USAGE =
      """
      Usage: java -jar shunt.jar mount URI MOUNTPOINT [-o OPTIONS]

      Mounts URI and stays in the foreground. Ctrl-C, SIGTERM or `fusermount3 -u` unmounts.

      URI:
        mem:                      an in-memory file system
        null:                     the same, but it keeps only lengths; for measuring
        file:/DIRECTORY           a local directory
        jar:/FILE.zip[!/INSIDE]   a zip or jar file
        hdfs://HOST:PORT/PATH     HDFS; reads $HADOOP_CONF_DIR
        s3a://BUCKET/PATH         S3
        alluxio://HOST:PORT/PATH  Alluxio
        webhdfs:, viewfs:, ...    any other Hadoop connector on the class path

      OPTIONS, separated by commas:
        ro                        read-only
        allow_other               let other users in
        direct_io                 bypass the page cache
        cache=auto|exclusive|none notice changes behind the mount within a second, never, or at once
        size=BYTES                mem: only; takes K, M or G

      More OPTIONS for HDFS, S3 and the other stores:
        memory=BYTES              for prefetching; 512M by default
        noprefetch                fetch only what is asked for
        cache_dir=DIRECTORY       keep what is read on local disk
        cache_size=BYTES          at most so much of it; 10G by default
        stage_dir=DIRECTORY       where files wait while they are written
        principal=NAME,keytab=FILE  log in to Kerberos
        NAME.WITH.DOTS=VALUE      a setting of the client, such as fs.s3a.endpoint=URL

      Example, for a data set that does not change:
        java -jar shunt.jar mount hdfs://localhost:8020/images /mnt/images -o ro,cache=exclusive
      """;

  private static final int FAILURE = 1;
  private static final int BAD_USAGE = 2;

  /** The mount and its source, which is closed after it. */
  private static final class Session {
    private Source source;
    private Mount mount;
    private boolean failed;

    synchronized Mount start(Source opened, Path mountPoint) throws IOException {
      source = opened;
      mount = Mount.mount(source.fileSystem(), mountPoint, source.options());
      return mount;
    }

    /** Returns whether all went well. */
    synchronized boolean end() {
      try (Source closedLast = source;
          Mount closedFirst = mount) {
        source = null;
        mount = null;
      } catch (IOException | RuntimeException e) {
        failed = true;
        complain(describe(e));
      }
      return !failed;
    }
  }

  private Main() {}

  /** Exits with 0 once unmounted, 1 on failure, and 2 on bad usage. */
  public static void main(String[] arguments) throws InterruptedException {
    System.exit(run(List.of(arguments)));
  }

  private static int run(List<String> arguments) throws InterruptedException {
    if (arguments.contains("--help") || arguments.contains("-h")) {
      System.out.print(USAGE);
      return 0;
    }
    if (arguments.equals(List.of("--version"))) {
      System.out.println("shunt " + Main.class.getPackage().getImplementationVersion());
      return 0;
    }
    configureLogging();
    Session session = new Session();
    Runtime.getRuntime().addShutdownHook(new Thread(session::end, "shunt-exit"));
    try {
      List<String> options = new ArrayList<>();
      List<String> operands = parse(arguments, options);
      Path mountPoint = Path.of(operands.get(2));
      session
          .start(Source.open(operands.get(1), mountPoint, new Options(options)), mountPoint)
          .await();
      return session.end() ? 0 : FAILURE;
    } catch (IllegalArgumentException e) {
      complain(e.getMessage() + "; see --help");
      return BAD_USAGE;
    } catch (IOException | RuntimeException e) {
      complain(describe(e));
      return FAILURE;
    }
  }

  private static List<String> parse(List<String> arguments, List<String> options) {
    List<String> operands = new ArrayList<>();
    for (var rest = arguments.iterator(); rest.hasNext(); ) {
      String argument = rest.next();
      if (argument.equals("-o") && !rest.hasNext()) {
        throw new IllegalArgumentException("-o needs a list of options");
      } else if (argument.startsWith("-o")) {
        options.addAll(
            List.of((argument.equals("-o") ? rest.next() : argument.substring(2)).split(",", -1)));
      } else if (!argument.startsWith("-")) {
        operands.add(argument);
      } else if (!argument.equals("-f")) { // the foreground is the only mode
        throw new IllegalArgumentException("unknown flag " + argument);
      }
    }
    if (operands.size() != 3 || !operands.get(0).equals("mount")) {
      throw new IllegalArgumentException("expected `mount URI MOUNTPOINT`");
    }
    return operands;
  }

  /** Warnings and errors, one line each, unless the user has a configuration. */
  private static void configureLogging() {
    if (System.getProperty("java.util.logging.config.file") == null) {
      System.getProperties()
          .putIfAbsent(
              "java.util.logging.SimpleFormatter.format", "%1$tF %1$tT %4$s %3$s: %5$s%6$s%n");
      Logger.getLogger("").setLevel(Level.WARNING);
    }
  }

  private static String describe(Exception failure) {
    String message = failure.getMessage();
    if (failure instanceof NoSuchFileException) {
      return message + ": No such file or directory";
    } else if (failure instanceof NotDirectoryException) {
      return message + ": Not a directory";
    } else if (failure instanceof AccessDeniedException) {
      return message + ": Permission denied";
    } else if (failure instanceof FileAlreadyExistsException) {
      return message + ": File exists";
    }
    return failure.getClass() == IOException.class || failure instanceof FileNotFoundException
        ? message
        : failure.toString();
  }

  private static void complain(String message) {
    System.err.println("shunt: " + Names.printable(message));
  }
}
