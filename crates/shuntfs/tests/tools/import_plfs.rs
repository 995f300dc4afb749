//! The containers here are built as PLFS 2.5 lays them out.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::harness::Scratch;

/// A host's name may have dots.
const TIME_AND_HOST: &str = "1700000000.123456.node7.example";

pub struct Container {
    droppings: PathBuf,
}

fn append(path: &Path, bytes: &[u8]) -> u64 {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    let at = file.metadata().unwrap().len();
    file.write_all(bytes).unwrap();
    at
}

impl Container {
    pub fn new(path: &Path) -> Self {
        fs::create_dir_all(path.join("meta")).unwrap();
        // What these caches say is wrong.
        for name in [".plfsaccess113918400", "version-tag.2.5.0-dat.1.0-chk.1", "meta/7.7.1.1.node", "global.index"] {
            File::create(path.join(name)).unwrap();
        }
        Self::part(&path.join("hostdir.3"))
    }

    fn part(droppings: &Path) -> Self {
        fs::create_dir_all(droppings).unwrap();
        Self { droppings: droppings.into() }
    }

    fn dropping(&self, kind: &str, pid: i32) -> PathBuf {
        self.droppings.join(format!("dropping.{kind}.{TIME_AND_HOST}.{pid}"))
    }

    /// Writers with pids 2n and 2n + 1 share an index, as a parent and its child do.
    pub fn write(&self, pid: i32, offset: u64, bytes: &[u8], finished: f64) {
        let at = append(&self.dropping("data", pid), bytes);
        // The order of beginnings is the opposite one, and must not count.
        let words = [offset, at, bytes.len() as u64, (-finished).to_bits(), finished.to_bits()];
        let record = [words.map(u64::to_ne_bytes).as_flattened(), &pid.to_ne_bytes(), &[0xaa; 4]].concat();
        append(&self.dropping("index", pid / 2 * 2), &record);
    }
}

#[test]
fn random_overlapping_writes_on_two_backends_come_out_in_the_order_of_their_ends() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("expected")).unwrap();
    for seed in 0..12 {
        let (mut random, name) = (fastrand::Rng::with_seed(seed), format!("d/{seed}"));
        let [home, other] = if seed % 2 == 0 { ["a", "b"] } else { ["b", "a"] }.map(|name| scratch.path(name));
        let parts = [Container::new(&home.join(&name)), Container::part(&other.join(&name).join("hostdir.9"))];
        let link = format!("{}{}", home.as_os_str().len(), other.display());
        std::os::unix::fs::symlink(link, home.join(&name).join("hostdir.9")).unwrap();

        let (span, mut model, mut writes) = ([500, 50_000, 3_000_000][seed as usize % 3], Vec::new(), Vec::new());
        for time in 0..200 {
            let (offset, mut bytes) = (random.usize(..span), vec![0; random.usize(..span / 40)]);
            random.fill(&mut bytes);
            model.resize(model.len().max(offset + bytes.len()), 0);
            model[offset..][..bytes.len()].copy_from_slice(&bytes);
            writes.push((offset as u64, bytes, f64::from(time)));
        }
        random.shuffle(&mut writes);
        for (offset, bytes, time) in writes {
            parts[random.usize(..2)].write(random.i32(0..6), offset, &bytes, time);
        }
        append(&parts[0].dropping("index", 0), b"half a record");
        fs::write(scratch.path(&format!("expected/{seed}")), model).unwrap();
    }
    scratch.expect(
        r#"
        shunt import-plfs a posix://$PWD/b s
        job 'diff -r expected s/d'; kind s/d/0; shunt check s
        mv a moved-a; mv b moved-b
        shunt import-plfs moved-b moved-a second
        store=second job 'diff -r expected second/d'
        status shunt import-plfs moved-a third | sed 's/^shunt: .*; //' | uniq -c | xargs
        ls third/d
        "#,
        &[
            "imported 12 files (… MiB)",
            "logged",
            "12 logged files checked, 0 orphans, 0 damaged",
            "imported 12 files (… MiB)",
            "12 name all backends 1 imported 0 files (0 B) 1 status 1",
        ],
    );
}

