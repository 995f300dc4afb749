//! Writers, a reader, a keeper, a compactor and a flattener share a file, and are killed at any
//! instruction, one at a time and all at once. `SHUNT_KILLS` sets how often.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use shunt_log::{At, Options, Result, Tuning};

use crate::child::{Child, shared_counters, take_turn};
use crate::script::{NAME, assert_sound, contents};
use crate::support::*;

const WRITERS: usize = 3;
/// Each life of a writer has a number, and a count of the writes that were accepted from it.
const LIVES: usize = 256;
const WRITES_A_LIFE: u64 = 3000;
/// Overwriters own this many cells each. Some are too long for a ring.
const CELLS: u64 = 8;
const CELL: u64 = 6000;
const HEADER: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Append,
    Overwrite,
}

struct Round<'a> {
    root: &'a Path,
    work: Work,
    options: [Options; 2],
    accepted: &'static [AtomicU64],
}

/// Write number `number` of a life: a header, then bytes that follow from it.
fn record(life: usize, number: u64, len: usize) -> Vec<u8> {
    let header = (life as u64) << 32 | number;
    let mut bytes = random_bytes(&mut fastrand::Rng::with_seed(header), len);
    bytes[..HEADER].copy_from_slice(&header.to_le_bytes());
    bytes
}

fn header(bytes: &[u8]) -> (usize, u64) {
    let header = u64::from_le_bytes(bytes[..HEADER].try_into().expect("a torn header"));
    ((header >> 32) as usize, header & 0xffff_ffff)
}

impl Work {
    fn len(self, number: u64) -> usize {
        match self {
            Self::Append if number % 97 == 96 => 5000,
            Self::Append => HEADER + number as usize % 60,
            Self::Overwrite => [20, 100, 300, 40, 5000, 9, 64, 1000][(number % CELLS) as usize],
        }
    }
}

/// Lives are numbered from 1, and take the writers' seats in turn.
fn cell_of(life: usize, number: u64) -> u64 {
    (number % CELLS * WRITERS as u64 + (life % WRITERS) as u64) * CELL
}

