#!/usr/bin/env bash
# What the tests of the store and its tools need: copiers, small file systems, and other users.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

need_packages attr bindfs bsdutils btrfs-progs bubblewrap e2fsprogs gcc git jq mount musl-tools python3 rsync strace util-linux xfsprogs xz-utils
