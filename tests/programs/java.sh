# needs: command -v javac
# only: shunt run
cat > T.java <<'J'
import java.io.*;
import java.nio.*;
import java.nio.channels.*;
import java.nio.file.*;
public class T {
  public static void main(String[] arguments) throws Exception {
    try (var file = new RandomAccessFile("random", "rw"); var copy = new FileOutputStream("copy").getChannel()) {
      for (int i = 0; i < 50000; i++) file.writeInt(i);
      file.setLength(150000);
      try (var lock = file.getChannel().lock()) { file.getChannel().transferTo(8, 100000, copy); }
    }
    try (var in = new FileInputStream("copy")) { System.out.println(in.skip(10) + " " + in.available()); }
    Files.copy(Path.of("copy"), Path.of("mapped"));
    try (var channel = FileChannel.open(Path.of("mapped"), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
      channel.map(FileChannel.MapMode.READ_WRITE, 0, 8).putLong(-1);
    }
    try (var channel = FileChannel.open(Path.of("random"))) {
      System.out.println(channel.map(FileChannel.MapMode.READ_ONLY, 0, channel.size()).getInt(400));
    }
    new ProcessBuilder("wc", "-c").redirectInput(new File("copy")).redirectOutput(new File("count")).start().waitFor();
    System.out.print(Files.readString(Path.of("count")));
  }
}
J
javac -J-XX:TieredStopAtLevel=1 T.java; java -XX:TieredStopAtLevel=1 T
