#!/usr/bin/env bash
# The programs and runtimes that are tried under `shunt run`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

need_packages busybox-static fio g++ gdb gfortran git hdf5-tools jq libhdf5-openmpi-dev libjemalloc2 libopenmpi-dev \
    liburing-dev make openmpi-bin perl python3 python3-h5py sqlite3
command -v gofmt >/dev/null || need_packages golang-go
command -v javac >/dev/null || need_packages default-jdk-headless
command -v node >/dev/null || need_packages nodejs
need_crate fsx 0.3.2

# The coreutils in Rust. Light optimisation inlines their system calls, and builds several times faster.
CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
    need_crate coreutils 0.12.0 --no-default-features --features cat,cp,dd,head,tail,tee,wc
