package shunt.hadoop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.hadoop.fs.Options.CreateFileOptionKeys.FS_OPTION_CREATE_CONDITIONAL_OVERWRITE;
import static org.apache.hadoop.fs.Options.CreateFileOptionKeys.FS_OPTION_CREATE_CONDITIONAL_OVERWRITE_ETAG;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.zip.CRC32;
import org.apache.hadoop.fs.CommonPathCapabilities;
import org.apache.hadoop.fs.EtagSource;
import org.apache.hadoop.fs.FSDataOutputStreamBuilder;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.s3a.Constants;
import org.apache.hadoop.fs.s3a.RemoteFileChangedException;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.util.functional.FutureIO;
import shunt.Attributes;
import shunt.Errno;
import shunt.hadoop.Version.Detail;
import software.amazon.awssdk.services.s3.model.GetObjectResponse;
import software.amazon.awssdk.services.s3.model.HeadObjectResponse;
import software.amazon.awssdk.services.s3.model.ListObjectsV2Response;

/**
 * S3, through S3A. Permissions and times are {@link Notes} on each object, which a listing lacks.
 * An object appears whole when its upload ends, and a directory is a prefix of keys.
 */
final class S3Store extends Store {
  private static final int PAGE = 1000;
  private static final int COPIES_AT_ONCE = 16;

  /** Some servers answer for a directory without its slash too, and say so only by this. */
  private static final String DIRECTORY_TYPES = "(application/x-directory|httpd/unix-directory).*";

  private final Bucket bucket;
  private final long uploadBuffers;

  /** The time of a directory that has no object of its own. */
  private final Instant started = Instant.now();

  private S3Store(S3AFileSystem files) throws IOException {
    super(files);
    bucket = new Bucket(files);
    int underWay =
        files
            .getConf()
            .getInt(
                Constants.FAST_UPLOAD_ACTIVE_BLOCKS, Constants.DEFAULT_FAST_UPLOAD_ACTIVE_BLOCKS);
    uploadBuffers =
        (underWay + 1L)
            * files
                .getConf()
                .getLongBytes(Constants.MULTIPART_SIZE, Constants.DEFAULT_MULTIPART_SIZE);
  }

  static Store of(FileSystem files, Path root) throws IOException {
    // The second is missing under client-side encryption, whose sizes only S3A can work out.
    return files instanceof S3AFileSystem s3a
            && files.hasPathCapability(root, CommonPathCapabilities.FS_MULTIPART_UPLOADER)
        ? new S3Store(s3a)
        : new Store(files);
  }

  @Override
  Version find(Path path, boolean expectsDirectory) throws IOException {
    String key = bucket.key(path);
    if (key.isEmpty()) {
      bucket.list("", 1, null); // fails if the bucket is not there, or not ours
      return directory(path, null);
    }
    Version found = expectsDirectory ? findDirectory(path, key) : null;
    HeadObjectResponse object = found == null ? bucket.head(key) : null;
    if (object != null
        && object.contentLength() == 0
        && String.valueOf(object.contentType()).matches(DIRECTORY_TYPES)) {
      return directory(path, object);
    } else if (object != null) {
      return file(
          path,
          object.contentLength(),
          object.eTag(),
          object.lastModified(),
          object.metadata(),
          Detail.FULL);
    }
    return expectsDirectory ? found : findDirectory(path, key);
  }

  private Version findDirectory(Path path, String key) throws IOException {
    String marker = key + "/";
    ListObjectsV2Response page = bucket.list(marker, 1, null);
    // A page may be empty and yet not the last, where many keys have been deleted.
    while (page.contents().isEmpty() && Boolean.TRUE.equals(page.isTruncated())) {
      page = bucket.list(marker, PAGE, page.nextContinuationToken());
    }
    if (page.contents().isEmpty()) {
      return null;
    }
    return directory(
        path, page.contents().get(0).key().equals(marker) ? bucket.head(marker) : null);
  }

  private Version directory(Path path, HeadObjectResponse marker) {
    Attributes attributes =
        marker == null
            ? Attributes.directory().withTime(started)
            : noted(Attributes.directory(), marker.lastModified(), marker.metadata());
    return new Version(path, attributes, "", "", Detail.FULL, null);
  }

