#!/usr/bin/env bash
# What building the packages, installing them and unpacking another glibc need.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

need_packages binutils debian-archive-keyring fuse3 g++ man-db mmdebstrap util-linux