#[test]
fn holes_empty_files_plain_files_links_and_attributes_go_into_an_existing_store() {
    let scratch = Scratch::new();
    let sparse = Container::new(&scratch.path("a/sparse"));
    sparse.write(1, 1 << 30, b"middle", 1.0);
    sparse.write(1, 1 << 32, b"", 2.0);
    Container::new(&scratch.path("a/empty"));
    scratch.expect(
        r#"
        mkdir -p a/ranks b/ranks; echo zero >a/ranks/0; echo one >b/ranks/1; ln -s ranks/0 a/link
        chmod 640 a/sparse/.plfsaccess*; chmod 600 b/ranks/1; chmod 750 {a,b}/ranks
        find a b -exec touch -h -d @1000 {} +
        job 'echo mine >s/mine'
        shunt import-plfs a b s/old
        job 'cd s/old; stat -c "%n %s %a %Y" sparse empty ranks/1; stat -c "%a %Y" ranks; cat link ../mine
            dd if=sparse bs=1 skip=1G count=6 status=none; echo'
        kind s/old/{sparse,empty,ranks/0}; (($(used) < 100)); [[ ! -e s/old/.shunt ]]
        shunt import-plfs a b s/old
        shunt import-plfs a/sparse s/single; ls s/single
        "#,
        &[
            "imported 5 files (4.00 GiB)",
            "sparse 4294967296 640 1000",
            "empty 0 6… 1000",
            "ranks/1 4 600 1000",
            "750 1000",
            "zero",
            "mine",
            "middle",
            "logged logged plain",
            "imported 0 files (0 B); 5 had been imported before",
            "imported 1 file (4.00 GiB)",
            "sparse",
        ],
    );
}

#[test]
fn a_bad_container_is_named_and_leaves_nothing_and_the_others_are_imported() {
    let scratch = Scratch::new();
    for name in ["cut", "garbled", "good", "lost", "taken"] {
        Container::new(&scratch.path(&format!("a/{name}"))).write(2, 0, b"bytes\n", 1.0);
    }
    scratch.expect(
        r#"
        truncate -s 3 a/cut/*/dropping.data.*; rm a/lost/*/dropping.data.*
        head -c 48 /dev/zero | tr '\0' '\377' | tee a/garbled/*/dropping.index.* >/dev/null
        job 'echo mine >s/taken'
        status shunt import-plfs a s
        ls -A s | xargs; shunt cat s/good s/taken; shunt check s
        "#,
        &[
            "shunt: s/cut: a/cut/hostdir.3/dropping.data.… lacks the bytes at 0 that its index names…",
            "shunt: s/garbled: a/garbled/hostdir.3/dropping.index.…: record 0 is damaged, or was written in another…",
            "shunt: s/lost: a/lost/hostdir.3/dropping.data.…: No such file or directory…",
            "shunt: s/taken: it exists already, and is left as it is",
            "imported 1 file (6 B)",
            "status 1",
            ".shunt good taken",
            "bytes",
            "mine",
            "2 logged files checked, 0 orphans, 0 damaged",
        ],
    );
}

#[test]
fn small_file_mode_and_wrong_paths_are_refused_before_anything_is_made() {
    Scratch::new().expect(
        r#"
        mkdir -p small/d/SMALLFILECONTAINER a
        status shunt import-plfs small s
        status shunt import-plfs missing s
        status shunt import-plfs a a/s
        [[ ! -e s && ! -e a/s ]]
        "#,
        &[
            "shunt: small/d/SMALLFILECONTAINER was written in PLFS's small-file mode (small_file), …",
            "status 1",
            "shunt: backend missing: No such file or directory…",
            "status 1",
            "shunt: the destination is inside the backend a",
            "status 1",
        ],
    );
}

#[test]
fn root_imports_each_file_for_its_owner() {
    let scratch = as_root!();
    Container::new(&scratch.path("a/f")).write(2, 0, b"bytes\n", 1.0);
    scratch.expect(
        "chown -R 2001:2001 a/f; shunt import-plfs a s; stat -c %u:%g s/f; as 2001 shunt cat s/f",
        &["imported 1 file (6 B)", "2001:2001", "bytes"],
    );
}
