use crate::harness::Scratch;

#[test]
fn cat_prints_logged_and_plain_files_in_order() {
    Scratch::new().expect(
        r#"
        data big 3000; mkdir s; echo plain >s/plain
        job 'cp big s/big; echo logged >s/small; : >s/empty; printf x | dd of=s/sparse seek=5 bs=1 status=none'
        ln -s s/small link
        kind s/big s/small s/empty s/sparse s/plain link
        same big s/big
        shunt cat s/plain s/empty link s/sparse | tr '\0' 0; echo
        shunt cat s/big | head -c 1 | wc -c
        head -n 4 s/big
        "#,
        &[
            "logged logged logged logged plain logged",
            "plain",
            "logged",
            "00000x",
            "1",
            "This is a placeholder: …",
            "…",
            "To read the file:  shunt cat FILE",
            "To make it plain:  shunt flatten FILE",
        ],
    );
}

#[test]
fn cat_sees_what_a_running_writer_has_not_closed() {
    Scratch::new().expect(
        r#"
        mkfifo ready done
        job 'exec 3>s/f; for n in {1..50}; do echo $n >&3; done; echo >ready; read -r <done' &
        read -r <ready
        same <(seq 50) s/f
        shunt info --json s/f | jq .size
        echo >done; wait
        "#,
        &["141"],
    );
}

#[test]
fn cat_names_what_it_cannot_print_and_goes_on() {
    Scratch::new().expect(
        r#"
        job 'echo one >s/f; echo two >s/g'
        mv s/g stray
        status shunt cat missing s stray s/f
        status bash -c 'shunt cat s/f >/dev/full'
        echo text >plain
        status bash -c 'shunt cat plain >>plain'
        echo 2 >s/.shunt/format
        status shunt cat s/f
        "#,
        &[
            "shunt: missing: No such file or directory…",
            "shunt: s: Is a directory…",
            "shunt: stray: this is a placeholder, and no directory above it has a .shunt; use `shunt flatten --from STORE`",
            "one",
            "status 1",
            "shunt: s/f: cannot print it: No space left on device…",
            "status 1",
            "shunt: plain: it is also the output",
            "status 1",
            "shunt: s/f: store format 2 is newer than this shunt reads (1); upgrade shunt",
            "status 1",
        ],
    );
}

#[test]
fn cat_stops_at_damage_unless_told_to_salvage() {
    Scratch::new().expect(
        r#"
        data big 1024
        job 'dd if=big of=s/f bs=1M status=none'
        flip "$(logs | head -n 1)" 500000
        status bash -c 'shunt cat s/f >front'
        cmp front <(head -c 499712 big)
        status bash -c 'shunt cat --salvage s/f >rescued'
        dd if=/dev/zero of=big bs=4096 seek=122 count=1 conv=notrunc status=none
        cmp big rescued
        "#,
        &[
            "shunt: s/f: cannot read byte 499712: damaged: …",
            "status 1",
            "shunt: s/f: 4096 damaged bytes came out as zeros; `shunt check` says which",
            "status 1",
        ],
    );
}

#[test]
fn info_counts_the_writers_and_an_index_that_is_small_for_strides() {
    Scratch::new().expect(
        r#"
        shunt run s --keep-logs -- python3 - <<'PYTHON'
import os
fd, (wait, release), (ready, report) = os.open("s/f", os.O_WRONLY | os.O_CREAT), os.pipe(), os.pipe()
for rank in range(4):
    if os.fork() == 0:
        for n in range(8192):
            os.pwrite(fd, bytes([rank]) * 128, (4 * n + rank) * 128)
        os.write(report, b"x")
        os.read(wait, 1)
        os._exit(0)
for rank in range(4):
    os.read(ready, 1)
os.write(release, b"xxxx")
for rank in range(4):
    os.wait()
PYTHON
        shunt info s/f
        shunt info --json s/f | jq -c '[.path, .size, .writers, .hosts, .claims],
            [.stored_bytes > .size, .stored_bytes < .size * 1.05, .index_bytes > 0, .index_bytes < 4096]'
        "#,
        &[
            "s/f: logged",
            "  size        4194304 bytes (4.00 MiB)",
            "  space used  4… bytes (4.… MiB)",
            "  writers     4",
            "  index size  … bytes, entries: …",
            r#"["s/f",4194304,4,["local"],null]"#,
            "[true,true,true,true]",
        ],
    );
}

#[test]
fn info_takes_a_tree_with_odd_names_and_names_the_hosts() {
    Scratch::new().expect(
        r#"
        job 'mkdir s/d; echo a >"s/d/$(printf "\xff\"\tx")"; ln s/d/* s/link'
        SHUNT_HOST=one job 'echo a >s/shared'
        SHUNT_HOST=two job 'echo b >>s/shared'
        echo plain >s/plain
        shunt info --json s s/plain | jq -ac '[.path, .logged, .size, .hosts, .claims]'
        shunt info s/d | sed -n 1p
        status shunt info s/missing
        "#,
        &[
            r#"["s/d/\\xff\"\\tx",true,2,["local"],null]"#,
            r#"["s/shared",true,4,["one","two"],2]"#,
            r#"["s/plain",false,6,[],null]"#,
            r#"s/d/\xff"\tx: logged"#,
            "shunt: s/missing: No such file or directory…",
            "status 1",
        ],
    );
}

#[test]
fn the_tools_work_inside_a_job() {
    Scratch::new().expect(
        r#"
        data big 300
        job 'cp big s/a; cp big s/b; cp big s/b
            shunt cat s/a >s/c
            shunt info --json s | jq -r .path | xargs
            shunt check --repair s
            shunt compact s
            shunt flatten s
            cmp big s/a'
        kind s/a s/b s/c; cmp big s/b; cmp big s/c
        "#,
        &[
            "s/a s/b s/c",
            "3 logged files checked, 0 orphans, 0 damaged",
            "compacted 1 of 3 files…",
            "plain plain plain",
        ],
    );
}