  private static Version file(
      Path path, long size, String etag, Instant stored, Map<String, String> notes, Detail detail) {
    String tag = tag(etag, stored);
    return new Version(
        path,
        noted(Attributes.file(size), stored, notes),
        identity(path.toUri().getPath().substring(1), tag, notes),
        tag,
        detail,
        null);
  }

  /**
   * A copy has the notes of its original, so an identity counts only at the key it was noted for.
   */
  private static String identity(String key, String tag, Map<String, String> notes) {
    String mark = mark(key);
    String noted = notes.getOrDefault(Notes.IDENTITY, "");
    return noted.startsWith(mark) ? noted.substring(mark.length()) : mark + tag;
  }

  private static String mark(String key) {
    CRC32 sum = new CRC32();
    sum.update(key.getBytes(UTF_8));
    return sum.getValue() + ":";
  }

  private static String tag(String etag, Instant stored) {
    return etag == null ? Long.toString(stored.getEpochSecond()) : etag.replace("\"", "");
  }

  private static Attributes noted(Attributes plain, Instant stored, Map<String, String> notes) {
    // A listing may give milliseconds, which a header cannot.
    Instant changed = stored.truncatedTo(ChronoUnit.SECONDS);
    Instant modified = Notes.time(notes, Notes.MODIFIED).orElse(changed);
    return plain
        .withPermissions(Notes.permissions(notes).orElse(plain.permissions()))
        .withTimes(Notes.time(notes, Notes.ACCESSED).orElse(modified), modified, changed);
  }

  @Override
  Version describeListed(Path path, FileStatus status) {
    return status.isDirectory()
        ? new Version(path, Attributes.directory(), "", "", Detail.LISTED, null)
        : file(
            path,
            status.getLen(),
            ((EtagSource) status).getEtag(),
            Instant.ofEpochMilli(status.getModificationTime()),
            Map.of(),
            Detail.LISTED);
  }

  @Override
  Source open(Version version) {
    return (offset, parts) -> {
      GetObjectResponse response =
          bucket.get(
              bucket.key(version.path),
              got -> served(version, got).tag.equals(version.tag),
              offset,
              parts);
      if (response == null) {
        throw StoreErrors.changed(version.path);
      }
      return served(version, response);
    };
  }

  private static Version served(Version asked, GetObjectResponse got) {
    return file(
        asked.path, asked.size(), got.eTag(), got.lastModified(), got.metadata(), Detail.FULL);
  }

  @Override
  boolean hasDirectories() {
    return false;
  }

  @Override
  boolean defersCreation() {
    return true;
  }

  @Override
  long uploadBuffers() {
    return uploadBuffers;
  }

  @Override
  Version create(Path path, int permissions) throws IOException {
    try {
      if (find(path) == null) {
        return replace(new Upload.Target(path, null, permissions, Instant.now(), false, true))
            .finish();
      }
    } catch (RemoteFileChangedException anotherWasQuicker) {
      // The same as if it had been found.
    }
    throw Errno.EEXIST.exception();
  }

  /** There the upload itself is conditional. */
  @Override
  Version finishOver(Version expected, Upload upload) throws IOException {
    return upload.finish();
  }

  @Override
  Upload replace(Upload.Target target) throws IOException {
    Path path = target.path();
    Version current = target.current();
    String identity = target.grows() ? current.identity : UUID.randomUUID().toString();
    FSDataOutputStreamBuilder<?, ?> builder = files.createFile(path);
    // The kernel has looked at the name and its directory already.
    builder.must(Constants.FS_S3A_CREATE_PERFORMANCE, true);
    Map.of(
            Notes.IDENTITY,
            mark(bucket.key(path)) + identity,
            Notes.MODE,
            Integer.toOctalString(target.permissions()),
            Notes.MODIFIED,
            target.modified().toString())
        .forEach((name, value) -> builder.must(Constants.FS_S3A_CREATE_HEADER + "." + name, value));
    if (target.exact() && files.hasPathCapability(path, FS_OPTION_CREATE_CONDITIONAL_OVERWRITE)) {
      if (current == null) {
        builder.must(FS_OPTION_CREATE_CONDITIONAL_OVERWRITE, true);
      } else {
        builder.must(FS_OPTION_CREATE_CONDITIONAL_OVERWRITE_ETAG, '"' + current.tag + '"');
      }
    }
    return new Upload(builder.build(), () -> get(path), () -> {});
  }

