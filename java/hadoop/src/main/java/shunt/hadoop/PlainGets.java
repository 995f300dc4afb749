package shunt.hadoop;

import java.io.Closeable;
import java.io.IOException;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.s3a.Constants;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.fs.s3a.audit.S3AAuditConstants;
import org.apache.hadoop.fs.s3a.impl.AWSClientConfig;
import software.amazon.awssdk.awscore.AwsRequestOverrideConfiguration;
import software.amazon.awssdk.core.ResponseInputStream;
import software.amazon.awssdk.core.interceptor.Context;
import software.amazon.awssdk.core.interceptor.ExecutionAttributes;
import software.amazon.awssdk.core.interceptor.ExecutionInterceptor;
import software.amazon.awssdk.http.AbortableInputStream;
import software.amazon.awssdk.http.HttpExecuteRequest;
import software.amazon.awssdk.http.HttpExecuteResponse;
import software.amazon.awssdk.http.SdkHttpClient;
import software.amazon.awssdk.http.SdkHttpRequest;
import software.amazon.awssdk.http.SdkHttpResponse;
import software.amazon.awssdk.http.auth.aws.signer.AwsV4HttpSigner;
import software.amazon.awssdk.identity.spi.AwsCredentialsIdentity;
import software.amazon.awssdk.identity.spi.IdentityProvider;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.GetObjectRequest;
import software.amazon.awssdk.services.s3.model.GetObjectResponse;
import software.amazon.awssdk.utils.http.SdkHttpUtils;

/**
 * GETs that use only the SDK's signer and its HTTP client. Its whole pipeline takes three times
 * their CPU, which is most of what a small file costs.
 *
 * <p>They repeat a <em>model</em>, a request that the pipeline has sent with success, with another
 * key and range. So the endpoint, the region and the headers for encryption are the pipeline's.
 * Whatever goes wrong is left to it too, and it then gets all requests for a while.
 */
final class PlainGets implements Closeable {
  private static final long PAUSE = TimeUnit.SECONDS.toNanos(10);
  private static final String NOTE_PREFIX = "x-amz-meta-";
  private static final Pattern SCOPE =
      Pattern.compile(
          "AWS4-HMAC-SHA256 Credential=(?<key>.+)/\\d+/(?<region>[^/]+)/s3/aws4_request");
  private static final List<String> OF_ONE_REQUEST =
      List.of(
          "Authorization",
          "X-Amz-Date",
          "X-Amz-Security-Token",
          "amz-sdk-invocation-id",
          "amz-sdk-request");

  /** These ask for a checksum, which only the pipeline verifies. */
  private static final List<String> FOR_CHECKSUMS = List.of("x-amz-checksum-mode", "x-amz-te");

  /** The key follows the request's path. The region is null for an anonymous request. */
  private record Model(SdkHttpRequest request, String region) {}

  private final AwsV4HttpSigner signer = AwsV4HttpSigner.create();
  private final IdentityProvider<? extends AwsCredentialsIdentity> credentials;
  private final SdkHttpClient http;
  private final AtomicLong nextModelAt = new AtomicLong(System.nanoTime());
  private volatile Model model;

  private PlainGets(S3AFileSystem files, S3Client client) throws IOException {
    Configuration settings = files.getConf();
    credentials = client.serviceClientConfiguration().credentialsProvider();
    http =
        AWSClientConfig.createHttpClientBuilder(settings)
            .proxyConfiguration(
                AWSClientConfig.createProxyConfiguration(settings, files.getBucket()))
            .build();
  }

  /** Null where an auditor must see each request, or the user makes the client. */
  static PlainGets of(S3AFileSystem files, S3Client client) throws IOException {
    Configuration settings = files.getConf();
    boolean isAudited =
        settings.getBoolean(
            S3AAuditConstants.AUDIT_ENABLED, S3AAuditConstants.AUDIT_ENABLED_DEFAULT);
    return isAudited || settings.get(Constants.S3_CLIENT_FACTORY_IMPL) != null
        ? null
        : new PlainGets(files, client);
  }

  /** Reads an answer, and says whether it was the wanted one. */
  interface Reading {
    boolean read(ResponseInputStream<GetObjectResponse> answer) throws IOException;
  }

