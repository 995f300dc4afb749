#!/usr/bin/env bash
# Every crate's own tests.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

cargo test --quiet --workspace --no-fail-fast
