//! Writers, the keeper, a compaction, a flattening and the whole job are killed at random.
//! `SHUNT_KILL_ROUNDS` lengthens the run; a round ends about 200 writers.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::harness::Scratch;

// The words of the board, which `writers.c` maps.
/// It starts another writer while there have been fewer lives than this. All ones asks it to end.
const ALLOWED: u64 = 0;
/// It lets writers finish: the kernel may cut a killed write to a plain file short.
const IS_GENTLE: u64 = 1;
const LIVES: u64 = 2;
const KEEPER: u64 = 3;
/// For each life, the writes that were accepted.
const ACCEPTED: u64 = 4;

const WRITES: u64 = 600;
const LARGE: usize = 70_000;
const REGION: usize = 200_000;

struct Round<'a> {
    scratch: &'a Scratch,
    mode: &'a str,
    host: &'a str,
    board: File,
    pattern: Vec<u8>,
    random: fastrand::Rng,
}

/// Dropping it kills its process group.
struct Running(Child);

impl Running {
    fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// Waits without reaping, so that the id stays this group's.
    fn wait_for(&self, change: WaitIdOptions) -> bool {
        waitid(WaitId::Pid(self.pid()), change | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap().is_some()
    }

    /// Kills the group, and checks that none of it has complained, except of a keeper that the test took away.
    fn kill(mut self) {
        let (_, mut said) = (kill_process_group(self.pid(), Signal::KILL), String::new());
        self.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert!(said.lines().all(|line| line.contains("no keeper any more")), "{said}");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(self.pid(), Signal::KILL);
        self.0.wait().unwrap();
    }
}

impl Round<'_> {
    fn get(&self, word: u64) -> u64 {
        let mut bytes = [0; 8];
        self.board.read_exact_at(&mut bytes, 8 * word).unwrap();
        u64::from_ne_bytes(bytes)
    }

    fn set(&self, word: u64, value: u64) {
        self.board.write_all_at(&value.to_ne_bytes(), 8 * word).unwrap();
    }

    fn shunt(&self, arguments: &[&str]) -> Running {
        let mut command = self.scratch.command("shunt");
        command.args(arguments).env("SHUNT_HOST", self.host).stdout(Stdio::null()).stderr(Stdio::piped());
        Running(command.spawn().unwrap())
    }

    fn start_job(&self) -> Running {
        let job = self.shunt(&["run", "s", "--keep-logs", "--", "./writers", self.mode, "s/f", "board"]);
        self.go_on(job, 4, 4)
    }

    /// Allows `more` lives, and waits for the first `awaited` of them.
    fn go_on(&self, job: Running, more: u64, awaited: u64) -> Running {
        let (start, lives) = (Instant::now(), self.get(LIVES));
        self.set(ALLOWED, lives + more);
        while self.get(LIVES) < lives + awaited {
            if job.wait_for(WaitIdOptions::NOHANG) || start.elapsed() > Duration::from_secs(120) {
                job.kill();
                panic!("the job has ended, or is left hanging");
            }
            sleep(Duration::from_micros(200));
        }
        job
    }

    /// Starts a tool beside new writers, and lets it work for a random while.
    fn start_tool(&mut self, name: &str) -> Running {
        let tool = self.shunt(&[name, "s/f"]);
        self.set(ALLOWED, self.get(LIVES) + 8);
        sleep(Duration::from_micros(self.random.u64(..40_000)));
        tool
    }

    fn is_logged(&self) -> bool {
        let file = File::open(self.scratch.path("s/f")).unwrap();
        shunt_log::Placeholder::read(&file, &shunt_log::Stat::of(&file).unwrap()).unwrap().is_some()
    }

