package shunt.cli;

import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.logging.Level;
import java.util.logging.Logger;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.UnsupportedFileSystemException;
import org.apache.hadoop.security.UserGroupInformation;
import shunt.MountOptions;
import shunt.hadoop.HadoopFileSystem;
import shunt.hadoop.StoreOptions;

/** The URIs of Hadoop's connectors. Apart, so that the others do not load Hadoop. */
final class HadoopSource {
  private static final long DEFAULT_CACHE_SIZE = 10L << 30;
  private static final long USUAL_S3_PART = 64 << 20;
  private static final long SMALLEST_S3_PART = 5 << 20;

  /** Their warnings are that an optional native library, and a file for metrics, are missing. */
  private static final List<Logger> SILENCED =
      Stream.of(
              "org.apache.hadoop.util.NativeCodeLoader",
              "org.apache.hadoop.metrics2.impl.MetricsConfig")
          .map(Logger::getLogger)
          .toList();

  /** In place of Hadoop's own defaults. Whatever the user has set wins. */
  private static final Map<String, String> DEFAULTS =
      Map.of(
          // Closing a file would often sleep for 400 ms. These wait as long in all.
          "dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "10",
          "dfs.client.block.write.locateFollowingBlock.retries", "11",
          // With fewer data nodes than replicas, a file could be created but never appended to.
          "dfs.client.block.write.replace-datanode-on-failure.best-effort", "true",
          "hadoop.kerberos.keytab.login.autorenewal.enabled", "true",
          // The last has the environment, ~/.aws, and the roles of containers and instances.
          "fs.s3a.aws.credentials.provider",
              "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider,"
                  + "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider,"
                  + "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
          "fs.s3a.audit.enabled", "false",
          // The other kind prefetches too, with libraries that the jar lacks.
          "fs.s3a.input.stream.type", "classic");

  private HadoopSource() {}

  static Source open(String uri, Path mountPoint, Options options, MountOptions defaults)
      throws IOException {
    SILENCED.forEach(logger -> logger.setLevel(Level.SEVERE));
    Configuration configuration = configuration(options.takeClientSettings());
    var given = new org.apache.hadoop.fs.Path(uri);
    var root =
        given.toUri().getPath().isEmpty() ? new org.apache.hadoop.fs.Path(given, "/") : given;
    Path stage =
        options.takePath("stage_dir").orElse(Path.of(System.getProperty("java.io.tmpdir")));
    StoreOptions storeOptions =
        storeOptions(options, mountPoint).stageIn(Source.notBelow(mountPoint, stage));
    // First, since merely loading the connectors makes Hadoop log in.
    logIn(options, configuration);
    requireConnector(uri, root.toUri().getScheme(), configuration);
    if (uri.startsWith("hdfs:") && lacksCredentials()) {
      throw new IOException(
          "HDFS wants a Kerberos ticket: run kinit, or give principal= and keytab=");
    }
    MountOptions mountOptions = options.over(defaults);

    // S3A's own place for the parts of an upload is one that all users can read.
    Path buffers =
        uri.startsWith("s3") || uri.startsWith("viewfs:")
            ? Files.createTempDirectory(stage, "shunt-s3a")
            : null;
    Closeable cleanUp = buffers == null ? null : () -> FileUtil.fullyDelete(buffers.toFile());
    FileSystem store = null;
    try {
      if (buffers != null) {
        setDefault(configuration, "fs.s3a.buffer.dir", buffers.toString());
        // Five parts of an upload wait there at most, and should leave half of it free.
        long part = Files.getFileStore(buffers).getUsableSpace() / 10;
        if (part < USUAL_S3_PART) {
          setDefault(
              configuration,
              "fs.s3a.multipart.size",
              Long.toString(Math.max(part, SMALLEST_S3_PART)));
        }
      }
      store =
          uri.startsWith("alluxio:")
              ? AlluxioClient.connect(root.toUri(), configuration)
              : FileSystem.newInstance(root.toUri(), configuration);
      HadoopFileSystem files = HadoopFileSystem.of(store, root, storeOptions);
      FileSystem connected = store;
      return new Source(
          files,
          mountOptions,
          () -> {
            try (cleanUp;
                connected) {
              files.close();
            }
          });
    } catch (IOException | RuntimeException e) {
      try (cleanUp;
          FileSystem unused = store) {
        throw e;
      }
    }
  }

