package shunt.hadoop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.DataInputStream;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.Map;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.s3a.Constants;
import org.apache.hadoop.fs.s3a.Invoker;
import org.apache.hadoop.fs.s3a.RangeNotSatisfiableEOFException;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.fs.s3a.S3ARetryPolicy;
import org.apache.hadoop.fs.s3a.api.RequestFactory;
import org.apache.hadoop.fs.store.audit.AuditSpan;
import org.apache.hadoop.util.functional.CallableRaisingIOE;
import org.apache.hadoop.util.functional.FutureIO;
import shunt.Errno;
import shunt.ErrnoException;
import software.amazon.awssdk.core.ResponseInputStream;
import software.amazon.awssdk.core.sync.RequestBody;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.CopyObjectRequest;
import software.amazon.awssdk.services.s3.model.GetObjectRequest;
import software.amazon.awssdk.services.s3.model.GetObjectResponse;
import software.amazon.awssdk.services.s3.model.HeadObjectResponse;
import software.amazon.awssdk.services.s3.model.ListObjectsV2Response;
import software.amazon.awssdk.transfer.s3.model.CopyRequest;

/**
 * The requests to S3 that Hadoop's interface has no call for. They go through S3A's client, and so
 * have its credentials, encryption, auditing and retries.
 */
final class Bucket {
  private static final int LONGEST_KEY = 1024;

  /** What XML cannot carry spoils a whole listing, and S3A leaves EMR's old markers out of one. */
  private static final Pattern UNLISTABLE =
      Pattern.compile("[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x{fffe}\\x{ffff}]|_\\$folder\\$\\z");

  private final S3AFileSystem files;
  private final S3Client client;
  private final RequestFactory requests;
  private final Invoker invoker;
  private final long copiedInParts;

  /** May be null. */
  private final PlainGets plain;

  Bucket(S3AFileSystem files) throws IOException {
    this.files = files;
    client = files.getS3AInternals().getAmazonS3Client("Shunt");
    requests = files.getRequestFactory();
    invoker = new Invoker(new S3ARetryPolicy(files.getConf()), Invoker.NO_OP);
    copiedInParts =
        files.getS3AInternals().isMultipartCopyEnabled()
            ? files
                .getConf()
                .getLongBytes(
                    Constants.MIN_MULTIPART_THRESHOLD, Constants.DEFAULT_MIN_MULTIPART_THRESHOLD)
            : Long.MAX_VALUE;
    plain = PlainGets.of(files, client);
  }

  /** Empty for the bucket itself. */
  String key(Path path) throws ErrnoException {
    String key = path.toUri().getPath().substring(1);
    // A directory's key has a slash more.
    if (key.getBytes(UTF_8).length >= LONGEST_KEY) {
      throw Errno.ENAMETOOLONG.exception();
    }
    if (UNLISTABLE.matcher(key).find()) {
      throw Errno.EINVAL.exception();
    }
    return key;
  }

  /** Null if there is no such object. */
  HeadObjectResponse head(String key) throws IOException {
    try {
      return send(
          "head", key, () -> client.headObject(requests.newHeadObjectRequestBuilder(key).build()));
    } catch (FileNotFoundException e) {
      return null;
    }
  }

  /** Fills the arrays. Null if the object is gone, too short, or not the {@code expected} one. */
  GetObjectResponse get(
      String key, Predicate<GetObjectResponse> expected, long offset, byte[]... parts)
      throws IOException {
    long end = offset;
    for (byte[] part : parts) {
      end += part.length;
    }
    String range = "bytes=" + offset + "-" + (end - 1);
    PlainGets.Reading fill =
        in -> {
          boolean ignoredRange = offset > 0 && in.response().contentRange() == null;
          if (ignoredRange || !expected.test(in.response())) {
            in.abort();
            return false;
          }
          DataInputStream data = new DataInputStream(in);
          for (byte[] part : parts) {
            data.readFully(part);
          }
          return true;
        };
    GetObjectResponse got = plain == null ? null : plain.get(key, range, fill);
    if (got != null) {
      return got;
    }
    try {
      return send(
          "get",
          key,
          () -> {
            GetObjectRequest request =
                requests.newGetObjectRequestBuilder(key).range(range).build();
            try (ResponseInputStream<GetObjectResponse> in =
                client.getObject(plain == null ? request : plain.observing(request))) {
              return fill.read(in) ? in.response() : null;
            }
          });
    } catch (FileNotFoundException | RangeNotSatisfiableEOFException e) {
      return null;
    }
  }

  /** A page of the keys at any depth under a prefix; the first page for a null {@code token}. */
  ListObjectsV2Response list(String prefix, int most, String token) throws IOException {
    return send(
        "list",
        prefix,
        () ->
            client.listObjectsV2(
                requests
                    .newListObjectsV2RequestBuilder(prefix, null, most)
                    .continuationToken(token)
                    .build()));
  }

  /** Stores the empty object that stands for a directory. */
  void putMarker(String key, Map<String, String> notes) throws IOException {
    send(
        "put",
        key,
        () ->
            client.putObject(
                requests.newDirectoryMarkerRequest(key).metadata(notes).build(),
                RequestBody.empty()));
  }

  /** Copies within the server. What {@code to} names is replaced in one step. */
  void copy(String from, HeadObjectResponse source, String to, Map<String, String> notes)
      throws IOException {
    send(
        "copy",
        from,
        () -> {
          CopyObjectRequest request =
              requests
                  .newCopyObjectRequestBuilder(from, to, source)
                  .copySourceIfMatch(source.eTag())
                  .metadata(notes)
                  .build();
          return source.contentLength() < copiedInParts
              ? client.copyObject(request)
              : FutureIO.awaitFuture(
                  files
                      .getS3AInternals()
                      .getStore()
                      .getOrCreateTransferManager()
                      .copy(CopyRequest.builder().copyObjectRequest(request).build())
                      .completionFuture());
        });
  }

  void delete(String key) throws IOException {
    send(
        "delete",
        key,
        () -> client.deleteObject(requests.newDeleteObjectRequestBuilder(key).build()));
  }

  void close() {
    if (plain != null) {
      plain.close();
    }
  }

  private <T> T send(String action, String key, CallableRaisingIOE<T> request) throws IOException {
    try (AuditSpan span = files.createSpan(action, key, null)) {
      return invoker.retry(action, key, true, request);
    }
  }
}
