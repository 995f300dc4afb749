package ru.serce.jnrfuse;

import jnr.ffi.Pointer;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.Flock;
import ru.serce.jnrfuse.struct.FuseBufvec;
import ru.serce.jnrfuse.struct.FuseFileInfo;
import ru.serce.jnrfuse.struct.FusePollhandle;
import ru.serce.jnrfuse.struct.Statvfs;
import ru.serce.jnrfuse.struct.Timespec;

/** A file system with no operations. Override those that you have; the others are not called. */
public class FuseStubFS extends AbstractFuseFS {
  @Override
  @NotImplemented
  public int getattr(String path, FileStat stat) {
    return 0;
  }

  @Override
  @NotImplemented
  public int readlink(String path, Pointer target, long size) {
    return 0;
  }

  @Override
  @NotImplemented
  public int mknod(String path, long mode, long device) {
    return create(path, mode, null);
  }

  @Override
  @NotImplemented
  public int mkdir(String path, long mode) {
    return 0;
  }

  @Override
  @NotImplemented
  public int unlink(String path) {
    return 0;
  }

  @Override
  @NotImplemented
  public int rmdir(String path) {
    return 0;
  }

  @Override
  @NotImplemented
  public int symlink(String target, String path) {
    return 0;
  }

  @Override
  @NotImplemented
  public int rename(String from, String to) {
    return 0;
  }

  @Override
  @NotImplemented
  public int link(String existing, String path) {
    return 0;
  }

  @Override
  @NotImplemented
  public int chmod(String path, long mode) {
    return 0;
  }

  @Override
  @NotImplemented
  public int chown(String path, long uid, long gid) {
    return 0;
  }

  @Override
  @NotImplemented
  public int truncate(String path, long size) {
    return 0;
  }

  @Override
  @NotImplemented
  public int open(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int read(String path, Pointer into, long size, long offset, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int write(String path, Pointer data, long size, long offset, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int statfs(String path, Statvfs space) {
    return 0;
  }

  @Override
  @NotImplemented
  public int flush(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int release(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int fsync(String path, int dataOnly, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int setxattr(String path, String name, Pointer value, long size, int flags) {
    return 0;
  }

  @Override
  @NotImplemented
  public int getxattr(String path, String name, Pointer value, long size) {
    return 0;
  }

  @Override
  @NotImplemented
  public int listxattr(String path, Pointer names, long size) {
    return 0;
  }

  @Override
  @NotImplemented
  public int removexattr(String path, String name) {
    return 0;
  }

  @Override
  @NotImplemented
  public int opendir(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int readdir(
      String path, Pointer listing, FuseFillDir filler, long offset, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int releasedir(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public int fsyncdir(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  @NotImplemented
  public Pointer init(Pointer connection) {
    return null;
  }

  @Override
  @NotImplemented
  public void destroy(Pointer fromInit) {}

  @Override
  @NotImplemented
  public int access(String path, int mask) {
    return 0;
  }

  @Override
  @NotImplemented
  public int create(String path, long mode, FuseFileInfo info) {
    return -ErrorCodes.ENOSYS();
  }

  @Override
  @NotImplemented
  public int ftruncate(String path, long size, FuseFileInfo info) {
    return truncate(path, size);
  }

  @Override
  @NotImplemented
  public int fgetattr(String path, FileStat stat, FuseFileInfo info) {
    return getattr(path, stat);
  }

  @Override
  @NotImplemented
  public int lock(String path, FuseFileInfo info, int command, Flock lock) {
    return -ErrorCodes.ENOSYS();
  }

  @Override
  @NotImplemented
  public int utimens(String path, Timespec[] times) {
    return -ErrorCodes.ENOSYS();
  }

  @Override
  @NotImplemented
  public int bmap(String path, long blockSize, long index) {
    return 0;
  }

  @Override
  @NotImplemented
  public int ioctl(
      String path, int command, Pointer argument, FuseFileInfo info, long flags, Pointer data) {
    return -ErrorCodes.ENOSYS();
  }

  @Override
  @NotImplemented
  public int poll(String path, FuseFileInfo info, FusePollhandle handle, Pointer events) {
    return -ErrorCodes.ENOSYS();
  }

  @Override
  @NotImplemented
  public int write_buf(String path, FuseBufvec data, long offset, FuseFileInfo info) {
    return BufferVectors.writeThrough(this, path, data, offset, info);
  }

  @Override
  @NotImplemented
  public int read_buf(String path, Pointer result, long size, long offset, FuseFileInfo info) {
    return BufferVectors.readThrough(this, path, result, size, offset, info);
  }

  @Override
  @NotImplemented
  public int flock(String path, FuseFileInfo info, int operation) {
    return -ErrorCodes.ENOSYS();
  }

  @Override
  @NotImplemented
  public int fallocate(String path, int mode, long offset, long length, FuseFileInfo info) {
    return -ErrorCodes.ENOSYS();
  }
}
