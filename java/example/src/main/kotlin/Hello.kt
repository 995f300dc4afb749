import java.nio.file.Path
import shunt.*

object HelloKotlin : PathFileSystem {
    private val text = "Hello from Kotlin\n".toByteArray()

    override fun attributes(path: String): Attributes = when (path) {
        "/" -> Attributes.directory()
        "/hello.txt" -> Attributes.file(text.size.toLong())
        else -> throw Errno.ENOENT.exception()
    }

    override fun list(path: String, listing: Listing) = listing.add("hello.txt")

    override fun open(path: String, flags: OpenFlags): Handle = Handle.of(text)

    @JvmStatic
    fun main(arguments: Array<String>) =
        Mount.mount(this, Path.of(arguments[0]), MountOptions.IMMUTABLE).use { it.await() }
}
