"""Makes one random sequence of calls, as several users, through Shunt and through the tool that it stands in for.

peers.py SEED STEPS LINE

LINE is the tool's command line, with {} for a directory that holds a, b, c and m, and that is shown at m.
Each result is compared, and so are the mounts and the directories beneath them.
"""

import errno
import os
import random
import stat
import subprocess
import sys

USERS = [(0, 0), (2001, 2001), (2001, 2001), (2002, 2002), (2002, 2001)]
DIRECTORIES = ["d", "e", "d/s", "e/s"]
FILES = [f"{directory}{name}" for directory in ["", "d/", "e/", "d/s/", "e/s/"] for name in ["f", "g.x"]]
OLD = 1_000_000_000


def populate(top, seed):
    """Each file lies in one branch, and each directory in some."""
    chance = random.Random(seed)
    for branch in "abcm":
        os.makedirs(f"{top}/{branch}")
        os.chmod(f"{top}/{branch}", 0o777)
    for name in chance.sample(FILES, 6):
        path = f"{top}/{chance.choice('aabc')}/{name}"
        os.makedirs(os.path.dirname(path), 0o777, exist_ok=True)
        write(path, os.O_CREAT, 0o666, name)
        os.chown(path, *chance.choice(USERS))


def write(path, flags, mode, text):
    fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, mode)
    try:
        return os.write(fd, text.encode())
    finally:
        os.close(fd)


def read(path):
    with open(path, "rb") as file:
        return file.read()


def facts(path):
    status = os.lstat(path)
    common = stat.filemode(status.st_mode), status.st_uid, status.st_gid
    if stat.S_ISREG(status.st_mode):
        return *common, status.st_size, status.st_mtime == OLD
    return (*common, os.readlink(path)) if stat.S_ISLNK(status.st_mode) else common


def tree(top):
    found = {}
    for directory, directories, files in os.walk(top):
        for name in directories + files:
            path = f"{directory}/{name}"
            is_file = stat.S_ISREG(os.lstat(path).st_mode)
            found[os.path.relpath(path, top)] = facts(path), is_file and attempt(lambda path=path: read(path))
    return found


def attempt(call):
    try:
        return call()
    except OSError as error:
        return errno.errorcode[error.errno]


def draw(chance):
    file, other = (repr(chance.choice(FILES)) for _ in range(2))
    directory, second = (repr(chance.choice(DIRECTORIES)) for _ in range(2))
    name = chance.choice([file, file, directory])
    flags = chance.choice([os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_CREAT | os.O_TRUNC, os.O_APPEND])
    calls = {
        f"write({file}, {flags}, {chance.choice([0o666, 0o644, 0o600, 0o755])}, '{chance.random()}')": 8,
        f"read({file})": 4,
        f"facts({name})": 4,
        f"sorted(os.listdir({directory}))": 2,
        f"os.access({name}, {chance.choice([os.R_OK, os.W_OK, os.X_OK])}, effective_ids=True)": 1,
        f"os.mkdir({directory}, {chance.choice([0o777, 0o777, 0o775])})": 4,
        f"os.rmdir({directory})": 2,
        f"os.unlink({file})": 4,
        f"os.rename({file}, {other})": 3,
        f"os.rename({directory}, {second})": 1,
        f"os.link({file}, {other})": 1,
        f"os.symlink('nowhere', {file})": 0.5,
        f"os.truncate({file}, {chance.randrange(30)})": 1,
        f"os.chmod({file}, {chance.choice([0o666, 0o640, 0o755, 0o400])})": 2,
        f"os.chmod({directory}, {chance.choice([0o777, 0o777, 0o755])})": 1,
        f"os.lchown({name}, {chance.choice([-1, 2001, 2002])}, {chance.choice([-1, 2001, 2002])})": 2,
        f"os.utime({file}, (OLD, OLD))": 1,
        f"os.setxattr({file}, 'user.k', b'{chance.randrange(9)}')": 1,
        f"os.getxattr({file}, 'user.k')": 1,
    }
    return chance.choices(list(calls), list(calls.values()))[0]


def perform(top, user, call):
    os.chdir(f"{top}/m")
    os.setegid(user[1])
    os.seteuid(user[0])
    try:
        return attempt(lambda: eval(call))
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.chdir("/")


def compare(seed, steps, line):
    os.umask(0)
    os.setgroups([])
    ours, theirs = tops = [os.path.abspath(name) for name in ["ours", "theirs"]]
    for top, program in (ours, "shunt "), (theirs, ""):
        populate(top, seed)
        subprocess.run(program + line.replace("{}", top), shell=True, check=True, stdout=subprocess.DEVNULL)
    chance, history, succeeded = random.Random(seed), [], 0

    def require(what, actual, expected):
        if actual != expected:
            sys.exit("\n".join([*history[-12:], f"{line}, seed {seed}, {what}: {actual}, not {expected}"]))

    def compare_trees(names):
        for name in names:
            actual, expected = (tree(f"{top}/{name}") for top in tops)
            for path in sorted(actual.keys() | expected.keys()):
                require(f"{name}/{path}", actual.get(path), expected.get(path))

    for step in range(int(steps)):
        user, call = chance.choice(USERS), draw(chance)
        actual = perform(ours, user, call)
        # mergerfs removes a directory's empty copies even as it refuses. Shunt changes nothing then.
        if actual == "ENOTEMPTY":
            last_name = call.split("'")[-2]
            require(f"{last_name} has names", True, bool(os.listdir(f"{theirs}/m/{last_name}")))
            continue
        expected = perform(theirs, user, call)
        history.append(f"{user}: {call} = {actual}")
        require("the last call", actual, expected)
        succeeded += not isinstance(actual, str)
        compare_trees("abcm" if step % 50 == 0 else "abc")
    compare_trees("abcm")
    assert succeeded > int(steps) / 10, "nearly every call was refused"


if __name__ == "__main__":
    compare(*sys.argv[1:])
