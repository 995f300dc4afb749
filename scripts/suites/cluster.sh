#!/usr/bin/env bash
# Several hosts on one store, on a local directory and on CephFS, with Redis for --sync.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

cargo build --quiet --package shuntfs
python3 -B -m unittest discover --start-directory tests/cluster "$@"
