# shellcheck shell=bash
# Linking against the oldest glibc that Shunt serves, on a machine that has a newer one.

oldest_glibc=2.28

# oldest_sysroot MACHINE: prints a directory that holds that glibc. SHUNT_SYSROOT can name one.
oldest_sysroot() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/shunt-sysroots/$1-$oldest_glibc
    local sysroot=${SHUNT_SYSROOT:-$prefix/$1-conda-linux-gnu/sysroot}
    if [[ ! ${SHUNT_SYSROOT:-} && ! -e $sysroot/usr/lib64/libc.so ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "glibc $oldest_glibc comes from conda-forge: install micromamba, or set SHUNT_SYSROOT" >&2
            return 1
        fi
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
            "sysroot_linux-${1/x86_64/64}=$oldest_glibc" >&2 || return
    fi
    echo "$sysroot"
}

# link_flags SYSROOT: prints the C compiler's flags for it, one a line.
link_flags() {
    # The compiler's own libgcc_s wants a newer glibc, but is not the one that will be loaded.
    printf '%s\n' "--sysroot=$1" "-B$1/usr/lib64" "-L$1/usr/lib64" "-L$1/lib64" -Wl,--allow-shlib-undefined
}

# build_for_oldest_glibc MACHINE CARGO_ARGUMENT...
# Symbols get their versions at the last link, so the rest of an ordinary build is reused.
build_for_oldest_glibc() {
    local sysroot flags
    sysroot=$(oldest_sysroot "$1") || return
    mapfile -t flags < <(link_flags "$sysroot")
    cargo rustc --quiet --locked --package shuntfs --bin shunt "${@:2}" -- "${flags[@]/#/-Clink-arg=}"
}

# glibc_needed_by BINARY: prints the oldest glibc that can run it.
glibc_needed_by() {
    { readelf --version-info "$1" | grep -oP 'Name: GLIBC_\K[0-9.]+' && echo "$oldest_glibc"; } | sort -V | tail -n 1
}
