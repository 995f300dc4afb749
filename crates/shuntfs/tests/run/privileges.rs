//! Ordinary users, containers, and files that root hands to the kernel.

#[test]
fn an_ordinary_user_needs_no_home_and_can_supervise_a_static_program() {
    as_root!().expect(
        r#"mkdir -m 777 s
        HOME=/nonexistent as 4321 job 'echo one >s/f; echo two >s/g; busybox cat s/f'; kind s/f s/g"#,
        &["one", "plain logged"],
    );
}

#[test]
fn a_library_that_cannot_be_patched_is_supervised_or_not_loaded() {
    as_root!().expect(
        r#"mkdir -m 777 s; export HOME=/nonexistent
        case $(uname -m) in x86_64) call=syscall ;; *) call='svc 0' ;; esac
        echo "$call; .section .go.buildinfo; .byte 0" | gcc -shared -x assembler -Wa,--noexecstack - -o go.so
        echo 'import ctypes; held = open("s/f"); ctypes.CDLL("./go.so"); print("loaded")' >load.py
        as 4321 job 'echo one >s/f; /usr/bin/python3 load.py'; kind s/f
        ! job 'unshare --net /usr/bin/python3 load.py' 2>errors; grep -E '^(shunt|OSError)' errors"#,
        &[
            "loaded",
            "plain",
            "shunt: cannot hook …go.so: it holds Go code…cannot be reached from here",
            "OSError: ./go.so: failed to map segment…",
        ],
    );
}

#[test]
fn a_user_has_the_same_files_inside_a_user_namespace() {
    as_root!().expect(
        r#"mkdir -m 777 s t home; export HOME=$PWD/home XDG_CACHE_HOME=$PWD/home
        as 4321 job 'echo outside >s/f; unshare -r sh -c "cat s/f; echo inside >s/g"; cat s/g'
        as 4321 unshare -r shunt run t --keep-logs -- sh -c 'echo first >t/f'
        as 4321 shunt cat t/f; as 4321 unshare -r shunt check t; ls t/.shunt"#,
        &["outside", "inside", "first", "1 logged file…checked, 0 orphans, 0 damaged", "4321", "format"],
    );
}

#[test]
fn an_image_is_flattened_for_its_loop_device() {
    as_root!().expect(
        r#"mkdir m
        job 'truncate -s 8M s/image; mkfs.ext4 -q s/image; kind s/image
            mount -o loop s/image m; echo inside >m/f; umount m; kind s/image'
        debugfs -R 'cat f' s/image 2>/dev/null"#,
        &["logged", "plain", "inside"],
    );
}

#[test]
fn a_program_that_gives_up_root_keeps_its_open_files() {
    as_root!().expect(
        r#"job '{ echo root; setpriv --reuid 4321 echo user; echo again; } >s/f'; shunt cat s/f"#,
        &["root", "user", "again"],
    );
}

#[test]
fn a_daemon_on_a_shared_store_goes_on_as_another_user() {
    as_root!().expect(
        r#"mkdir s; SHUNT_HOST=a shunt run s -- /usr/bin/python3 -c 'import os, time
fd = os.open("s/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for _ in range(3000): os.write(fd, b"starting\n")
os.setuid(4321)
for pause in 0, 2.5: time.sleep(pause); os.write(fd, b"served\n"); os.fsync(fd); print(os.fstat(fd).st_size)'"#,
        &["27007", "27014"],
    );
}
