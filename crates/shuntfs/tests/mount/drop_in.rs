//! `shunt mergerfs`, `shunt bindfs` and `shunt loggedfs`, and the options that fstab lines carry.

#[test]
fn a_link_by_a_tools_name_takes_its_command_line() {
    let t = scratch!();
    t.expect(
        r#"for tool in mergerfs bindfs; do ln -s "$(command -v shunt)" $tool; done; mkdir b; touch s/1 b/2
           printf '\xef\xbb\xbf# pool\r\nbranches = %s\r\ncategory.create=ff\r\nminfreespace=1M\r\n' $PWD/b:$PWD/s > pool.ini
           ./mergerfs -o config=pool.ini,use_ino,cache.files=partial,dropcacheonclose=true,threads=2,fsname=pool m
           touch m/3; ls b | xargs; findmnt -no FSTYPE,SOURCE m; fusermount3 -u m
           ./bindfs -u 2001 -g 2002 -p 0640,a+X -r s m; stat -c '%u %g %a' m/1; error touch m/4; umount m
           for option in symlinkify=true link_cow=true nonsense=1; do ./mergerfs -o $option s m 2>&1 | grep -c "${option%=*}" || true; done"#,
        &["2 3", "fuse.mergerfs pool", "2001 2002 640", "Read-only file system", "1", "1", "1"],
    );
}

#[test]
fn bindfs_resolves_links_and_shows_what_the_source_allows() {
    let t = scratch!();
    t.expect(
        "echo text > target; ln -s ../target s/link; ln -s nowhere s/broken; touch -d @5 s/f; ln s/f s/g
         shunt bindfs --resolve-symlinks --ctime-from-mtime --hide-hard-links s m
         stat -c %F m/link; cat m/link; stat -c '%Z %h' m/f; rm m/link; cat target; umount m
         shunt bindfs --resolve-symlinks --resolved-symlink-deletion=deny s m; ln -s ../target s/link; error rm m/link; umount m
         shunt bindfs --realistic-permissions -p a+rwx s m; stat -c %a m/f; umount m
         shunt bindfs --uid-offset=100 --read-rate=1G --write-rate=1G s m; echo new > m/f; cat m/f; stat -c %u m/f",
        &["regular file", "text", "5 1", "text", "Operation not permitted", "666", "new", "100"],
    );
}

#[test]
fn mirror_only_is_decided_for_each_caller_while_both_are_busy() {
    let t = scratch!();
    t.expect(
        "install -m 600 /dev/null s/f; echo secret > s/f; shunt bindfs --mirror-only=2001 s m
         ada bash -c 'for _ in {1..600}; do read -r < m/f || exit; done' & insider=$!
         bob bash -c 'for _ in {1..600}; do read -r < m/f && echo leaked; done; true' 2> /dev/null
         wait $insider; ada stat -c %u m/f",
        &["2001"],
    );
}

#[test]
fn loggedfs_writes_its_lines_and_follows_its_rules() {
    let t = scratch!();
    t.expect(
        r#"cat > rules.xml <<'XML'
<?xml version="1.0" encoding="UTF-8"?>
<loggedFS logEnabled="true" printProcessName="true">
  <includes><include extension=".*" uid="*" action="(mkdir|rmdir)" retname=".*"/></includes>
  <excludes><exclude extension=".*\.bak$" uid="*" action=".*" retname=".*"/></excludes>
</loggedFS>
XML
           shunt loggedfs -c rules.xml -l log -p $PWD/s > /dev/null; mkdir s/d s/d/e.bak; touch s/f; error rmdir s/d > /dev/null
           shunt unmount s; test -e s/f; grep -F 'pid =' log | sed -E "s|^[-0-9]+ [0-9:,]+ ||; s|$PWD||; s/pid = [0-9]+/pid = N/; s/ +/ /g""#,
        &[
            "INFO [default] mkdir /s/d 755 {SUCCESS} [ pid = N mkdir uid = 0 ]",
            "ERROR [default] rmdir /s/d {FAILURE} [ pid = N rmdir uid = 0 ]",
        ],
    );
}

#[test]
fn loggedfs_matches_the_bytes_of_a_path() {
    let t = scratch!();
    t.expect(
        r#"logged() {
             echo "<loggedFS><include extension='$1' uid='*' action='rmdir' retname='.*'/></loggedFS>" > rules.xml; rm -f log
             shunt loggedfs -c rules.xml -l log $PWD/s > /dev/null; set -- s/{a,é,B,$'\t',$'\xff',x-y}; mkdir "$@"; rmdir "$@"; shunt unmount s
             echo $(grep -aoP '/s/\K\S*(?= \{)' log)
           }
           logged '/s/\w$'; logged '/s/..$'; logged '/s/.$'; logged 'é$'; logged '/s/[é]+$'; logged '(?i)/s/b$'; logged '-\by$'
           logged '\t$'; logged '\xff$'; logged '/s/(?!a)[^B\xff\s]+$'"#,
        &["a B", "é", r"a B \t \xff", "é", "é", "B", "x-y", r"\t", r"\xff", "é x-y"],
    );
}

