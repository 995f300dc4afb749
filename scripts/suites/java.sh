#!/usr/bin/env bash
# The Java library: scripts/suites/java.sh [build|newest|example|posix|stores...]
# All but `stores` run by default. The others need `build` to have run.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

# A mount namespace that another suite makes would keep our mounts alive, and their servers with them. So ours
# are in one of our own, which in turn lets go of theirs.
if [[ ! ${SHUNT_OWN_MOUNTS:-} ]] && unshare --mount true 2>/dev/null; then
    # shellcheck disable=SC2016
    SHUNT_OWN_MOUNTS=1 exec unshare --mount bash -c '
        grep -oP "^\S+ \K${TMPDIR:-/tmp}/\S+(?= fuse)" /proc/self/mounts | xargs -r umount -clq
        exec bash "$@"' - "$0" "$@"
fi

repository=$PWD
work=$(mktemp -d)
chmod 755 "$work"
mountpoint=$work/mount
mkdir "$mountpoint"
trap 'fusermount3 -uzq "$mountpoint" || true; rm -rf --one-file-system "$work"' EXIT

skip() {
    echo "SKIPPED: $1" >&2
    [[ ${CI:-} != true ]]
}

# The tests also run on a JDK 25 or newer: $SECOND_JAVA_HOME, or one that is installed.
for release in /usr/lib/jvm/*/release; do
    if [[ -z ${SECOND_JAVA_HOME:-} ]] && grep -Eqs '^JAVA_VERSION="(2[5-9]|[3-9][0-9])' "$release"; then
        export SECOND_JAVA_HOME=${release%/*}
    fi
done

# maven ARGUMENT...: shows the tests' totals, or everything if it fails or -Xcheck:jni complains.
maven() {
    if ! MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" mvn --batch-mode --no-transfer-progress "$@" &>"$work/maven" ||
        grep -rs -e 'in native method' -e 'WARNING: JNI' "$work/maven" java/tests/target/surefire-reports; then
        tail -n 200 "$work/maven"
        return 1
    fi
    grep -E 'Tests run|SKIPPED: ' "$work/maven" || true
}

# with_daemon JAVA_ARGUMENT... -- COMMAND...: runs COMMAND while java serves $mountpoint.
with_daemon() {
    local arguments=() daemon watchdog status=0
    while [[ $1 != -- ]]; do arguments+=("$1") && shift; done
    shift
    java -Xcheck:jni "${arguments[@]}" </dev/null &>"$work/daemon" &
    daemon=$!
    until grep -q " $mountpoint " /proc/self/mounts || ! kill -0 "$daemon" 2>/dev/null; do sleep 0.05; done
    # A call stuck in FUSE ignores signals; only cutting the connection frees it.
    set -m
    { sleep 600 && kill -KILL "$daemon" && umount -f "$mountpoint"; } &>/dev/null &
    watchdog=$!
    disown
    set +m
    grep -q " $mountpoint " /proc/self/mounts && "$@" &>"$work/output" || status=1
    kill "$daemon" || status=1
    wait "$daemon" || true
    kill -- "-$watchdog" || true
    if ((status)) || grep -E 'in native method|WARNING: JNI|SEVERE' "$work/daemon" || grep " $mountpoint " /proc/self/mounts; then
        grep -v ' ok$' "$work/output" "$work/daemon" -h | tail -n 80
        echo "FAILED: $*"
        return 1
    fi
    echo "ok: $1: $(tail -n 1 "$work/output")"
}

on_memory() {
    with_daemon -jar java/cli/target/shunt.jar mount mem: "$mountpoint" -o "$1" -- "${@:2}"
}

greets() {
    grep -x "Hello from $1" "$mountpoint"/*
}

posix() (
    cd "$mountpoint"
    pjdfstest -c "$repository/tests/pjdfstest.toml" -p "$mountpoint"
)

exerciser() {
    printf '%s\n' 'flen = 1048576' '[weights]' {close_open,invalidate,truncate,posix_fallocate,punch_hole}' = 1' \
        {sendfile,copy_file_range,fsync,fdatasync}' = 1' >"$work/fsx.toml"
    fsx -f "$work/fsx.toml" -N 10000 -S 7 -P "$work" "$mountpoint/fsx"
}

check_build() {
    rm -rf java/tests/target/surefire-reports
    maven -f java -Plint,clusters,tests install -Dgroups='!slow | smoke'
}

# All tests against HDFS, a KDC, MinIO and Alluxio.
check_stores() {
    maven -f java -Ptests -pl tests surefire:test -Dgroups=cluster
}

# The cluster tests have run a second mount on this JDK already.
check_newest() {
    [[ ${SECOND_JAVA_HOME:-} ]] || { skip "the second run of the tests needs JDK 25: set SECOND_JAVA_HOME" && return; }
    maven -f java -Ptests -pl tests surefire:test -Djvm="$SECOND_JAVA_HOME/bin/java" -Dgroups='!cluster' \
        -Dtest='*Test,!RandomOperationsTest,!ConnectorTest'
}

# A project outside the checkout, which finds Shunt only among the jars that `build` has installed.
check_example() (
    mkdir "$work"/{project,store}
    cp -r java/example/{pom.xml,src} "$work/project"
    echo "Hello from Hadoop" >"$work/store/hello.txt"
    cd "$work/project"
    maven compile
    [[ -w /dev/fuse ]] || { skip "running the example needs /dev/fuse" && return; }
    for name in Java Kotlin Scala Jnr Hadoop; do
        with_daemon -cp 'target/classes:target/dependency/*' "Hello${name#Java}" "$mountpoint" "file:$work/store" \
            -- greets "$name"
    done
)

check_posix() {
    [[ $EUID == 0 && -w /dev/fuse ]] || { skip "pjdfstest, fsx and the programs need root and /dev/fuse" && return; }
    on_memory allow_other posix
    on_memory cache=exclusive exerciser
    on_memory direct_io exerciser
    on_memory cache=exclusive tests/programs/compare --timeout 180 --dir "$mountpoint"
}

if (($# == 0)); then
    # Two at a time, since each waits much. Each run of this script has a mountpoint of its own.
    bash "$0" build
    bash "$0" posix &>"$work/posix" &
    posix=$! status=0
    bash "$0" newest example || status=1
    wait "$posix" || status=1
    cat "$work/posix"
    exit "$status"
fi
for check; do
    echo "-- $check"
    "check_$check"
done