impl Round<'_> {
    /// Repeats `step` on the file until that is plain, as a door would, reopening it now and then.
    fn repeat(&self, host: usize, steps: u64, mut step: impl FnMut(&Process, &Handle) -> Result<bool>) {
        let process = Process::new(self.root, self.options[host % 2].clone());
        while let Some(handle) = process.open_logged(NAME).unwrap() {
            for _ in 0..steps {
                match step(&process, &handle) {
                    Ok(true) if !handle.file.handle.is_plain() => {}
                    Ok(_) => return,
                    Err(error) if error.to_string().contains("is writing the file") => {}
                    Err(error) => panic!("{error}"),
                }
            }
        }
    }

    fn write(&self, life: usize) {
        self.repeat(life % WRITERS, 400, |_, handle| {
            let number = self.accepted[life].load(SeqCst);
            let target = if self.work == Work::Append { APPEND } else { At::Offset(cell_of(life, number)) };
            handle.try_write(target, &record(life, number, self.work.len(number)))?;
            self.accepted[life].store(number + 1, SeqCst);
            Ok(number + 1 < WRITES_A_LIFE)
        });
    }

    fn help(&self, role: usize) {
        self.repeat(0, 3, |process, handle| {
            std::thread::sleep(Duration::from_micros(500));
            match role {
                0 => assert_eq!(process.tidy()?, []),
                1 => handle.file.compact(&mut |_| Ok(()))?,
                2 => handle.sync().and_then(|()| handle.try_read(0, 100_000)).map(drop)?,
                _ => handle.file.flatten(&mut |_| Ok(()))?,
            }
            Ok(true)
        });
    }

    /// To be called while nothing runs. `lives` is how many there have been.
    fn assert_nothing_lost(&self, lives: usize, context: &str) -> Vec<u8> {
        let found = contents(self.root, &self.options[0]).expect(context);
        let accepted = |life: usize| self.accepted[life].load(SeqCst);
        let read = |at: usize| {
            let (life, number) = header(&found[at..]);
            assert!(life < lives && number <= accepted(life), "{context}: byte {at} starts no write");
            let expected = record(life, number, self.work.len(number));
            assert!(found[at..].starts_with(&expected), "{context}: the write at {at} is torn");
            (life, number)
        };
        if self.work == Work::Append {
            let (mut counts, mut at) = (vec![0; lives], 0);
            while at < found.len() {
                let (life, number) = read(at);
                assert_eq!(number, counts[life], "{context}: life {life} is out of order at {at}");
                counts[life] += 1;
                at += self.work.len(number);
            }
            assert_eq!((0..lives).find(|&life| counts[life] < accepted(life)), None, "{context}: appends are lost");
        } else {
            for (life, number) in
                (0..lives).flat_map(|life| (0..accepted(life)).rev().take(CELLS as usize).map(move |n| (life, n)))
            {
                assert!(read(cell_of(life, number) as usize) >= (life, number), "{context}: life {life} lost {number}");
            }
        }
        found
    }

    /// Returns the number of kills.
    fn run(&self, seed: u64) -> u64 {
        let (mut random, context) = (fastrand::Rng::with_seed(seed), format!("round {seed}"));
        self.accepted.iter().for_each(|count| count.store(0, SeqCst));
        drop(Process::new(self.root, self.options[0].clone()).open(NAME));
        let mut lives: [usize; WRITERS] = std::array::from_fn(|seat| seat + WRITERS);
        let (mut children, mut kills) = (Vec::<Option<Child>>::new(), 0);
        for turn in 0..30 {
            // The flattener comes late, and ends the round if it gets through.
            children.resize_with(WRITERS + if turn < 20 { 3 } else { 4 }, || None);
            for (seat, child) in children.iter_mut().enumerate().filter(|(_, child)| child.is_none()) {
                if seat < WRITERS {
                    lives[seat] += WRITERS;
                }
                let work = || if seat < WRITERS { self.write(lives[seat]) } else { self.help(seat - WRITERS) };
                *child = Some(Child::spawn(work));
            }
            if turn < 20 {
                let seat = random.usize(..WRITERS);
                self.assert_goes_on(lives[seat], children[seat].as_mut().unwrap(), &context);
            }
            std::thread::sleep(Duration::from_micros(random.u64(..2000)));

            let (is_total, one) = (random.u8(..5) == 0 || turn == 29, random.usize(..children.len()));
            let victims = if is_total { &mut children[..] } else { &mut children[one..=one] };
            victims.iter().flatten().for_each(Child::signal);
            kills += victims.iter_mut().filter_map(Option::take).map(|mut child| u64::from(child.wait())).sum::<u64>();
            if is_total {
                self.assert_nothing_lost(LIVES, &context);
            }
        }
        assert_sound(self.root, &self.options[0], &self.assert_nothing_lost(LIVES, &context), &context);
        kills
    }

    fn assert_goes_on(&self, life: usize, writer: &mut Child, context: &str) {
        let (start, before) = (Instant::now(), self.accepted[life].load(SeqCst));
        while self.accepted[life].load(SeqCst) == before && !writer.has_ended() {
            assert!(start.elapsed() < Duration::from_secs(120), "{context}: a writer is left hanging");
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

fn kill_at_random(work: Work, hosts: [Option<&str>; 2]) {
    let (_turn, accepted) = (take_turn(), shared_counters(LIVES));
    let (wanted, mut kills) = (seeds("SHUNT_KILLS", 200).end, 0);
    for seed in 0.. {
        let (dir, tuning) = (scratch(), [SMALL, TINY, Tuning::default()][seed as usize % 3]);
        kills += Round { root: dir.path(), work, options: hosts.map(|host| options(tuning, host)), accepted }.run(seed);
        if kills >= wanted {
            break;
        }
    }
}

#[test]
fn every_accepted_append_is_there_once_and_whole() {
    kill_at_random(Work::Append, [None; 2]);
}

#[test]
fn every_accepted_overwrite_is_there_whole() {
    kill_at_random(Work::Overwrite, [None; 2]);
}

#[test]
fn every_accepted_append_is_there_once_and_whole_between_hosts() {
    kill_at_random(Work::Append, [Some("a"), Some("b")]);
}

#[test]
fn every_accepted_overwrite_is_there_whole_between_hosts() {
    kill_at_random(Work::Overwrite, [Some("a"), Some("b")]);
}
