# shellcheck shell=bash
# Shared by the scripts that start servers.

# retry SECONDS COMMAND...: run COMMAND until it succeeds or time runs out.
retry() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}
