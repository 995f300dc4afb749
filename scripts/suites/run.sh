#!/usr/bin/env bash
# Real programs and fsx under `shunt run`, in each of its ways: scripts/suites/run.sh [default|eager|logs|fsx...]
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

check_default() {
    tests/programs/compare --timeout 120 --dir "$work/default" --wrap "'$shunt' run '$work/default' --" --outside
}

check_eager() {
    local store=$work/eager buffered
    cat >"$work/wrap" <<TEXT
#!/bin/sh
exec '$shunt' run '$store' --eager --stats -- sh -c 'exec "\$@" 2>&3 3>&-' - "\$@" 3>&2 2>>'$work/stats'
TEXT
    chmod +x "$work/wrap"
    tests/programs/compare --timeout 120 --dir "$store" --wrap "$work/wrap" --outside
    # Plain files pass any comparison.
    buffered=$(sed -n "s|^ *$store/\([^/]*\)/.*: --eager$|\1|p" "$work/stats" | sort -u | wc -l)
    echo "$buffered cases had a buffered file"
    ((buffered >= 45))
}

check_logs() {
    local store=$work/logs
    tests/programs/compare --timeout 120 --dir "$store" --wrap "'$shunt' run '$store' --keep-logs --"
    # A flattened file passes any comparison, so each one needs its reason.
    diff <(sed -e '/^#/d' -e 's/ .*//' tests/programs/plain-files.txt) <(plain_files "$store")
    "$shunt" check "$store"
}

# exercise NAME OPTION WEIGHT...: 100,000 operations of fsx.
exercise() {
    local name=$1 option=$2
    shift 2
    printf '%s\n' 'flen = 262144' '[weights]' {read,write}' = 10' {close_open,truncate}' = 1' {fsync,fdatasync}' = 0.01' \
        {posix_fallocate,punch_hole,sendfile,copy_file_range}' = 1' "$@" >"$work/fsx.toml"
    "$shunt" run "$work/fsx" ${option:+"$option"} -- fsx -f "$work/fsx.toml" -N 100000 -S 7 -P "$work" "$work/fsx/$name"
}

check_fsx() {
    exercise unmapped --keep-logs {mapread,mapwrite,invalidate}' = 0'
    exercise mapped --keep-logs 'mapread = 5' 'mapwrite = 0.2' 'invalidate = 1'
    diff <(echo mapped) <(plain_files "$work/fsx")
    exercise default '' 'mapread = 5' 'mapwrite = 0.2' 'invalidate = 1'
    exercise eager --eager {mapread,mapwrite,invalidate}' = 0'
    exercise eager-mapped --eager 'mapread = 0.001' 'mapwrite = 0.001' 'invalidate = 0'
}

(($#)) || set -- default eager logs fsx
# Much of each check is waiting, so they run at once.
checks=()
for check; do
    "check_$check" >"$work/$check.log" 2>&1 &
    checks+=($!)
done
status=0
for check; do
    wait "${checks[0]}" || status=1
    checks=("${checks[@]:1}")
    cat "$work/$check.log"
done
((status == 0))
