"""Every way to change a file or to look at it, for the interpreter of the harness to call."""

import array
import ctypes
import fcntl
import mmap
import os
import random
import subprocess
import termios
import zlib

LIBC = ctypes.CDLL(None, use_errno=True)
PUNCH_HOLE = 3
name, file, log = "", -1, -1


def use(next_name):
    global name, file, log
    name = next_name
    file, log = [os.open(name, os.O_RDWR | os.O_CREAT | flags, 0o644) for flags in [0, os.O_APPEND]]


def in_memory(data):
    descriptor = os.memfd_create("data")
    os.pwrite(descriptor, data, 0)
    return os.fdopen(descriptor, "rb+", 0)


def pieces(data):
    return [(at, data[at : at + 50]) for at in range(0, len(data), 50)]


class Changes:
    """Each takes an offset and some bytes."""

    def strides(offset, data):
        return sum(os.pwrite(file, piece, offset + 2 * at) for at, piece in pieces(data))

    def writes(offset, data):
        os.lseek(file, offset, os.SEEK_SET)
        return sum(os.writev(file, [piece[:9], piece[9:]]) for _, piece in pieces(data)), os.lseek(file, 0, os.SEEK_CUR)

    def one_write(offset, data):
        return os.pwrite(file, data * 9, offset)

    def appends(_, data):
        return sum(os.write(log, piece) for _, piece in pieces(data))

    def append_by_flag(_, data):
        return os.pwritev(file, [data], 0, os.RWF_APPEND)

    def append_by_name(_, data):
        with open(name, "ab") as opened:
            return opened.write(data)

    def rewrite(_, data):
        with open(name, "wb") as opened:
            return opened.write(data)

    def ftruncate(offset, _):
        os.ftruncate(file, offset)

    def truncate_and_grow_back(offset, _):
        size = os.stat(name).st_size
        os.truncate(name, offset)
        os.truncate(name, size)

    def allocate(offset, data):
        os.posix_fallocate(file, offset, len(data))

    def punch_hole(offset, data):
        return LIBC.fallocate(file, PUNCH_HOLE, ctypes.c_long(offset), ctypes.c_long(len(data)))

    def sendfile(offset, data):
        os.lseek(file, offset, os.SEEK_SET)
        with in_memory(data) as source:
            return os.sendfile(file, source.fileno(), 0, len(data))

    def splice(offset, data):
        read_end, write_end = os.pipe()
        count = os.splice(read_end, file, os.write(write_end, data[:4000]), offset_dst=offset)
        return count, os.close(read_end), os.close(write_end)

    def copy_within(offset, data):
        return os.copy_file_range(file, file, min(len(data), offset, 4000), 0, offset)

    def store_in_mapping(offset, data):
        if size := os.fstat(file).st_size:
            with mmap.mmap(file, size) as mapping:
                mapping[offset : offset + len(data)] = data[: max(0, size - offset)]
                mapping.flush()

    def write_through_link(offset, data):
        os.link(name, f"{name}.link")
        with open(f"{name}.link", "rb+", 0) as opened:
            os.pwrite(opened.fileno(), data, offset)
        os.unlink(f"{name}.link")

    def write_under_lock(offset, data):
        fcntl.lockf(file, fcntl.LOCK_EX)
        return os.pwrite(file, data, offset), fcntl.lockf(file, fcntl.LOCK_UN)

    def write_under_another_name(offset, data):
        os.rename(name, f"{name}.away")
        return Changes.strides(offset, data), os.rename(f"{name}.away", name)

    def another_program(offset, data):
        command = ["dd", f"of={name}", "bs=50", f"seek={offset // 50}", "conv=notrunc", "status=none"]
        subprocess.run(command, input=data, check=True)

    def chmod(offset, _):
        os.chmod(name, 0o600 | offset & 0o66)

    def sync(*_):
        os.fsync(file)


class Looks:
    def read():
        return os.pread(file, 1 << 24, 0)

    def read_by_name():
        with open(name, "rb") as opened:
            return opened.read()

    def private_mapping():
        size = os.fstat(file).st_size
        return size and mmap.mmap(file, size, mmap.MAP_PRIVATE, mmap.PROT_READ)[:]

    def sendfile():
        with in_memory(b"") as copy:
            os.sendfile(copy.fileno(), file, 0, 1 << 24)
            return os.pread(copy.fileno(), 1 << 24, 0)

    def another_program():
        return subprocess.check_output(["cat", name])

    def stat():
        return [(stat.st_size, stat.st_mode) for stat in [os.stat(name)]]

    def fstat():
        return os.fstat(file).st_size

    def seek_to_end():
        return os.lseek(file, 0, os.SEEK_END)

    def bytes_left():
        os.lseek(file, 0, os.SEEK_SET)
        return array.array("i", fcntl.ioctl(file, termios.FIONREAD, bytes(4)))[0]


def change(how, seed):
    choose = random.Random(seed)
    return getattr(Changes, how)(choose.randrange(20_000), choose.randbytes(choose.choice([1, 700, 5000, 16_000])))


def look(how):
    seen = getattr(Looks, how)()
    return (len(seen), zlib.crc32(seen)) if isinstance(seen, bytes) else seen
