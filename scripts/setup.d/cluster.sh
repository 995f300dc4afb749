#!/usr/bin/env bash
# What the tests across hosts need: CephFS, Redis, a false clock, and MPI programs.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

need_packages ceph-mon ceph-osd ceph-mds ceph-fuse redis-server faketime openssl python3 \
    openmpi-bin libopenmpi-dev libhdf5-openmpi-dev hdf5-tools mpich libmpich-dev iproute2 busybox-static
