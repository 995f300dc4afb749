#!/usr/bin/env bash
# Formatters and linters. Java's run in the Java suite, as part of its build.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

cargo fmt --all --check
cargo clippy --quiet --workspace --all-targets -- -D warnings
cargo clippy --quiet --package shunt-preload --features library --profile preload-dev -- -D warnings

# The program cases are fragments that `compare` runs, not scripts of their own.
mapfile -t scripts < <(grep -rlE '^#!.*(ba)?sh$|^# shellcheck shell=' .ci bench examples java/clusters packaging scripts tests \
    --exclude-dir=programs --exclude-dir=target 2>/dev/null)
shellcheck --external-sources "${scripts[@]}"

"$tools/python/bin/ruff" check --quiet .
"$tools/python/bin/ruff" format --quiet --check .
"$tools/python/bin/mypy" --strict --ignore-missing-imports --no-error-summary bench scripts

python3 scripts/test_check_imports.py --quiet
scripts/check_imports.py
