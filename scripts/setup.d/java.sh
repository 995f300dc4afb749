#!/usr/bin/env bash
# What the Java suite needs. libfuse2 is only for the real jnr-fuse, which Shunt's classes are compared with.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

libfuse2=libfuse2
if apt-cache show libfuse2t64 &>/dev/null; then libfuse2=libfuse2t64; fi
need_packages fuse3 "$libfuse2" iproute2 util-linux python3
command -v javac >/dev/null || need_packages default-jdk-headless
command -v mvn >/dev/null || need_packages maven

# For the stores' tests. Debian has no S3 server but Ceph's.
need_packages curl krb5-user python3-h5py rsync
if [[ ! -x $tools/bin/minio ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$tools/minio" --override-channels --channel conda-forge minio-server
    mkdir -p "$tools/bin"
    ln -sf ../minio/bin/minio "$tools/bin"
fi