  /** Null if the pipeline must be asked. */
  GetObjectResponse get(String key, String range, Reading reading) {
    Model model = this.model;
    if (model == null) {
      return null;
    }
    try {
      HttpExecuteRequest request =
          HttpExecuteRequest.builder().request(like(model, key, range)).build();
      HttpExecuteResponse response = http.prepareRequest(request).call();
      try (AbortableInputStream body =
          response.responseBody().orElseGet(AbortableInputStream::createEmpty)) {
        if (response.httpResponse().isSuccessful()) {
          GetObjectResponse answer = parse(response.httpResponse());
          return reading.read(new ResponseInputStream<>(answer, body)) ? answer : null;
        }
      }
    } catch (IOException | RuntimeException e) {
      StoreErrors.LOG.log(System.Logger.Level.DEBUG, "a plain GET has failed", e);
    }
    nextModelAt.set(System.nanoTime() + PAUSE);
    this.model = null;
    return null;
  }

  private SdkHttpRequest like(Model model, String key, String range) {
    SdkHttpRequest request =
        model.request.toBuilder()
            .encodedPath(model.request.encodedPath() + SdkHttpUtils.urlEncodeIgnoreSlashes(key))
            .putHeader("Range", range)
            .build();
    if (model.region == null) {
      return request;
    }
    return signer
        .sign(
            signing ->
                signing
                    .request(request)
                    .identity(credentials.resolveIdentity().join())
                    .putProperty(AwsV4HttpSigner.SERVICE_SIGNING_NAME, "s3")
                    .putProperty(AwsV4HttpSigner.REGION_NAME, model.region)
                    .putProperty(AwsV4HttpSigner.DOUBLE_URL_ENCODE, false)
                    .putProperty(AwsV4HttpSigner.NORMALIZE_PATH, false)
                    .putProperty(AwsV4HttpSigner.PAYLOAD_SIGNING_ENABLED, false))
        .request();
  }

  private static GetObjectResponse parse(SdkHttpResponse response) {
    Map<String, String> notes = new HashMap<>();
    response.forEachHeader(
        (name, values) -> {
          if (name.regionMatches(true, 0, NOTE_PREFIX, 0, NOTE_PREFIX.length())) {
            notes.put(name.substring(NOTE_PREFIX.length()).toLowerCase(Locale.ROOT), values.get(0));
          }
        });
    String stored = response.firstMatchingHeader("Last-Modified").orElseThrow();
    return GetObjectResponse.builder()
        .eTag(response.firstMatchingHeader("ETag").orElse(null))
        .contentRange(response.firstMatchingHeader("Content-Range").orElse(null))
        .lastModified(DateTimeFormatter.RFC_1123_DATE_TIME.parse(stored, Instant::from))
        .metadata(notes)
        .build();
  }

  /** The request for the pipeline. It becomes the model, if one is due. */
  GetObjectRequest observing(GetObjectRequest request) {
    long due = nextModelAt.get();
    long now = System.nanoTime();
    if (model != null || now - due < 0 || !nextModelAt.compareAndSet(due, now + PAUSE)) {
      return request;
    }
    ExecutionInterceptor observer =
        new ExecutionInterceptor() {
          @Override
          public void afterTransmission(Context.AfterTransmission sent, ExecutionAttributes all) {
            if (sent.httpResponse().isSuccessful()) {
              model = modelOf(sent.httpRequest(), request.key());
            }
          }
        };
    AwsRequestOverrideConfiguration observed =
        request
            .overrideConfiguration()
            .map(AwsRequestOverrideConfiguration::toBuilder)
            .orElseGet(AwsRequestOverrideConfiguration::builder)
            .addPlugin(
                client -> client.overrideConfiguration(it -> it.addExecutionInterceptor(observer)))
            .build();
    return request.toBuilder().overrideConfiguration(observed).build();
  }

  /** Null for a request that cannot be repeated, such as one from a signer of the user's. */
  private Model modelOf(SdkHttpRequest sent, String key) {
    String path = sent.encodedPath();
    String end = SdkHttpUtils.urlEncodeIgnoreSlashes(key);
    if (!path.endsWith("/" + end)
        || sent.numRawQueryParameters() > 0
        || FOR_CHECKSUMS.stream().anyMatch(name -> sent.firstMatchingHeader(name).isPresent())) {
      return null;
    }
    SdkHttpRequest.Builder request =
        sent.toBuilder().encodedPath(path.substring(0, path.length() - end.length()));
    OF_ONE_REQUEST.forEach(request::removeHeader);
    String signature = sent.firstMatchingHeader("Authorization").orElse(null);
    if (signature == null) {
      return new Model(request.build(), null);
    }
    Matcher scope = SCOPE.matcher(signature);
    return scope.lookingAt()
            && scope.group("key").equals(credentials.resolveIdentity().join().accessKeyId())
        ? new Model(request.build(), scope.group("region"))
        : null;
  }

  @Override
  public void close() {
    http.close();
  }
}
