//! `union`.

/// Branches with 8, 32 and 16 MiB free.
const DISKS: &str = "for disk in 1:8 2:32 3:16; do mkdir disk${disk%:*}; mount -t tmpfs -o size=${disk#*:}m,mode=755 none disk${disk%:*}; done\n";

#[test]
fn the_first_branch_hides_files_and_directories_are_joined() {
    let t = scratch!();
    t.expect(
        "mkdir -p s/d b/d b/mixed c; echo first > s/both; echo second > b/both; touch s/d/1 b/d/2 s/mixed b/mixed/hidden c/last
         shunt mount union s:b:c m; (cd m; find . -type f | sort | xargs); cat m/both
         error rmdir m/d; rm m/d/1; error rmdir m/d; rm -r m/both m/d; find s b -name both -o -name d",
        &["./both ./d/1 ./d/2 ./last ./mixed", "first", "Directory not empty", "Directory not empty"],
    );
}

#[test]
fn a_directory_replaced_behind_the_mount_is_looked_up_again() {
    let t = scratch!();
    t.expect(
        "mkdir s/d; shunt mount union s m -o cache=exclusive; stat m/d > /dev/null; sleep 1.1
         mkdir -p s/elsewhere; echo new > s/elsewhere/f; rmdir s/d; ln -s elsewhere s/d; cat m/d/f",
        &["new"],
    );
}

#[test]
fn each_policy_picks_its_branch() {
    let t = scratch!();
    t.sh(&format!("{DISKS} mkdir disk1/d disk3/d"));
    for (options, disk) in [
        ("category.create=ff", "disk1"),
        ("category.create=mfs", "disk2"),
        ("category.create=lfs", "disk1"),
        ("category.create=epmfs", "disk3"),
        ("rw", "disk3"),
        ("category.create=ff,minfreespace=10M", "disk2"),
        ("category.create=lfs,minfreespace=10M", "disk3"),
        ("category.create=pfrd,minfreespace=20M", "disk2"),
    ] {
        let script = format!(
            "shunt mount union 'disk*' m -o {options}; touch m/d/f; shunt unmount m; ls disk*/d/f; rm -r disk*/d/f; rm -rf disk2/d"
        );
        assert_eq!(t.sh(&script), format!("{disk}/d/f"), "{options}");
    }
    t.expect(
        "shunt mount union 'disk*' m -o category.create=pfrd; touch m/{1..300}; ls m | wc -l
         (( $(ls disk2 | wc -l) > $(ls disk1 | wc -l) && $(ls disk1 | wc -l) > 1 )); shunt unmount m
         shunt mount union 'disk*' m -o minfreespace=1G; error touch m/no; shunt unmount m
         shunt mount union disk1=RW,9M:disk3 m -o category.create=ff; touch m/own; ls disk*/own",
        &["301", "No space left on device", "disk3/own"],
    );
}

#[test]
fn statfs_adds_each_file_system_once() {
    let t = scratch!();
    t.expect(
        &format!("{DISKS} mkdir disk1/a disk1/b; shunt mount union disk1/a:disk1/b:disk2:disk3=RO m; df -m --output=size,avail m | tail -n 1 | xargs"),
        &["56 56"],
    );
}

#[test]
fn read_only_and_no_create_branches_keep_their_word() {
    let t = scratch!();
    t.expect(
        "mkdir -p ro/d nc/e; echo ro > ro/d/f; echo nc > nc/e/f; touch nc/e/goes
         shunt mount union ro=RO:nc=NC:s m -o category.create=ff
         for change in 'tee m/d/f' 'rm m/d/f' 'chmod 0 m/d/f' 'mv m/d/f m/g' 'ln m/d/f m/g' 'setfattr -n user.a m/d/f' 'mv m/e/f m/d/f' 'mv m/d m/g'; do error $change; done | uniq
         echo more >> m/e/f; rm m/e/goes; touch m/d/new m/e/new; chmod 750 m/d; stat -c %a m/d ro/d
         find ro nc s -type f | sort | xargs; cat m/d/f nc/e/f; shunt unmount m
         shunt mount union ro=RO:nc=NC m; error touch m/new",
        &["Read-only file system", "750", "755", "nc/e/f ro/d/f s/d/new s/e/new", "ro", "nc", "more", "Read-only file system"],
    );
}