  @Override
  void createDirectory(Path path, int permissions) throws IOException {
    if (find(path) != null) {
      throw Errno.EEXIST.exception();
    }
    bucket.putMarker(
        bucket.key(path) + "/", Map.of(Notes.MODE, Integer.toOctalString(permissions)));
  }

  /** S3A's own would delete the target first, and drop the notes of directories. */
  @Override
  void rename(Version from, Path to, boolean replace) throws IOException {
    if (!replace && find(to) != null) {
      throw Errno.EEXIST.exception();
    }
    String source = bucket.key(from.path);
    String target = bucket.key(to);
    if (from.isDirectory() && hasEntries(to)) {
      throw Errno.ENOTEMPTY.exception();
    }
    List<String> keys = from.isDirectory() ? keysUnder(source + "/") : List.of(source);
    // Nothing is deleted until all has been copied.
    forEach(keys, key -> copy(key, target + key.substring(source.length()), Map.of()));
    forEach(keys, bucket::delete);
    if (!from.path.getParent().equals(to.getParent())) {
      // A directory that was only a prefix would vanish with its last key.
      files.mkdirs(from.path.getParent());
    }
  }

  private List<String> keysUnder(String prefix) throws IOException {
    List<String> keys = new ArrayList<>();
    String token = null;
    do {
      ListObjectsV2Response page = bucket.list(prefix, PAGE, token);
      page.contents().forEach(object -> keys.add(object.key()));
      token = Boolean.TRUE.equals(page.isTruncated()) ? page.nextContinuationToken() : null;
    } while (token != null);
    return keys;
  }

  private interface KeyAction {
    void run(String key) throws IOException;
  }

  private static void forEach(List<String> keys, KeyAction action) throws IOException {
    ExecutorService pool = Executors.newFixedThreadPool(COPIES_AT_ONCE);
    try {
      for (int start = 0; start < keys.size(); start += PAGE) {
        List<Callable<Void>> tasks = new ArrayList<>();
        for (String key : keys.subList(start, Math.min(keys.size(), start + PAGE))) {
          tasks.add(
              () -> {
                action.run(key);
                return null;
              });
        }
        for (Future<Void> done : pool.invokeAll(tasks)) {
          FutureIO.awaitFuture(done);
        }
      }
    } catch (InterruptedException e) {
      throw new InterruptedIOException();
    } finally {
      pool.shutdown();
    }
  }

  /** A copy is a new object, so what the old one's own fields said is noted first. */
  private void copy(String from, String to, Map<String, String> changes) throws IOException {
    boolean isMarker = from.endsWith("/");
    HeadObjectResponse source = bucket.head(from);
    if (source == null && !isMarker) {
      throw Errno.ENOENT.exception(from);
    }
    Map<String, String> notes = new HashMap<>(source == null ? Map.of() : source.metadata());
    notes.putIfAbsent(
        Notes.MODIFIED, (source == null ? started : source.lastModified()).toString());
    notes.putAll(changes);
    if (isMarker) {
      bucket.putMarker(to, notes);
    } else {
      String tag = tag(source.eTag(), source.lastModified());
      notes.put(Notes.IDENTITY, mark(to) + identity(from, tag, notes));
      bucket.copy(from, source, to, notes);
    }
  }

  @Override
  Version setPermissions(Path path, int permissions) throws IOException {
    Version before = get(path);
    return before.attributes.permissions() == permissions
        ? before
        : note(before, Map.of(Notes.MODE, Integer.toOctalString(permissions)));
  }

  @Override
  Version setTimes(Path path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    Map<String, String> notes = new HashMap<>();
    accessed.ifPresent(time -> notes.put(Notes.ACCESSED, time.toString()));
    modified.ifPresent(time -> notes.put(Notes.MODIFIED, time.toString()));
    return note(get(path), notes);
  }

  private Version note(Version version, Map<String, String> notes) throws IOException {
    String key = bucket.key(version.path);
    if (key.isEmpty()) {
      throw StoreErrors.refusal(version.path, "a bucket has no place for times or permissions");
    }
    String object = version.isDirectory() ? key + "/" : key;
    copy(object, object, notes);
    return get(version.path);
  }

  @Override
  void close() {
    bucket.close();
  }
}
