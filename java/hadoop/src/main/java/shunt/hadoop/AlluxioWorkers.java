package shunt.hadoop;

import alluxio.client.PositionedReadable;
import alluxio.client.block.BlockStoreClient;
import alluxio.client.block.stream.BlockInStream;
import alluxio.client.file.FileSystemContext;
import alluxio.client.file.URIStatus;
import alluxio.client.file.options.InStreamOptions;
import alluxio.conf.AlluxioConfiguration;
import alluxio.conf.InstancedConfiguration;
import alluxio.conf.PropertyKey;
import alluxio.grpc.OpenFilePOptions;
import alluxio.wire.BlockInfo;
import alluxio.wire.FileInfo;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.util.Map;

/** Connections to Alluxio's workers, for reads that need not ask the master. */
final class AlluxioWorkers implements Closeable {
  static final OpenFilePOptions READ =
      OpenFilePOptions.newBuilder().setUpdateLastAccessTime(false).build();

  private final FileSystemContext context;
  private final BlockStoreClient client;

  AlluxioWorkers(AlluxioConfiguration settings) {
    context = FileSystemContext.create(settings);
    client = BlockStoreClient.create(context);
  }

  /** On one connection, many small reads share each packet and each thread's waking. */
  static AlluxioWorkers withOneConnectionEach(AlluxioConfiguration settings) {
    InstancedConfiguration own = new InstancedConfiguration(settings.copyProperties());
    if (!settings.isSetByUser(PropertyKey.USER_NETWORK_STREAMING_MAX_CONNECTIONS)) {
      own.set(PropertyKey.USER_NETWORK_STREAMING_MAX_CONNECTIONS, 1);
    }
    return new AlluxioWorkers(own);
  }

  /**
   * Reads blocks by their ids, if the status says where they are. The client's own stream would try
   * for minutes to get those of a deleted file, or take a later file's bytes from the store below.
   */
  boolean read(URIStatus status, long offset, byte[]... parts) throws IOException {
    long blockSize = status.getBlockSizeBytes();
    FileInfo cachedOnly =
        new FileInfo()
            .setPath(status.getPath())
            .setBlockSizeBytes(blockSize)
            .setBlockIds(status.getBlockIds())
            .setFileBlockInfos(status.getFileBlockInfos());
    InStreamOptions options =
        new InStreamOptions(new URIStatus(cachedOnly), READ, context.getClusterConf(), context);
    for (byte[] part : parts) {
      for (int done = 0; done < part.length; ) {
        BlockInfo block = status.getBlockInfo(status.getBlockIds().get((int) (offset / blockSize)));
        if (block == null || block.getLocations().isEmpty()) {
          return false;
        }
        int count = (int) Math.min(part.length - done, blockSize - offset % blockSize);
        try (BlockInStream in = client.getInStream(block, options, Map.of())) {
          readFully(in, offset % blockSize, part, done, count);
        }
        done += count;
        offset += count;
      }
    }
    return true;
  }

  static void readFully(PositionedReadable in, long offset, byte[] into, int start, int length)
      throws IOException {
    for (int done = 0; done < length; ) {
      int count = in.positionedRead(offset + done, into, start + done, length - done);
      if (count <= 0) {
        throw new EOFException("Alluxio has no bytes at " + (offset + done));
      }
      done += count;
    }
  }

  @Override
  public void close() throws IOException {
    context.close();
  }
}
