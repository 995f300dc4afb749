//! Feeds the decoders mutations of valid input. `SHUNT_FUZZ_ROUNDS` lengthens the run.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::MAX_SIZE;
use super::claim::{Claim, Group, Placement};
use super::frame::{Header, Place, Summary};
use super::item::{Blob, Change, Item};
use super::label::Label;
use super::placeholder::{self, FileId};
use super::record::{self, Record};
use super::wire;
use crate::file::view::{Index, Origin, Pattern};

const ID: FileId = FileId(0x0123_4567_89ab_cdef_0011_2233_4455_6677);

fn fuzz(valid: &[u8], mut decode: impl FnMut(&[u8])) {
    let rounds = std::env::var("SHUNT_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(valid.len() as u64);
    for _ in 0..rounds {
        let mut bytes = valid.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=bytes.len());
            let end = (at + random.usize(0..4)).min(bytes.len());
            let mut new = Vec::new();
            match random.u8(..4) {
                0 => bytes.truncate(at),
                1 => wire::put(&mut new, u64::MAX >> random.u32(..64)),
                _ => new.extend((at..end).map(|_| random.u8(..))),
            }
            bytes.splice(at..end.min(bytes.len()), new);
        }
        if bytes != valid {
            decode(&bytes);
        }
    }
}

fn records(offsets: impl Iterator<Item = u64>) -> Vec<Record> {
    (0..)
        .zip(offsets)
        .map(|(n, offset)| Record { seq: 5 + 3 * u64::from(n), offset, len: 10, at: 10 * n, era: 2 })
        .collect()
}

fn items() -> Vec<Item> {
    let blob = Blob { log: 2, at: 40, data_len: 400, list_len: 44, salt: 9 };
    vec![
        Item::describe(&records((0..40).map(|n| n * 50)), blob),
        Item::describe(&records((0..40).map(|n| n * n * 7919 % 5000)), blob),
        Item::single(2, 900, Change::Hole { start: 5, end: 70 }),
        Item::single(2, 901, Change::Truncate { size: 1500 }),
        Item::single(4, 902, Change::Grow { size: 9000 }),
    ]
}

#[test]
fn a_changed_placeholder_never_names_a_file() {
    let valid = placeholder::encode(ID);
    assert_eq!(valid.len() as u64, placeholder::LEN);
    assert_eq!(placeholder::decode(valid.as_bytes()), Ok(Some(ID)));
    fuzz(valid.as_bytes(), |bytes| assert!(!matches!(placeholder::decode(bytes), Ok(Some(_)))));
}

#[test]
fn a_placeholder_of_a_newer_format_is_refused_by_name() {
    let newer = placeholder::encode(ID).replace("shunt 1 ", "shunt 2 ");
    assert!(std::format!("{}", placeholder::decode(newer.as_bytes()).unwrap_err()).contains("format 2 is newer"));
}

#[test]
fn an_id_cannot_be_a_path() {
    assert_eq!(FileId::parse("../../../../../../../etc/passwd0"), None);
    assert_eq!(FileId::parse("+123456789abcdef0011223344556677"), None);
}

#[test]
fn a_changed_or_misplaced_header_is_refused() {
    let place = Place { file: ID, log: 2, at: 4096 };
    let header = Header { is_summary: false, blob_len: 5000, salt: 7, items_len: 30, items_sum: 1 };
    let valid = header.encode(place);
    assert_eq!(Header::decode(&valid, place), Some(header));
    assert_eq!(Header::decode(&valid, Place { at: 0, ..place }), None);
    fuzz(&valid, |bytes| assert!(bytes.starts_with(&valid) || Header::decode(bytes, place).is_none()));
    for too_long in [Header { items_len: u32::MAX, ..header }, Header { blob_len: u64::MAX, ..header }] {
        assert_eq!(Header::decode(&too_long.encode(place), place), None);
    }
}

#[test]
fn a_changed_label_or_claim_is_refused() {
    let identity = crate::Identity { inode: 12, birth: 34 };
    let label = Label { file: ID, placeholder: identity, own: identity, session: 0, ring_bytes: 9, ring_records: 9 };
    let valid = label.encode();
    assert!(Label::decode(&valid, ID).is_ok());
    assert!(Label::decode(&Label { ring_bytes: u32::MAX, ..label }.encode(), ID).is_err());
    fuzz(&valid, |bytes| assert!(bytes.starts_with(&valid) || Label::decode(bytes, ID).is_err()));

    let claim = Claim { host: "node-7".into(), session: 3, through_era: 2, size: 77, ..Claim::default() };
    assert_eq!(Claim::decode(&claim.encode(4), 4).as_ref(), Some(&claim));
    assert_eq!(Claim::decode(&claim.encode(4), 5), None);
    fuzz(claim.encode(4).as_bytes(), |bytes| assert_eq!(Claim::decode(&String::from_utf8_lossy(bytes), 4), None));
}

#[test]
fn any_list_of_records_that_decodes_fills_its_blob() {
    let records = records((0..40).map(|n| n * n * 7919 % 5000));
    let mut valid = Vec::new();
    record::encode(&records, &mut valid);
    assert_eq!(record::decode(&valid, 5, 2, 400), Some(records));
    fuzz(&valid, |bytes| {
        if let Some(records) = record::decode(bytes, 5, 2, 400) {
            assert_eq!(records.iter().map(|record| record.len).sum::<u32>(), 400);
            assert!(records.iter().all(|record| record.end() <= MAX_SIZE));
        }
    });
}

#[test]
fn any_index_that_decodes_stays_within_its_blobs() {
    let group = Group { host: "a".into(), placement: Placement::Fixed { epoch: 3, shift: 100 }, items: items() };
    let mut valid = Vec::new();
    group.encode(&mut valid);
    assert_eq!(Group::decode_all(&valid), Some(vec![group]));

    let mut valid = Vec::new();
    items().iter().for_each(|item| item.encode(&mut valid));
    fuzz(&Summary { previous: 1, from: 0, items: &valid }.encode(), |bytes| {
        Group::decode_all(bytes);
        let mut index = Index::default();
        for item in Summary::decode(bytes).and_then(|summary| Item::decode_all(summary.items)).unwrap_or_default() {
            let _ = index.add(&Origin { host: "a".into(), epoch: 1, shift: 100 }, &item);
        }
        index.sort();
        let pattern = Pattern { offset: 90, stride: 50, len: 20, count: 100 };
        for stripe in index.stripes.touching(0, u64::MAX) {
            let data_len = index.batches[stripe.batch as usize].blob.unwrap().data_len;
            pattern.meet_run(&stripe.run, stripe.at.into(), u64::MAX, &mut |copies| {
                assert!(copies.buffer_end() <= pattern.bytes() && copies.source_range().end <= data_len.into());
            });
        }
    });
}

#[test]
fn a_huge_count_is_refused_without_allocating_it() {
    let mut bytes = Vec::new();
    wire::put_all(&mut bytes, &[1, 0, 1, 0, 2, 40, 10, 0, 0, u64::MAX >> 8]);
    assert_eq!(Item::decode_all(&bytes), None);
    assert_eq!(Group::decode_all(&[0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]), None);
}
