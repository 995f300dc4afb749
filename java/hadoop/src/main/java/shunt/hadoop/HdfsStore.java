package shunt.hadoop;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.net.URI;
import java.nio.channels.ClosedChannelException;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.CommonPathCapabilities;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.fs.viewfs.ViewFileSystem;
import org.apache.hadoop.hdfs.DFSClient;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;
import org.apache.hadoop.hdfs.protocol.HdfsLocatedFileStatus;
import org.apache.hadoop.security.AccessControlException;
import shunt.Attributes;
import shunt.Errno;
import shunt.hadoop.StoreErrors.Action;
import shunt.hadoop.Version.Detail;

/** HDFS: directly, through WebHDFS, or through ViewFs, whose other targets are treated as any. */
final class HdfsStore extends Store {
  static final Set<String> SCHEMES = Set.of("hdfs", "viewfs", "webhdfs", "swebhdfs");

  private final boolean isWeb;
  private final Leases leases = new Leases();

  /** Null unless this is ViewFs. */
  private final ViewTable table;

  HdfsStore(FileSystem files) {
    super(files);
    isWeb = files.getUri().getScheme().endsWith("webhdfs");
    table =
        files instanceof ViewFileSystem view && view.getUri().getScheme().equals("viewfs")
            ? new ViewTable(view)
            : null;
  }

  /** ViewFs itself would delete a rename's target first, and hides what kind of store it has. */
  @Override
  Place locate(Path path) throws IOException {
    return table == null ? super.locate(path) : table.locate(path);
  }

  @Override
  Place locateName(Path path) throws IOException {
    return table == null ? super.locateName(path) : table.locateName(path);
  }

  /** ViewFs wraps the statuses of local files and no others, which saves asking it. */
  @Override
  boolean mayBeLocal(FileStatus status) {
    return status.getClass().getSimpleName().startsWith("ViewFs");
  }

  /** Only with its blocks does a status say whether the file is being written. */
  @Override
  RemoteIterator<? extends FileStatus> entries(Path directory) throws IOException {
    // To add the blocks to a local file Hadoop runs ls, and fails the listing if one has gone.
    boolean plain = isWeb || (table != null && table.mayListLocalFiles(directory));
    return plain ? super.entries(directory) : files.listLocatedStatus(directory);
  }

  @Override
  Version describeListed(Path path, FileStatus status) throws IOException {
    if (table != null && !(status instanceof LocatedFileStatus)) {
      return find(path);
    }
    if (status instanceof HdfsFileStatus) {
      return describe(path, status, null);
    }
    // Hadoop's general way of adding the blocks drops the file's id.
    return status.getClass() == LocatedFileStatus.class
        ? find(path)
        : super.describeListed(path, status);
  }

  @Override
  Version describe(Path path, FileStatus status) throws IOException {
    if (!(status instanceof HdfsFileStatus plain)) {
      return super.describe(path, status);
    }
    if (status.isFile() && !isWeb) {
      RemoteIterator<LocatedFileStatus> located = files.listLocatedStatus(path);
      if (located.hasNext()
          && located.next() instanceof HdfsLocatedFileStatus blocks
          && blocks.getFileId() == plain.getFileId()) {
        return describe(path, blocks, status);
      }
    }
    return describe(path, status, status);
  }

  private Version describe(Path path, FileStatus status, FileStatus kept) {
    Attributes attributes = attributes(status);
    boolean growing =
        status instanceof HdfsLocatedFileStatus located
            && located.getLocatedBlocks() != null
            && located.getLocatedBlocks().isUnderConstruction();
    if (growing) {
      attributes = attributes.withSize(Math.max(status.getLen(), visibleLength(path)));
    }
    String id = Long.toString(((HdfsFileStatus) status).getFileId());
    return new Version(
        path,
        attributes,
        id,
        id + " " + status.getModificationTime(),
        growing ? Detail.UNSETTLED : Detail.FULL,
        kept);
  }

  /** The name node counts a writer's last block only when it is full. The data nodes know more. */
  private long visibleLength(Path path) {
    try (FSDataInputStream in = files.open(path)) {
      return in instanceof HdfsDataInputStream hdfs ? hdfs.getVisibleLength() : 0;
    } catch (IOException e) {
      StoreErrors.LOG.log(Level.DEBUG, "whoever reads the file gets this error", e);
      return 0;
    }
  }

  @Override
  boolean survives(Version version) throws IOException {
    return files instanceof DistributedFileSystem
        && files.exists(new Path("/.reserved/.inodes/" + version.identity));
  }

  @Override
  Source open(Version version) {
    return isWeb ? super.open(version) : new BlockSource(version);
  }

  /** A stream that knows all of its blocks needs neither the name node nor the name again. */
  private final class BlockSource implements Source {
    private final Version version;
    private Source delegate;
    private FSDataInputStream stream;
    private boolean closed;

