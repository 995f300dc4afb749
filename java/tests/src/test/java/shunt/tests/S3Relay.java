package shunt.tests;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Stands before an S3 server, records the requests, and lets a test hold them up or fail them. */
final class S3Relay implements AutoCloseable {
  private static final Pattern LENGTH = Pattern.compile("(?im)^content-length: *(\\d+)");
  private static final Pattern RANGE = Pattern.compile("(?im)^range: *(\\S+)");
  private static final Pattern EXPECT = Pattern.compile("(?im)^expect:.*\r\n");

  interface Gate {
    /** Given a request such as "GET /bucket/f bytes=0-9": null to pass it on, or "503 SlowDown". */
    String answer(String request) throws InterruptedException;
  }

  final Queue<String> requests = new ConcurrentLinkedQueue<>();

  /** The same with all their headers. */
  final Queue<String> heads = new ConcurrentLinkedQueue<>();

  volatile Gate gate = request -> null;

  private final URI server;
  private final ServerSocket listener = new ServerSocket(0, 200, InetAddress.getLoopbackAddress());
  private final ExecutorService threads = Executors.newCachedThreadPool();

  S3Relay(String server) throws IOException {
    this.server = URI.create(server);
    inBackground(this::accept);
  }

  String endpoint() {
    return "http://127.0.0.1:" + listener.getLocalPort();
  }

  long count(String pattern) {
    return requests.stream().filter(Pattern.compile(pattern).asMatchPredicate()).count();
  }

  @SuppressWarnings("FutureReturnValueIgnored") // each ends by failing, when its socket closes
  private void inBackground(Callable<?> task) {
    threads.submit(task);
  }

  private Void accept() throws IOException {
    while (true) {
      Socket client = listener.accept();
      inBackground(() -> serve(client));
    }
  }

  private Void serve(Socket client) throws IOException, InterruptedException {
    try (client;
        Socket upstream = new Socket(InetAddress.getByName(server.getHost()), server.getPort())) {
      client.setTcpNoDelay(true);
      upstream.setTcpNoDelay(true);
      inBackground(
          () -> {
            try (client) {
              return upstream.getInputStream().transferTo(client.getOutputStream());
            }
          });
      InputStream in = new BufferedInputStream(client.getInputStream());
      for (String head; (head = readHead(in)) != null; ) {
        if (EXPECT.matcher(head).find()) {
          client.getOutputStream().write("HTTP/1.1 100 Continue\r\n\r\n".getBytes(ISO_8859_1));
        }
        Matcher length = LENGTH.matcher(head);
        byte[] body = in.readNBytes(length.find() ? Integer.parseInt(length.group(1)) : 0);
        Matcher range = RANGE.matcher(head);
        String request =
            head.substring(0, head.indexOf(" HTTP/")) + (range.find() ? " " + range.group(1) : "");
        requests.add(request);
        heads.add(head);
        String answer = gate.answer(request);
        if (answer == null) {
          upstream
              .getOutputStream()
              .write(EXPECT.matcher(head).replaceFirst("").getBytes(ISO_8859_1));
          upstream.getOutputStream().write(body);
        } else {
          String xml = "<Error><Code>" + answer.substring(4) + "</Code></Error>";
          String reply = "HTTP/1.1 " + answer + "\r\nContent-Length: " + xml.length() + "\r\n\r\n";
          client
              .getOutputStream()
              .write((request.startsWith("HEAD") ? reply : reply + xml).getBytes(ISO_8859_1));
        }
      }
      return null;
    }
  }

  private static String readHead(InputStream in) throws IOException {
    StringBuilder head = new StringBuilder();
    while (head.indexOf("\r\n\r\n", Math.max(0, head.length() - 4)) < 0) {
      int next = in.read();
      if (next < 0) {
        return null;
      }
      head.append((char) next);
    }
    return head.toString();
  }

  @Override
  public void close() throws IOException {
    listener.close();
    threads.shutdownNow();
  }
}
