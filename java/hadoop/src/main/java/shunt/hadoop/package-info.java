/**
 * Serves a Hadoop file system, which can only write a file from its start or append to it.
 *
 * <p>A {@code Store} speaks to one kind of store, and describes what it holds as {@code Version}s,
 * which never change. The {@code Catalog} remembers those for as long as the mount allows. Bytes
 * are cached by version, in {@code Blocks} and the {@code DiskCache}, so a cache cannot be out of
 * date: only the catalog can. {@code Downloads} fills the caches, for a {@code Reader} of one file
 * and for the {@code DirectoryPrefetch}. Writes go to a {@code Draft} on local disk, which becomes
 * the next version. A {@code StoredFile} is what all opens of a file share.
 *
 * <p>Only a {@code StoredFile}'s lock is held while the store is asked, and it is taken first. The
 * {@code DirectoryPrefetch}'s comes next; the others are never held together.
 */
package shunt.hadoop;
