#!/usr/bin/env bash
# What the mount tests need: FUSE, the peers that they compare with, and two test suites.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

need_packages fuse3 bindfs mergerfs loggedfs acl attr libacl1-dev libcap2-bin util-linux python3
need_crate pjdfstest 0.2.2
need_crate fsx 0.3.2
# For the program cases.
need_packages fio gcc git hdf5-tools libhdf5-openmpi-dev libjemalloc2 make openmpi-bin sqlite3
command -v gofmt >/dev/null || need_packages golang-go
