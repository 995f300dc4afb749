# shellcheck shell=bash
# What the scripts in the tests of the tools can call. They start in a scratch directory, whose store is `s`.
set -euo pipefail
umask 022

# job SCRIPT: runs it under Shunt, with these functions.
job() { shunt run "${store:-s}" --keep-logs -- bash -euo pipefail -c "$1"; }

# as USER COMMAND...: runs a command, or one of these functions, as another user.
as() { setpriv --reuid "$1" --regid "$1" --clear-groups bash -euo pipefail -c '"$@"' - "${@:2}"; }

# kind FILE...: whether each is logged or plain.
kind() { shunt info --json "$@" | jq -r 'if .logged then "logged" else "plain" end' | xargs; }

# status COMMAND...: prints all that it says, and then its exit status.
status() {
    local code=0
    "$@" 2>&1 || code=$?
    echo "status $code"
}

# refused SCRIPT: runs it under Shunt, and prints what it says, then what Shunt says, then its exit status.
refused() {
    local code=0 said
    { said=$(job "exec 2>&1; $1" 2>&1 >&3) || code=$?; } 3>&1
    printf '%s\n' "$said" "status $code"
}

# data NAME KIB: makes a file of random bytes.
data() { head -c "$2K" /dev/urandom >"$1"; }

# same ORIGINAL FILE: fails unless FILE, logged or plain, holds the same bytes.
same() { shunt cat "$2" | cmp "$1" -; }

# logs [STORE]: its logs and control files, the largest first.
logs() { find "${1:-s}/.shunt" -path '*/files/*' -printf '%s %p\n' | sort -rn | cut -d ' ' -f 2-; }

# used [STORE]: the KiB that those take.
used() { find "${1:-s}/.shunt" -path '*/files/*' -printf '%k\n' | awk '{ sum += $1 } END { print sum + 0 }'; }

# flip FILE OFFSET: changes one bit.
flip() {
    local byte
    byte=$(od -An -tu1 -j "$2" -N 1 "$1")
    printf %b "\\x$(printf %x $((byte ^ 1)))" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

# soon COMMAND...: tries it until it succeeds.
soon() {
    for _ in {1..3000}; do
        "$@" && return
        sleep 0.02
    done
    return 1
}

# disk KIND MIB DIRECTORY: mounts a new file system there, which goes with the script.
disk() {
    mkdir -p "$3"
    if [[ $1 == tmpfs ]]; then
        mount -t tmpfs -o "size=$2M" tmpfs "$3"
    else
        truncate -s "$2M" "$3.image"
        if [[ $1 == ext4 ]]; then mkfs.ext4 -q -b 4096 -I 256 -m 0 "$3.image"; else "mkfs.$1" -q "$3.image"; fi
        mount -o loop "$3.image" "$3"
    fi
}

export -f job as kind status refused data same logs used flip soon
