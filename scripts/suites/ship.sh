#!/usr/bin/env bash
# The packages, made from the release build, and the hooks on an older and a newer glibc.
# scripts/check-install and scripts/check-platforms do more, and take longer.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

cargo build --quiet --release
shunt=${CARGO_TARGET_DIR:-target}/release/shunt
scripts/check-install --binary "$shunt" tarball

if ((EUID != 0)) && ! sudo -n true 2>/dev/null || [[ ! -e /dev/fuse ]]; then
    echo "SKIPPED: installing the .deb, and mounting another glibc, need root and /dev/fuse" >&2
    [[ ${CI:-} != true ]]
    exit
fi
scripts/check-install --binary "$shunt" deb

# The cases that depend most on how libc makes its calls.
cases=(tests/programs/{async-io,cancelled-threads,descriptor-games,fork-among-threads,fortified-open}.sh
    tests/programs/{generic-syscall,locks,shell-redirect,signals-during-io,spawn-inherits,stdio}.sh)
scripts/check-platforms trixie -- "${cases[@]}"
if command -v micromamba >/dev/null || [[ ${SHUNT_SYSROOT:-} ]]; then
    scripts/check-platforms oldest-linked -- "${cases[@]}"
else
    echo "SKIPPED: glibc 2.28 needs micromamba or SHUNT_SYSROOT" >&2
fi