    fn run(&mut self) {
        for _ in 0..3 {
            let mut job = self.start_job();
            for turn in 0..3 {
                self.start_tool("compact").kill();
                if turn == 1 {
                    kill_process(Pid::from_raw(self.get(KEEPER) as i32).unwrap(), Signal::KILL).unwrap();
                }
                job = self.go_on(job, 16, 12);
            }
            let compactor = self.random.bool().then(|| self.start_tool("compact"));
            job.kill();
            compactor.into_iter().for_each(Running::kill);
            self.assert_nothing_lost();
        }

        self.set(IS_GENTLE, 1);
        for _ in 0..4 {
            let (job, flattener) = (self.start_job(), self.start_tool("flatten"));
            kill_process(flattener.pid(), Signal::STOP).unwrap();
            flattener.wait_for(WaitIdOptions::STOPPED);
            if self.is_logged() && self.random.bool() {
                job.kill();
                flattener.kill();
            } else {
                flattener.kill();
                self.finish(self.go_on(job, 4, 4));
            }
            self.assert_nothing_lost();
        }
        let tidy = "shunt check --repair s; shunt flatten s; [ $(ls s) = f ]";
        self.scratch.sh(&format!("export SHUNT_HOST={}; {tidy}", self.host));
        self.assert_nothing_lost();
    }

    /// Lets a job end by itself. Its file may be plain by now.
    fn finish(&self, mut job: Running) {
        self.set(ALLOWED, u64::MAX);
        let mut said = String::new();
        job.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        self.set(ALLOWED, 0);
        assert_eq!(said, "");
    }

    /// The length of a life's write, if `bytes` start with all of it.
    fn len_of(&self, life: u64, number: u64, bytes: &[u8]) -> Option<usize> {
        let len = if number % 250 == 249 { LARGE } else { 8 + number as usize % 60 };
        let body = &self.pattern[(life + number) as usize % 256..][..len - 8];
        let rest = bytes.strip_prefix(&((life + 1) << 32 | number).to_ne_bytes())?;
        (number < WRITES && rest.starts_with(body)).then_some(len)
    }

    fn assert_nothing_lost(&self) {
        let output = self.scratch.command("shunt").args(["cat", "s/f"]).env("SHUNT_HOST", self.host).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let mut counts = vec![0; self.get(LIVES) as usize];
        if self.mode == "offset" {
            for (life, mut region) in output.stdout.chunks(REGION).enumerate() {
                while let Some(len) = self.len_of(life as u64, counts[life], region) {
                    (counts[life], region) = (counts[life] + 1, &region[len..]);
                }
                assert!(*region == vec![0; region.len()], "write {} of life {life} is torn", counts[life]);
            }
        } else {
            let mut rest = &output.stdout[..];
            while let Some(header) = rest.first_chunk() {
                let life = (u64::from_ne_bytes(*header) >> 32).wrapping_sub(1);
                let count = counts.get_mut(life as usize).expect("bytes that start no write");
                let len = self.len_of(life, *count, rest).unwrap_or_else(|| panic!("life {life} lacks write {count}"));
                (*count, rest) = (*count + 1, &rest[len..]);
            }
            assert_eq!(rest, []);
        }
        for (life, count) in (0..).zip(counts) {
            let accepted = self.get(ACCEPTED + life);
            assert!([accepted, accepted + 1].contains(&count), "life {life} has {count} of {accepted} writes");
        }
    }
}

fn kill_at_random(mode: &str, host: &str) {
    let scratch = Scratch::new();
    scratch.sh(concat!("cc -O1 -o writers '", env!("CARGO_MANIFEST_DIR"), "/tests/no_loss/writers.c'"));
    for seed in 0..std::env::var("SHUNT_KILL_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap()) {
        scratch.sh("rm -rf s; head -c 12K /dev/zero >board");
        let board = File::options().read(true).write(true).open(scratch.path("board")).unwrap();
        let pattern = (0..LARGE + 256).map(|at| (at % 251 + 1) as u8).collect();
        Round { scratch: &scratch, mode, host, board, pattern, random: fastrand::Rng::with_seed(seed) }.run();
    }
}

#[test]
fn every_accepted_append_is_there_once_and_whole() {
    kill_at_random("append", "");
}

#[test]
fn so_is_every_write_at_a_shared_position() {
    kill_at_random("shared", "");
}

#[test]
fn so_is_every_write_at_an_offset() {
    kill_at_random("offset", "");
}

#[test]
fn so_is_every_append_to_a_file_for_several_hosts() {
    kill_at_random("append", "one");
}