    BlockSource(Version version) {
      this.version = version;
    }

    @Override
    public Version read(long offset, byte[]... parts) throws IOException {
      return connect().read(offset, parts);
    }

    private synchronized Source connect() throws IOException {
      if (closed) {
        throw new ClosedChannelException();
      }
      if (delegate == null) {
        verified(version, this::openStream);
        FSDataInputStream in = stream;
        delegate =
            in instanceof HdfsDataInputStream
                ? (offset, parts) -> readBlocks(in, offset, parts)
                : HdfsStore.super.open(version);
      }
      return delegate;
    }

    private void openStream() throws IOException {
      closeStream();
      stream = files.open(version.path, STREAM_BUFFER);
      if (stream instanceof HdfsDataInputStream hdfs) {
        hdfs.getAllBlocks();
      }
    }

    private Version readBlocks(FSDataInputStream in, long offset, byte[]... parts)
        throws IOException {
      try {
        for (byte[] part : parts) {
          in.readFully(offset, part);
          offset += part.length;
        }
        return version;
      } catch (IOException e) {
        requireCurrent(version);
        throw e;
      }
    }

    @Override
    public synchronized void close() throws IOException {
      closed = true;
      closeStream();
    }

    private void closeStream() throws IOException {
      if (stream != null) {
        stream.close();
      }
    }
  }

  @Override
  void requireWritable(Path path) throws IOException {
    try {
      files.access(path, FsAction.WRITE);
    } catch (RuntimeException e) {
      // For a local file Hadoop runs ls, which fails if it has gone.
      throw files.exists(path) ? new IOException(e) : Errno.ENOENT.exception();
    }
  }

  @Override
  boolean appends(Version current) throws IOException {
    return super.appends(current)
        && !current.status.isErasureCoded()
        && !(isWeb && lacksReplicas(current));
  }

  /** Under WebHDFS a data node appends, by its own settings, and gives up on such a block. */
  private boolean lacksReplicas(Version version) throws IOException {
    BlockLocation[] last = files.getFileBlockLocations(version.path, version.size() - 1, 1);
    return last.length > 0 && last[0].getHosts().length < version.status.getReplication();
  }

  /** Under WebHDFS the lease is a data node's, which stops renewing it. */
  @Override
  Upload append(Version current) throws IOException {
    if (isWeb || !(current.status instanceof HdfsFileStatus status)) {
      return super.append(current);
    }
    long file = status.getFileId();
    Action release = () -> leases.release(file, () -> client(current.path));
    try {
      Upload upload = leases.take(file, () -> super.append(current));
      return new Upload(upload.out(), upload.publish(), release);
    } catch (IOException | RuntimeException e) {
      // The client may fail after it has got the lease, as when the last block has no replica.
      if (!StoreErrors.is(e, Errno.EBUSY) && !StoreErrors.is(e, Errno.EACCES)) {
        release.run();
      }
      throw e;
    }
  }

  /** The very one that writes the file, since a lease is one client's. */
  private DFSClient client(Path file) throws IOException {
    if (files instanceof DistributedFileSystem hdfs) {
      return hdfs.getClient();
    }
    URI store = locateName(file).files().getUri();
    for (FileSystem child : files.getChildFileSystems()) {
      if (child instanceof DistributedFileSystem hdfs && hdfs.getUri().equals(store)) {
        return hdfs.getClient();
      }
    }
    throw new IOException("no client of HDFS has " + file);
  }

  @Override
  void close() {
    leases.close();
  }

  @Override
  Version appended(Version before) throws IOException {
    return before.status instanceof HdfsFileStatus ? requireCurrent(before) : get(before.path);
  }

  @Override
  void inherit(Path temporary, Upload.Target target) throws IOException {
    if (target.current() == null || !(target.current().status instanceof HdfsFileStatus)) {
      return;
    }
    FileStatus old = target.current().status;
    if (old.hasAcl()) {
      files.removeAcl(temporary);
      files.modifyAclEntries(temporary, files.getAclStatus(target.path()).getEntries());
      files.setPermission(temporary, old.getPermission());
    }
    if (old.getLen() > 0 && files.hasPathCapability(temporary, CommonPathCapabilities.FS_XATTRS)) {
      for (Map.Entry<String, byte[]> xattr : files.getXAttrs(target.path()).entrySet()) {
        files.setXAttr(temporary, xattr.getKey(), xattr.getValue());
      }
    }
    FileStatus made = files.getFileStatus(temporary);
    if (!made.getGroup().equals(old.getGroup())) {
      // If this is refused, so is the write: the permissions would let another group in.
      files.setOwner(temporary, null, old.getGroup());
    }
    if (!made.getOwner().equals(old.getOwner())) {
      try {
        files.setOwner(temporary, old.getOwner(), null);
      } catch (AccessControlException notSuperuser) {
        // The file becomes its writer's, as when an editor saves it.
      }
    }
  }
}
