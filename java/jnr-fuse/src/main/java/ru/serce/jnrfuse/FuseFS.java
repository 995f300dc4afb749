package ru.serce.jnrfuse;

import jnr.ffi.Pointer;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.Flock;
import ru.serce.jnrfuse.struct.FuseBufvec;
import ru.serce.jnrfuse.struct.FuseFileInfo;
import ru.serce.jnrfuse.struct.FusePollhandle;
import ru.serce.jnrfuse.struct.Statvfs;
import ru.serce.jnrfuse.struct.Timespec;

/**
 * The operations of libfuse 2's high-level API. They return 0 or a count, or a negated error
 * number.
 *
 * <p>{@link #lock}, {@link #flock}, {@link #ioctl}, {@link #poll} and {@link #bmap} are never
 * called: the kernel keeps the locks itself, and refuses or emulates the others.
 */
public interface FuseFS extends Mountable {
  int getattr(String path, FileStat stat);

  int readlink(String path, Pointer target, long size);

  int mknod(String path, long mode, long device);

  int mkdir(String path, long mode);

  int unlink(String path);

  int rmdir(String path);

  int symlink(String target, String path);

  int rename(String from, String to);

  int link(String existing, String path);

  int chmod(String path, long mode);

  int chown(String path, long uid, long gid);

  int truncate(String path, long size);

  int open(String path, FuseFileInfo info);

  int read(String path, Pointer into, long size, long offset, FuseFileInfo info);

  int write(String path, Pointer data, long size, long offset, FuseFileInfo info);

  int statfs(String path, Statvfs space);

  int flush(String path, FuseFileInfo info);

  int release(String path, FuseFileInfo info);

  int fsync(String path, int dataOnly, FuseFileInfo info);

  int setxattr(String path, String name, Pointer value, long size, int flags);

  int getxattr(String path, String name, Pointer value, long size);

  int listxattr(String path, Pointer names, long size);

  int removexattr(String path, String name);

  int opendir(String path, FuseFileInfo info);

  int readdir(String path, Pointer listing, FuseFillDir filler, long offset, FuseFileInfo info);

  int releasedir(String path, FuseFileInfo info);

  int fsyncdir(String path, FuseFileInfo info);

  Pointer init(Pointer connection);

  void destroy(Pointer fromInit);

  int access(String path, int mask);

  int create(String path, long mode, FuseFileInfo info);

  int ftruncate(String path, long size, FuseFileInfo info);

  int fgetattr(String path, FileStat stat, FuseFileInfo info);

  int lock(String path, FuseFileInfo info, int command, Flock lock);

  int utimens(String path, Timespec[] times);

  int bmap(String path, long blockSize, long index);

  int ioctl(
      String path, int command, Pointer argument, FuseFileInfo info, long flags, Pointer data);

  int poll(String path, FuseFileInfo info, FusePollhandle handle, Pointer events);

  int write_buf(String path, FuseBufvec data, long offset, FuseFileInfo info);

  int read_buf(String path, Pointer result, long size, long offset, FuseFileInfo info);

  int flock(String path, FuseFileInfo info, int operation);

  int fallocate(String path, int mode, long offset, long length, FuseFileInfo info);
}
