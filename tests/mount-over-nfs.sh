#!/usr/bin/env bash
# Exports mounts over NFS, and uses the clients' handles after the server has dropped its caches.
# It runs inside scripts/nfs.sh: scripts/suites/mount.sh nfs
set -euo pipefail

modprobe fuse
disks=$NFS_EXPORT/disks
mkdir -p "$disks"/{a,b,c}

forget() {
    # The server keeps files open for a while, unless its exports are flushed.
    exportfs -f
    sync
    echo 2 >/proc/sys/vm/drop_caches
}

check() {
    local kind=$1 source=$2 fsid=$3 options=$4 client=$NFS_A/$1
    mkdir "$NFS_EXPORT/$kind"
    "$SHUNT" mount "$kind" "$source" "$NFS_EXPORT/$kind" -o "allow_other,$options"
    exportfs -i -o "rw,sync,no_root_squash,no_subtree_check,fsid=$fsid" "192.0.2.0/24:$NFS_EXPORT/$kind"
    mkdir -p "$client/films/old"
    echo first >"$client/films/old/film"
    exec 3>>"$client/films/old/film"
    cd "$client/films/old"
    forget
    echo second >&3
    sync film
    mv "$NFS_B/$kind/films" "$NFS_B/$kind/moved"
    forget
    echo third >&3
    exec 3>&-
    touch new
    [[ $(xargs <"$NFS_EXPORT/$kind/moved/old/film") == 'first second third' && $(echo *) == 'film new' ]]
    cd /
    echo "ok: $kind over NFS"
}

check union "$disks/a:$disks/b" 1 category.create=rand
check mirror "$disks/c" 2 rw
