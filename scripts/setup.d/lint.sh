#!/usr/bin/env bash
# The linters that do not come with Rust.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source scripts/lib.sh

need_packages shellcheck python3-venv
if [[ ! -x $tools/python/bin/mypy ]]; then
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check 'ruff~=0.17.0' 'mypy~=1.20.0'
fi
