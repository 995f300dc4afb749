"""Makes one random sequence of calls in a plain directory and through doors, and compares each result.

sequence.py SEED STEPS PLAIN STORE DOOR...

A door is a shell command with {} for the program to start. Each call goes through a random door, and
a descriptor stays with the door that opened it. Now and then a file in STORE is flattened, unless
STORE is empty.
"""

import ctypes
import errno
import os
import random
import shlex
import stat
import subprocess
import sys
import zlib

NAMES = ["a", "b", "c", "d", "d/a", "d/b", "e", "e/a"]
SLOTS = 6
OLD = 1_000_000_000
PUNCH_HOLE, ZERO_RANGE, KEEP_SIZE = 0x2, 0x10, 0x1
fds = {}


def data(seed, length):
    return random.Random(seed).randbytes(length)


def digest(content):
    return len(content), zlib.crc32(content)


def facts(status):
    """What does not depend on the clock or the disk's layout."""
    if not stat.S_ISREG(status.st_mode):
        return oct(status.st_mode)
    return oct(status.st_mode), status.st_size, status.st_nlink, status.st_mtime == OLD


def reopen(slot, name, flags):
    fds[slot] = os.open(name, flags, 0o644)
    if stat.S_ISDIR(os.fstat(fds[slot]).st_mode):
        os.close(fds.pop(slot))
        return "a directory"


def whole(name):
    with open(name, "rb") as file:
        return digest(file.read())


def allocate(fd, mode, offset, length):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.fallocate(fd, mode, ctypes.c_long(offset), ctypes.c_long(length)):
        raise OSError(ctypes.get_errno(), "fallocate")


def copy(source, offset, target, to, length):
    """`copy_file_range` may stop early."""
    done = 0
    while done < length and (count := os.copy_file_range(source, target, length - done, offset + done, to + done)):
        done += count
    return done


def serve():
    for line in sys.stdin:
        try:
            print(repr(eval(line)), flush=True)
        except OSError as error:
            print(errno.errorcode[error.errno], flush=True)


class Door:
    def __init__(self, command):
        self.command = command
        program = shlex.join([sys.executable, os.path.abspath(__file__)])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command.format(program), shell=True, text=True, **pipes)

    def ask(self, call):
        print(call, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def end(self):
        self.process.stdin.close()
        assert self.process.wait() == 0, self.command


def amount(chance):
    return chance.choice([chance.randrange(1, 200), chance.randrange(1, 9000), chance.randrange(1, 300_000), 331])


def by_name(chance):
    name, other = repr(chance.choice(NAMES)), repr(chance.choice(NAMES))
    directory = repr(chance.choice("de"))
    calls = {
        f"facts(os.stat({name}))": 6,
        f"whole({name})": 6,
        f"os.truncate({name}, {amount(chance)})": 1,
        f"os.rename({name}, {other})": 2,
        f"os.link({name}, {other})": 2,
        f"os.unlink({name})": 3,
        f"os.mkdir({directory})": 2,
        f"os.rmdir({name})": 1,
        f"os.chmod({name}, {chance.choice([0o700, 0o755])})": 1,
        f"os.utime({name}, (OLD, OLD))": 2,
        f"sorted(os.listdir({chance.choice(['.', 'd'])!r}))": 1,
    }
    return chance.choices(list(calls), list(calls.values()))[0]


def by_descriptor(chance, slot, flags, other):
    fd, offset, length = f"fds[{slot}]", amount(chance), amount(chance)
    content = f"data({chance.randrange(1 << 30)}, {length})"
    calls = {
        f"os.write({fd}, {content})": 6,
        f"os.pwrite({fd}, {content}, {offset})": 5,
        f"digest(os.pread({fd}, {length}, {offset}))": 5,
        f"facts(os.fstat({fd}))": 4,
        f"os.lseek({fd}, 0, os.SEEK_END)": 1,
        f"os.ftruncate({fd}, {offset})": 1,
        f"allocate({fd}, {chance.choice([0, PUNCH_HOLE | KEEP_SIZE, ZERO_RANGE])}, {offset}, {length})": 1,
        f"os.fsync({fd})": 0.1,
    }
    # After an append through a mount, the kernel's position ignores what other doors wrote meanwhile.
    if not flags & os.O_APPEND:
        calls[f"digest(os.read({fd}, {length}))"] = 3
        calls[f"os.lseek({fd}, {chance.randrange(-500, 500)}, os.SEEK_CUR)"] = 1
        # The kernel cuts a copy at the size that it saw last.
        calls[f"os.fstat({fd}) and copy({fd}, {offset}, fds[{other}], {400_000 + amount(chance)}, {length % 9000})"] = 1
    return chance.choices(list(calls), list(calls.values()))[0]


def compare(seed, steps, plain, store, *commands):
    chance, history, opened = random.Random(int(seed)), [], {}
    reference, doors = Door(f"cd {plain} && {{}}"), [Door(command) for command in commands]

    def check(door, call):
        expected, actual = reference.ask(call), door.ask(call)
        history.append(f"{door.command}: {call} = {actual}")
        if actual != expected:
            sys.exit("\n".join([*history[-40:], f"seed {seed}, call {len(history)}: expected {expected}"]))
        return actual

    for _ in range(int(steps)):
        slot, door, draw = chance.randrange(SLOTS), chance.choice(doors), chance.random()
        if draw < 0.3:
            check(door, by_name(chance))
        elif draw < 0.304 and store:
            name = os.path.join(store, chance.choice(NAMES))
            if os.path.isfile(name):
                history.append(f"shunt flatten {name}")
                subprocess.run(["shunt", "flatten", name], check=True, stdout=subprocess.DEVNULL)
        elif slot not in opened:
            flags = chance.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
            for flag, likelihood in (os.O_CREAT, 0.7), (os.O_TRUNC, 0.15), (os.O_APPEND, 0.2), (os.O_EXCL, 0.05):
                flags |= flag * (chance.random() < likelihood)
            if check(door, f"reopen({slot}, {chance.choice(NAMES)!r}, {flags})") == "None":
                opened[slot] = door, flags
        elif draw < 0.37:
            check(opened.pop(slot)[0], f"os.close(fds.pop({slot}))")
        else:
            door, flags = opened[slot]
            other = chance.choice([other for other, (its, _) in opened.items() if its is door])
            check(door, by_descriptor(chance, slot, flags, other))

    for door in doors:
        for name in NAMES:
            check(door, f"whole({name!r})")
    for door in [reference, *doors]:
        door.end()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        serve()
    else:
        compare(*sys.argv[1:])
