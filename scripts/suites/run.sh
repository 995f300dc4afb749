#!/usr/bin/env bash
# Real programs and fsx under `shunt run`: scripts/suites/run.sh [programs|fsx...]
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

[[ ${SHUNT:-} ]] || cargo build --quiet --release
shunt=${SHUNT:-${CARGO_TARGET_DIR:-$PWD/target}/release/shunt}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The files in a store that are not logged.
plain_files() (
    cd "$1"
    find . -name .shunt -prune -o -type f -print0 | xargs -0 grep -L '^This is a placeholder' | cut -c 3- | LC_ALL=C sort
)

check_programs() {
    local store=$work/programs
    tests/programs/compare --timeout 120 --dir "$store" --wrap "'$shunt' run '$store' --"
    # A flattened file passes any comparison, so each one needs its reason.
    diff <(sed -e '/^#/d' -e 's/ .*//' tests/programs/plain-files.txt) <(plain_files "$store")
    "$shunt" check "$store"
}

# exercise NAME WEIGHT...: 100,000 operations of fsx.
exercise() {
    local name=$1
    shift
    printf '%s\n' 'flen = 262144' '[weights]' {read,write}' = 10' {close_open,truncate}' = 1' {fsync,fdatasync}' = 0.01' \
        {posix_fallocate,punch_hole,sendfile,copy_file_range}' = 1' "$@" >"$work/fsx.toml"
    "$shunt" run "$work/fsx" -- fsx -f "$work/fsx.toml" -N 100000 -S 7 -P "$work" "$work/fsx/$name"
}

check_fsx() {
    exercise unmapped {mapread,mapwrite,invalidate}' = 0'
    exercise mapped 'mapread = 5' 'mapwrite = 0.2' 'invalidate = 1'
    diff <(echo mapped) <(plain_files "$work/fsx")
}

(($#)) || set -- programs fsx
for check; do
    "check_$check"
done
