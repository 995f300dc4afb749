# shellcheck shell=bash
# Shared by the set-up scripts and the suites, which run from the repository's root.

# Tools that Debian does not package are installed here, outside the checkout.
tools=${SHUNT_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/shunt-test-tools}
export PATH=$tools/bin:$PATH

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need_packages NAME...: installs the Debian packages that are missing.
need_packages() {
    local name missing=()
    for name; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=600 "${missing[@]}"
}

# need_crate NAME VERSION [OPTION...]: installs a program from crates.io if it is missing.
need_crate() {
    [[ -x $tools/bin/$1 ]] || cargo install --quiet --root "$tools" --version "$2" "${@:3}" "$1"
}