  private static Configuration configuration(Map<String, String> settings) {
    Configuration configuration = new Configuration();
    String directory = System.getenv("HADOOP_CONF_DIR");
    for (String name : List.of("core-site.xml", "hdfs-site.xml")) {
      File file = new File(directory, name);
      if (directory != null && file.isFile()) {
        configuration.addResource(new org.apache.hadoop.fs.Path(file.toURI()));
      }
    }
    DEFAULTS.forEach((name, value) -> setDefault(configuration, name, value));
    // Hadoop's own shutdown hook would close the client while files are still being completed.
    configuration.setBoolean("fs.automatic.close", false);
    settings.forEach(configuration::set);
    return configuration;
  }

  private static void setDefault(Configuration configuration, String name, String value) {
    String[] sources = configuration.getPropertySources(name);
    if (sources == null
        || Arrays.stream(sources).allMatch(source -> source.endsWith("-default.xml"))) {
      configuration.set(name, value);
    }
  }

  private static void requireConnector(String uri, String scheme, Configuration configuration)
      throws IOException {
    try {
      FileSystem.getFileSystemClass(scheme, configuration);
    } catch (UnsupportedFileSystemException | RuntimeException e) {
      String hint =
          scheme.equals("s3")
              ? "write s3a: for S3"
              : "no Hadoop connector for " + scheme + ": is on the class path";
      throw new IllegalArgumentException(
          "cannot mount " + Source.withoutPassword(uri) + ": " + hint, e);
    }
  }

  private static StoreOptions storeOptions(Options options, Path mountPoint) throws IOException {
    StoreOptions chosen =
        options.takeFlag("noprefetch")
            ? StoreOptions.DEFAULT.withoutPrefetch()
            : StoreOptions.DEFAULT;
    var memory = options.takeSize("memory");
    chosen = memory.isPresent() ? chosen.memory(memory.getAsLong()) : chosen;
    var directory = options.takePath("cache_dir");
    var size = options.takeSize("cache_size");
    if (directory.isPresent()) {
      return chosen.diskCache(
          Source.notBelow(mountPoint, directory.get()), size.orElse(DEFAULT_CACHE_SIZE));
    } else if (size.isPresent()) {
      throw new IllegalArgumentException("cache_size= needs cache_dir=");
    }
    return chosen;
  }

  /** Without a keytab, Hadoop takes the ticket that kinit has left. It renews either. */
  private static void logIn(Options options, Configuration configuration) throws IOException {
    var principal = options.takeText("principal");
    var keytab = options.takePath("keytab");
    if (principal.isPresent() != keytab.isPresent()) {
      throw new IllegalArgumentException("principal= and keytab= need each other");
    }
    if (System.getenv("KRB5_CONFIG") != null) {
      System.getProperties().putIfAbsent("java.security.krb5.conf", System.getenv("KRB5_CONFIG"));
    }
    if (keytab.isPresent()) {
      configuration.set("hadoop.security.authentication", "kerberos");
    }
    UserGroupInformation.setConfiguration(configuration);
    if (keytab.isPresent()) {
      // Kerberos would only say that it has no password.
      Files.newInputStream(keytab.get()).close();
      UserGroupInformation.loginUserFromKeytab(
          principal.get(), keytab.get().toAbsolutePath().toString());
    }
  }

  private static boolean lacksCredentials() throws IOException {
    UserGroupInformation user = UserGroupInformation.getLoginUser();
    UserGroupInformation real = user.getRealUser() == null ? user : user.getRealUser();
    return UserGroupInformation.isSecurityEnabled()
        && !real.hasKerberosCredentials()
        && user.getTokens().isEmpty();
  }
}
