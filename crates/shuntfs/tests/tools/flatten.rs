use crate::harness::Scratch;

#[test]
fn a_file_keeps_its_inode_links_attributes_and_holes() {
    Scratch::new().expect(
        r#"
        data part 100
        write='dd if=part of=$f status=none; dd if=part of=$f bs=1M seek=64 status=none; truncate -s 128M $f'
        f=expected bash -c "$write"
        f=s/f job "$write"'; ln s/f s/link; setfattr -n user.k -v kept s/f; touch -d @1000.5 s/f; chmod 440 s/f'
        inode=$(stat -c %i s/f)
        kind s/f
        shunt flatten s/f
        cmp expected s/link
        stat -c "%a %h %.1Y" s/f; getfattr --only-values -n user.k s/f; echo
        [[ $(stat -c %i s/f) == "$inode" && $(du -k s/f | cut -f 1) -lt 256 ]]
        logs
        shunt flatten s/f
        "#,
        &["logged", "440 2 1000.5", "kept"],
    );
}

#[test]
fn a_flattened_tree_needs_no_logs_whatever_its_sizes() {
    Scratch::new().expect(
        r#"
        mkdir -p tree/deep/er elsewhere
        for size in 0 1 330 331 332 4096 1048576 1048907 {100..160}; do head -c $size /dev/urandom >tree/deep/$size; done
        job 'cp -r tree s/; cp tree/deep/1 s/outside-the-tree; ln -s ../outside-the-tree s/tree/link'
        SHUNT_HOST=one job 'cp tree/deep/4096 s/tree/deep/er/shared'; cp tree/deep/4096 tree/deep/er/shared
        (ulimit -n 40; shunt flatten s/tree)
        diff -r tree/deep s/tree/deep
        kind s/outside-the-tree
        shunt flatten s
        logs; rm -r s/.shunt
        job 'diff -r tree/deep s/tree/deep; cmp tree/deep/1 s/tree/link'
        "#,
        &["logged"],
    );
}

#[test]
fn two_threads_copy_a_large_file_and_damage_that_either_meets_stops_both() {
    Scratch::new().expect(
        r#"
        data big 24000; job 'cp big s/f'; log=$(logs | head -n 1)
        for mebibyte in {16..21}; do
            flip "$log" $((mebibyte << 20)); if shunt flatten s 2>/dev/null; then false; fi; flip "$log" $((mebibyte << 20))
        done
        kind s/f; shunt flatten s; cmp big s/f; logs
        "#,
        &["logged"],
    );
}

#[test]
fn run_flattens_after_the_command_and_keeps_its_status() {
    Scratch::new().expect(
        r#"
        status shunt run s --keep-logs --flatten -- bash -c 'seq 3 >s/f; head -c 4 s/f >s/g; exit 7'
        cat s/f s/g | xargs; logs
        "#,
        &["status 7", "1 2 3 1 2"],
    );
}

#[test]
fn a_writer_and_a_reader_go_on_from_where_they_were() {
    Scratch::new().expect(
        r#"
        mkfifo ready done
        job 'exec 3>s/f 4<s/f; for n in {1..30}; do echo $n >&3; done; read -r <&4
            echo >ready; read -r <done
            echo 31 >&3; read -r line <&4; echo $line' &
        read -r <ready
        shunt flatten s/f
        cmp s/f <(seq 30)
        echo >done; wait
        cmp s/f <(seq 31); logs
        "#,
        &["2"],
    );
}

#[test]
fn a_file_that_cannot_be_flattened_is_named_and_stays_logged() {
    Scratch::new().expect(
        r#"
        data big 200; mkfifo ready done
        job 'cp big s/damaged; echo fine >s/fine'
        flip "$(logs | head -n 1)" 1000
        SHUNT_HOST=other job 'exec 3>s/busy; echo written >&3; echo >ready; read -r <done' &
        read -r <ready
        status shunt flatten s | sort
        echo >done; wait $!
        kind s/busy s/damaged s/fine
        stat -c %s s/damaged
        shunt flatten s/busy; cat s/busy
        "#,
        &[
            "shunt: s/busy: host other is writing the file",
            "shunt: s/damaged: damaged: …",
            "status 1",
            "logged logged plain",
            "331",
            "written",
        ],
    );
}

#[test]
fn a_run_flattens_whatever_its_status_and_wherever_its_store_has_gone() {
    as_root!().expect(
        r#"
        mkdir -m 777 own; cd own
        flatten_after() { as 2001 shunt run s --keep-logs --flatten -- sh -c "seq 1000 >s/f; $1" 2>said || echo $?; }
        flatten_after 'exit 125'; wc -l <s/f; rm -r s
        flatten_after 'mv s moved'; wc -l <moved/f
        flatten_after 'mkdir -m 0 s/closed'; wc -l <s/f
        "#,
        &["125", "1000", "1000", "1000"],
    );
}

#[test]
fn a_limit_on_sizes_that_is_in_the_way_is_named() {
    Scratch::new().expect(
        "job 'seq 1000 >s/f'; (ulimit -f 100; status shunt flatten s); same <(seq 1000) s/f",
        &["shunt: s/f: flattening needs a size of 1048907 bytes, above `ulimit -f` or the largest file…", "status 1"],
    );
}
