use crate::harness::Scratch;

#[test]
fn overwritten_bytes_go_and_the_file_stays_as_it_was() {
    for host in ["", "one"] {
        Scratch::new().expect(
            &format!(
                r#"
                export SHUNT_HOST={host}
                data old 1024; data new 1024
                job 'cp old s/tight; for f in old old old new; do dd if=$f of=s/f bs=3000 conv=notrunc status=none; done'
                before=$(stat -c '%i %a %y' s/f) space=$(used)
                shunt compact s
                same new s/f; same old s/tight; kind s/f
                [[ $(stat -c '%i %a %y' s/f) == "$before" ]]
                (($(used) < 2100))
                shunt compact s/f
                shunt check s
                "#
            ),
            &[
                "compacted 1 of 2 files, and freed … MiB",
                "logged",
                "compacted 0 of 1 file, and freed 0 B",
                "2 logged files checked, 0 orphans, 0 damaged",
            ],
        );
    }
}

#[test]
fn space_comes_back_after_unlinking_replacing_and_truncating() {
    for host in ["", "one"] {
        Scratch::new().expect(
            &format!(
                r#"
                export SHUNT_HOST={host}
                data big 4096
                job 'cp big s/f; rm s/f'; used
                job 'cp big s/f; echo small >s/g; mv s/g s/f'; (($(used) < 64))
                job 'cp big s/f; truncate -s 10 s/f'; (($(used) < 64))
                job 'cp big s/f; : >s/f'; (($(used) < 64))
                job 'head -c 500K big >s/f; : >s/f'; (($(used) < 64))
                job 'cp big s/f; fallocate --punch-hole -l 4M s/f'; (($(used) < 64))
                job 'cp big s/f; exec 3<s/f; rm s/f; cmp big - <&3; exec 3<&-; is_free() {{ (($(used) == 0)); }}; soon is_free'
                status job 'cp big s/f; exec 3<s/f; rm s/f; kill -KILL $$' | tail -n 1; used
                "#
            ),
            &["0", "status 137", "0"],
        );
    }
}

#[test]
fn a_file_overwritten_for_ever_fits_a_small_disk() {
    as_root!().expect(
        r#"
        disk tmpfs 48 s
        shunt run s --keep-logs -- python3 - <<'PYTHON'
import os, random
fd, model = os.open("s/f", os.O_RDWR | os.O_CREAT), bytearray(1 << 20)
os.ftruncate(fd, len(model))
random.seed(1)
for n in range(20_000):
    data = n.to_bytes(4, "little") * random.choice([25, 1000, 1000, 20_000])
    at = random.randrange(len(model) - len(data))
    assert os.pwrite(fd, data, at) == len(data)
    model[at : at + len(data)] = data
assert os.pread(fd, 2 << 20, 0) == model
PYTHON
        kind s/f
        "#,
        &["logged"],
    );
}