#[test]
fn renames_and_links_cross_branches_without_copying() {
    let t = scratch!();
    t.sh(&format!(
        "{DISKS} mkdir -p disk1/split disk2/split disk2/only/here; install -d -m 2750 -o 2001 -g 3000 disk2/only; setfacl -m u:2002:x disk2/only
         echo moved > disk1/f; echo old > disk2/only/here/f; touch disk1/split/1 disk2/split/2; echo a > disk1/a; echo b > disk2/b
         touch -d 2001-01-01 disk2/only; shunt mount union 'disk*' m"
    ));
    t.python(
        "import ctypes, os
before = os.stat('m/f').st_ino, os.stat('m/only').st_ino, os.stat('m/only').st_mtime
os.rename('m/f', 'm/only/here/f'); os.rename('m/split', 'm/only/here/whole'); os.link('m/a', 'm/only/here/a')
assert before == (os.stat('m/only/here/f').st_ino, os.stat('m/only').st_ino, os.stat('m/only').st_mtime)
assert ctypes.CDLL(None).renameat2(-100, b'm/a', -100, b'm/b', 2) == 0",
    );
    t.expect(
        "cat m/only/here/f m/a m/b; ls m/only/here/whole | xargs; find disk* -type f | sort | xargs
         stat -c '%a %u:%g' disk1/only; getfacl -cn disk1/only | grep 2002",
        &[
            "moved",
            "b",
            "a",
            "1 2",
            "disk1/b disk1/only/here/a disk1/only/here/f disk1/only/here/whole/1 disk2/a disk2/only/here/whole/2",
            "2750 2001:3000",
            "user:2002:--x",
        ],
    );
}

#[test]
fn a_part_made_behind_the_mount_shows_to_those_inside() {
    let t = scratch!();
    t.expect("mkdir s/d b; shunt mount union s:b m; cd m/d; ls; test ! -e new; mkdir ../../b/d; touch ../../b/d/new; sleep 1; ls; test -e new", &["new"]);
}

#[test]
fn policies_weigh_use_age_and_the_shared_path() {
    let t = scratch!();
    t.sh(&format!(
        "{DISKS} mkdir -p disk{{1,2,3}}/d disk1/p disk3/p disk2/p/q; touch -d 2001-01-01 disk{{1,2}}/d
         head -c 1M /dev/zero > disk1/used; head -c 2M /dev/zero > disk2/used; head -c 3M /dev/zero > disk3/used"
    ));
    for (policy, name, disks) in [
        ("newest", "d/f", "disk3"),
        ("lus", "d/f", "disk1"),
        ("lup", "d/f", "disk2"),
        ("all", "d/f", "disk1 disk2 disk3"),
        ("eplus", "p/q/f", "disk2"),
        ("mspmfs", "p/q/f", "disk2"),
    ] {
        t.expect(
            &format!(
                "shunt mount union 'disk*' m -o func.mkdir={policy}; mkdir m/{name}
                 ls -d disk*/{name} | cut -d/ -f1 | xargs; rmdir m/{name}; shunt unmount m"
            ),
            &[disks],
        );
    }
    t.expect(
        "shunt mount union disk1:disk2=NC:disk3 m -o category.create=mspmfs; touch m/p/q/f; ls disk*/p/q/f",
        &["disk3/p/q/f"],
    );
}

#[test]
fn the_options_for_searching_counting_and_waiting() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISKS} mkdir disk3/only; echo old > disk1/f; touch -d 2001-01-01 disk1/f; echo newer > disk2/f; ln disk2/f disk2/g
             pool() {{ shunt mount union \"$1\" m -o \"$2\"; eval \"$3\"; shunt unmount m; }}
             pool 'disk*' category.search=newest 'cat m/f'
             pool 'disk*' func.chmod=ff 'chmod 600 m/f; stat -c %a disk[12]/f | xargs'
             pool 'disk*' statfs=full 'df -BM --output=size m/only | tail -n 1 | xargs'
             pool disk1:disk3=NC statfs_ignore=nc 'df -BM --output=avail m | tail -n 1 | xargs'
             pool disk2 inodecalc=path-hash 'stat -c %i m/f m/g | uniq | wc -l'
             pool disk2 inodecalc=passthrough 'stat -c %i m/f disk2/f | uniq | wc -l'
             shunt mount union disk1:s m -o branches-mount-timeout=1,branches-mount-timeout-fail=true 2>&1 | grep -c 'not mounted' || true"
        ),
        &["newer", "600 644", "16M", "8M", "2", "1", "1"],
    );
}

#[test]
fn chattr_reaches_each_copy_for_those_who_may() {
    let t = scratch!();
    t.expect(
        "mkdir -p s/d b/d; touch s/f b/f b/last; shunt mount union s:b m -o allow_other
         flags() { lsattr -d $* | cut -d' ' -f1 | tr -cd 'di\\n' | xargs; }
         stat m/f >/dev/null; sleep 0.02; chattr +d m/f m/d m/last; [[ $(stat -c %z m/f) == $(stat -c %z s/f) ]]
         flags s/f b/f s/d b/d b/last m/f m/d
         ! setpriv --reuid 65534 chattr -d m/f 2>/dev/null; flags m/f",
        &["d d d d d d d", "d"],
    );
}

#[test]
fn statx_shows_all_that_the_branch_does() {
    let t = scratch!();
    t.sh("mkdir s/d; echo text > s/f; touch -a -d @7 s/f; touch -m -d @-9.5 s/f; chown 5:6 s/f; mknod s/c c 300 70000
          shunt mount union s m
          look() { (cd $1; stat -c '%n %f %h %u %g %s %b %t %T %x %y %z %w' f c d); }
          diff <(look s) <(look m)");
}
