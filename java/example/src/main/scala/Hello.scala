import java.nio.file.Path
import scala.util.Using
import shunt._

object HelloScala extends PathFileSystem {
  private val text = "Hello from Scala\n".getBytes

  override def attributes(path: String): Attributes = path match {
    case "/"          => Attributes.directory()
    case "/hello.txt" => Attributes.file(text.length)
    case _            => throw Errno.ENOENT.exception()
  }

  override def list(path: String, listing: Listing): Unit = listing.add("hello.txt")

  override def open(path: String, flags: OpenFlags): Handle = Handle.of(text)

  def main(arguments: Array[String]): Unit =
    Using.resource(Mount.mount(this, Path.of(arguments(0)), MountOptions.IMMUTABLE))(_.await())
}
