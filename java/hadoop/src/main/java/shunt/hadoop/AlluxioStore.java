package shunt.hadoop;

import static java.nio.charset.StandardCharsets.UTF_8;

import alluxio.AlluxioURI;
import alluxio.client.file.FileInStream;
import alluxio.client.file.URIStatus;
import alluxio.exception.AlluxioException;
import alluxio.grpc.RenamePOptions;
import alluxio.grpc.S3SyntaxOptions;
import alluxio.grpc.SetAttributePOptions;
import alluxio.hadoop.AbstractFileSystem;
import alluxio.hadoop.AlluxioFileStatus;
import alluxio.proto.journal.File.XAttrUpdateStrategy;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsAction;
import shunt.Attributes;
import shunt.hadoop.Version.Detail;

/** Alluxio, through the client inside its Hadoop client. Its files never change, once complete. */
final class AlluxioStore extends Store {
  private static final long SMALL_FILE = 256 << 10;
  private static final RenamePOptions OVERWRITE =
      RenamePOptions.newBuilder()
          .setS3SyntaxOptions(S3SyntaxOptions.newBuilder().setOverwrite(true))
          .build();

  private final alluxio.client.file.FileSystem client;
  private final AlluxioWorkers forSmallFiles;
  private final AlluxioWorkers forLargeFiles;

  private AlluxioStore(FileSystem files, alluxio.client.file.FileSystem client) {
    super(files);
    this.client = client;
    forSmallFiles = AlluxioWorkers.withOneConnectionEach(client.getConf());
    forLargeFiles = new AlluxioWorkers(client.getConf());
  }

  static Store of(FileSystem files) throws IOException {
    if (!(files instanceof AbstractFileSystem)) {
      return new Store(files);
    }
    try {
      // Only subclasses are offered it.
      Field client = AbstractFileSystem.class.getDeclaredField("mFileSystem");
      client.setAccessible(true);
      return new AlluxioStore(files, (alluxio.client.file.FileSystem) client.get(files));
    } catch (ReflectiveOperationException e) {
      throw new IOException("this is not the client of Alluxio 2.9", e);
    }
  }

  @Override
  Version describe(Path path, FileStatus status) {
    URIStatus own = ((AlluxioFileStatus) status).getUriStatus();
    Map<String, String> notes = new HashMap<>();
    if (own.getXAttr() != null) {
      own.getXAttr().forEach((name, value) -> notes.put(name, new String(value, UTF_8)));
    }
    Attributes attributes = attributes(status);
    Instant changed = attributes.changed();
    // A directory's time moves on with its entries.
    if (!own.isFolder()
        || Notes.time(notes, Notes.NOTED).filter(noted -> !changed.isAfter(noted)).isPresent()) {
      attributes =
          attributes.withTimes(
              Notes.time(notes, Notes.ACCESSED).orElse(attributes.accessed()),
              Notes.time(notes, Notes.MODIFIED).orElse(attributes.modified()),
              changed);
    }
    String tag = own.getFileId() + " " + own.getCreationTimeMs();
    return new Version(
        path,
        attributes,
        notes.getOrDefault(Notes.IDENTITY, tag),
        tag,
        own.isCompleted() ? Detail.FULL : Detail.UNSETTLED,
        status);
  }

  @Override
  Source open(Version version) {
    AlluxioWorkers workers = version.size() <= SMALL_FILE ? forSmallFiles : forLargeFiles;
    return (offset, parts) -> {
      try {
        if (workers.read(status(version), offset, parts)) {
          return version;
        }
      } catch (IOException | RuntimeException e) {
        StoreErrors.LOG.log(Level.DEBUG, "the master can tell where the blocks are now", e);
      }
      URIStatus current = status(requireCurrent(version));
      verified(
          version,
          () -> {
            try (FileInStream in = client.openFile(current, AlluxioWorkers.READ)) {
              long at = offset;
              for (byte[] part : parts) {
                AlluxioWorkers.readFully(in, at, part, 0, part.length);
                at += part.length;
              }
            } catch (AlluxioException e) {
              throw new IOException(e);
            }
          });
      return version;
    };
  }

  private static URIStatus status(Version version) {
    return ((AlluxioFileStatus) version.status).getUriStatus();
  }

  @Override
  void requireWritable(Path path) throws IOException {
    files.access(path, FsAction.WRITE);
  }

  @Override
  void inherit(Path temporary, Upload.Target target) throws IOException {
    if (target.current() == null || target.current().size() == 0) {
      return;
    }
    if (target.grows()) {
      note(temporary, Map.of(Notes.IDENTITY, target.current().identity));
    }
    String group = target.current().status.getGroup();
    if (!files.getFileStatus(temporary).getGroup().equals(group)) {
      files.setOwner(temporary, null, group);
    }
  }

  /** The Hadoop client would delete the target first. */
  @Override
  void moveOver(Path file, Path to) throws IOException {
    try {
      client.rename(uri(file), uri(to), OVERWRITE);
    } catch (AlluxioException e) {
      throw new IOException(e);
    }
  }

  /** Alluxio moves the modification time at every change of attributes, so a note holds it. */
  @Override
  Version setPermissions(Path path, int permissions) throws IOException {
    Attributes before = get(path).attributes;
    super.setPermissions(path, permissions);
    return noteTimes(path, before.accessed(), before.modified());
  }

  @Override
  Version setTimes(Path path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    Attributes before = get(path).attributes;
    return noteTimes(path, accessed.orElse(before.accessed()), modified.orElse(before.modified()));
  }

  private Version noteTimes(Path path, Instant accessed, Instant modified) throws IOException {
    // The note itself counts as a change, a moment from now and by the master's clock.
    Instant noted = Instant.now().plus(CLOCK_TICK);
    note(
        path,
        Map.of(
            Notes.ACCESSED,
            accessed.toString(),
            Notes.MODIFIED,
            modified.toString(),
            Notes.NOTED,
            noted.toString()));
    Version changed = get(path);
    if (!changed.attributes.modified().equals(modified)) {
      throw StoreErrors.refusal(path, "Alluxio has not kept the time; is its clock right?");
    }
    return changed;
  }

  private void note(Path path, Map<String, String> notes) throws IOException {
    SetAttributePOptions.Builder options =
        SetAttributePOptions.newBuilder().setXattrUpdateStrategy(XAttrUpdateStrategy.UNION_REPLACE);
    try {
      // The value's class has another name in Alluxio's shaded client.
      Method put =
          Arrays.stream(options.getClass().getMethods())
              .filter(method -> method.getName().equals("putXattr"))
              .findAny()
              .orElseThrow();
      Method encode = put.getParameterTypes()[1].getMethod("copyFromUtf8", String.class);
      for (Map.Entry<String, String> note : notes.entrySet()) {
        put.invoke(options, note.getKey(), encode.invoke(null, note.getValue()));
      }
      client.setAttribute(uri(path), options.build());
    } catch (AlluxioException | ReflectiveOperationException e) {
      throw new IOException(e);
    }
  }

  @Override
  void close() throws IOException {
    try (forLargeFiles) {
      forSmallFiles.close();
    }
  }

  private static AlluxioURI uri(Path path) {
    return new AlluxioURI(path.toUri().getPath());
  }
}
