#!/usr/bin/env bash
# pjdfstest, fsx and the program cases on real mounts: scripts/suites/mount.sh [posix|fsx|programs|nfs]...
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

if ((EUID != 0)) && sudo -n true 2>/dev/null; then
    cargo build --quiet --release
    exec sudo env "PATH=$PATH" "CI=${CI:-}" "SHUNT_TEST_TOOLS=$tools" SHUNT_BUILT=1 bash "$0" "$@"
fi
if ((EUID != 0)) || [[ ! -w /dev/fuse ]]; then
    echo "SKIPPED: the mount suite needs root and /dev/fuse" >&2
    [[ ${CI:-} != true ]]
    exit
fi
[[ ${SHUNT_BUILT:-} ]] || cargo build --quiet --release

repository=$PWD
shunt=${CARGO_TARGET_DIR:-$repository/target}/release/shunt
work=$(mktemp -d)
chmod 755 "$work"
mountpoint=$work/mount
mkdir "$mountpoint"
trap '"$shunt" unmount --force "$mountpoint" 2>/dev/null || true; rm -rf --one-file-system "$work"' EXIT

cat >"$work/fsx.toml" <<'TOML'
flen = 1048576
[weights]
close_open = 2
read = 10
write = 10
mapread = 5
mapwrite = 2
invalidate = 1
truncate = 2
fsync = 0.1
fdatasync = 0.1
posix_fallocate = 1
punch_hole = 1
sendfile = 1
copy_file_range = 1
TOML

# on KIND OPTIONS COMMAND...: runs COMMAND on a fresh mount, and shows its output if it fails.
on() {
    local kind=$1 options=$2 source=$work/a watchdog status=0
    shift 2
    rm -rf "$work/a" "$work/b"
    mkdir -m 755 "$work/a" "$work/b"
    [[ $kind != union ]] || source=$work/a:$work/b
    "$shunt" mount "$kind" "$source" "$mountpoint" -o "$options"
    # A call stuck in FUSE ignores signals; only cutting the connection frees it.
    set -m
    { sleep 200 && umount -f "$mountpoint"; } &>/dev/null &
    watchdog=$!
    disown
    set +m
    "$@" &>"$work/output" || status=$?
    kill -- "-$watchdog" 2>/dev/null || true
    if ((status == 0)); then
        echo "ok: $1 on $kind -o $options: $(tail -n 1 "$work/output")"
    else
        grep -v ' ok$' "$work/output" | tail -n 60
        echo "FAILED: $1 on $kind -o $options"
        failed=1
    fi
    "$shunt" unmount "$mountpoint"
    [[ $kind != log ]] || "$shunt" check "$source" >/dev/null || failed=1
}

posix() (
    cd "$mountpoint"
    pjdfstest -c "$repository/tests/pjdfstest.toml" -p "$mountpoint"
)

exerciser() {
    fsx -f "$work/fsx.toml" -N 5000 -S 7 -P "$work" "$mountpoint/fsx"
}

programs() {
    tests/programs/compare --timeout 90 --dir "$mountpoint"
}

check_posix() {
    on mirror allow_other posix
    on mirror allow_other,cache=exclusive posix
    SHUNT_FUSE_WITHOUT=all on mirror allow_other,cache=none posix
    on bind allow_other posix
    # Not a path-preserving policy, so that one test's files lie in both branches.
    on union allow_other,category.create=rand posix
    on log allow_other posix
    on log allow_other,cache=exclusive posix
}

check_fsx() {
    on mirror cache=auto exerciser
    on mirror nopassthrough exerciser
    on mirror direct_io exerciser
    on bind perms=a+rw exerciser
    on union category.create=mfs exerciser
    on log cache=auto exerciser
    on log cache=exclusive exerciser
}

check_programs() {
    on mirror cache=auto programs
    on log cache=auto programs
}

# Only by name: it boots a virtual machine.
check_nfs() {
    scripts/nfs.sh -- env "SHUNT=$shunt" bash tests/mount-over-nfs.sh || failed=1
}

failed=0
(($#)) || set -- posix fsx programs
for check; do
    "check_$check"
done
((failed == 0))