#[test]
fn the_generic_options_are_taken_and_can_be_changed() {
    let t = scratch!();
    t.expect(
        r#"ln -s "$(command -v shunt)" mount.shunt; has() { findmnt -no OPTIONS m | tr , '\n' | grep -cxE "$1"; }
           ./mount.shunt mirror:$PWD/s m -o defaults,nodiratime,lazytime,sync,dirsync,noexec,nofail,_netdev,x-systemd.automount
           has 'nodiratime|lazytime|sync|dirsync|noexec'; echo text > m/f
           soon ./mount.shunt mirror:$PWD/s m -o remount,ro; error touch m/g
           ./mount.shunt mirror:$PWD/s m -o remount,rw; touch m/g; grep -c " $PWD/m " /proc/mounts; umount m
           ./mount.shunt $PWD/s:$PWD/b m -o category.create=ff 2>&1 | grep -c 'kind is missing' || true"#,
        &["5", "Read-only file system", "1", "1"],
    );
}

#[test]
fn bindfs_maps_by_a_file_and_forwards_direct_io() {
    let t = scratch!();
    t.expect(
        "echo 'daemon:x:4321:4321::/:/bin/false' > passwd; touch s/f; chown 4321 s/f; head -c 8192 /dev/urandom > data
         shunt bindfs --map-passwd=passwd --forward-odirect=4096 s m; stat -c %U m/f
         dd if=data of=m/g bs=4096 oflag=direct status=none; dd if=m/g bs=4096 iflag=direct status=none | cmp - data",
        &["daemon"],
    );
}

#[test]
fn loggedfs_can_cover_the_directory_that_has_the_time_zone() {
    let t = scratch!();
    t.expect(
        "cp /usr/share/zoneinfo/Asia/Tokyo s/zone 2> /dev/null || touch s/zone; echo text > s/f
         TZ=$PWD/s/zone shunt loggedfs -l $PWD/log $PWD/s; cat s/f; shunt unmount s; grep -c 'open .*/s/f' log",
        &["text", "1"],
    );
}

#[test]
fn branches_are_globbed_as_by_mergerfs() {
    let t = scratch!();
    t.expect(
        r#"for name in 1 2 3 $'\xff'; do mkdir d$name; touch d$name/f${name/$'\xff'/x}; done
           for glob in 'd{1,2}' 'd[^1]' 'd[!12]' 'd*'; do shunt mergerfs "$PWD/$glob" m; echo $(ls m); umount m; done"#,
        &["f1 f2", "f2 f3 fx", "f3 fx", "f1 f2 f3 fx"],
    );
}

#[test]
fn a_disk_that_is_closed_to_the_caller_is_passed_over() {
    let t = scratch!();
    t.expect(
        "mkdir new; chown 2001 s; shunt mergerfs -o minfreespace=1M,category.create=rand s:new m
         ada touch m/{1..20}; ada mkdir m/d{1..20}; ls s | wc -l; error bob touch m/f",
        &["40", "Permission denied"],
    );
}

#[test]
fn copies_do_not_stay_private_where_chmod_is_ignored() {
    let t = scratch!();
    t.expect(
        "mkdir d; echo x > d/f; chown -R 2001:2001 s d
         for more in '' --create-with-perms=0660:a+D; do
             shunt bindfs --chmod-ignore $more s m; ada sh -c 'cp -a d m; echo x > m/f; sed -i s/x/y/ m/f'
             echo $(stat -c %a s/d s/d/f s/f); umount m; rm -r s/*
         done",
        &["755 644 644", "771 660 660"],
    );
}

#[test]
fn only_what_counts_in_a_file_must_be_utf8() {
    let t = scratch!();
    t.expect(
        r#"try() { printf "$1" > file; shift; error shunt "$@"; umount m 2> /dev/null || :; }
           try '# caf\xe9\nminfreespace=1.5M\n' mergerfs -o config=file,direct_io=true,nobootwait,user_xattr s m
           try 'branches=/caf\xe9\n' mergerfs -o config=file s m
           try 'nobody:x:1234:1:Ren\xe9:/:/bin/sh\n+::::::\n' bindfs --map-passwd=file --perms=0644, -o remember=10 s m
           try 'ren\xe9:x:1234:1::/:/bin/sh\n' bindfs --map-passwd=file s m
           try '<!-- r\xe8gles --><loggedFS/>' loggedfs -l log -c file $PWD/m
           try '<loggedFS><include extension="\xe8"/></loggedFS>' loggedfs -l log -c file $PWD/m"#,
        &["succeeded", "it is not UTF-8", "succeeded", "it is not UTF-8", "succeeded", "it is not UTF-8"],
    );
}
