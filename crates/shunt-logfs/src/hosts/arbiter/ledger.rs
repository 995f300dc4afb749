//! Who has which rights, and who is next. This does no I/O: it says what is to be sent.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shunt_log::rights::{Need, Region, Want, Watch};

use crate::hosts::wire::Right;

pub type Member = Arc<str>;

/// A host with more regions of a file gets all of it.
const MOST_REGIONS: usize = 4096;
const MOST_LANDERS: usize = 64;
/// After so many recalls of writers in quick succession, a file is not shared out in parts for a while.
const MOST_STRAIN: u32 = 8;
const QUICK: Duration = Duration::from_millis(200);
const REST: Duration = Duration::from_secs(5);

pub struct Bid {
    pub member: Member,
    pub ticket: u64,
    pub want: Want,
    pub wish: Region,
    pub is_logged: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Grant { member: Member, ticket: u64, right: Right },
    Recall { member: Member, inode: u64, is_total: bool, is_for_reader: bool },
}

#[derive(Default)]
struct Holding {
    looks: bool,
    is_plain: bool,
    is_whole: bool,
    regions: Vec<Region>,
    buffers: bool,
    /// Another host has had a right since this one's first grant.
    has_had_company: bool,
    /// A recall is under way, and whether it is total. Any other takes only the first two rights.
    recall: Option<bool>,
}

impl Holding {
    fn writes(&self) -> bool {
        self.is_whole || !self.regions.is_empty()
    }

    /// Buffered strides land well only together with those that fill their gaps.
    fn has_strides(&self) -> bool {
        self.buffers && self.regions.iter().any(|region| region.count > 1)
    }

    fn may_write_in(&self, region: &Region) -> bool {
        self.is_whole || self.regions.iter().any(|own| own.may_meet(region))
    }

    /// Whether it must be recalled for another host's `need`, and if so, whether totally.
    fn is_in_the_way_of(&self, need: Need) -> Option<bool> {
        let (has_the_bytes, clashes) = match need {
            Need::Look | Need::Shun => (self.writes(), self.is_plain),
            Need::Plain => (self.writes(), self.looks),
            Need::Part { offset, len } => (self.may_write_in(&Region::range(offset, len)), self.looks || self.is_plain),
            Need::Whole => (true, true),
        };
        (has_the_bytes || clashes).then(|| has_the_bytes || !self.writes())
    }
}

#[derive(Default)]
struct File {
    holders: BTreeMap<Member, Holding>,
    queue: VecDeque<Bid>,
    is_shunned: bool,
    /// The first host that has asked to write it, and whether another has too.
    first_writer: Option<Member>,
    has_several_writers: bool,
    /// A host has asked to look at it while another wrote it.
    is_followed: bool,
    strain: u32,
    /// The bid in front has had writers recalled.
    is_contested: bool,
    last_contest: Option<Instant>,
    resting_until: Option<Instant>,
    /// For each stretch that has been asked for.
    landers: HashMap<u32, Vec<Member>>,
}

impl File {
    fn others<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Holding> {
        self.holders.iter().filter(move |(each, _)| *each != member).map(|(_, holding)| holding)
    }

    /// What the bid is to get.
    fn need_of(&self, Bid { member, want, .. }: &Bid, now: Instant) -> Need {
        let is_resting = self.resting_until > Some(now);
        let stays_plain =
            || is_resting || self.is_shunned || !want.to_buffer && !self.others(member).any(Holding::writes);
        let has_too_many = self.holders.get(member).is_some_and(|own| own.regions.len() >= MOST_REGIONS);
        match (want.need, want.if_plain) {
            (Need::Look | Need::Shun, _) => Need::Look,
            (_, Some(need)) if stays_plain() => need,
            // Each ask for more would queue behind a reader's, and end the writer's turn.
            _ if self.is_followed && !self.has_several_writers && want.to_buffer => Need::Whole,
            _ if is_resting || has_too_many => Need::Whole,
            (need, _) => need,
        }
    }

    /// Who must be recalled first, whether totally, and whether it writes. Strides are recalled all at once.
    fn rivals_of(&self, bidder: &Member, need: Need) -> Vec<(Member, bool, bool)> {
        let in_the_way = |member: &Member, it: &Holding| it.is_in_the_way_of(need).filter(|_| member != bidder);
        let all: Vec<_> = self.holders.iter().map(|(member, it)| (member, it, in_the_way(member, it))).collect();
        let ends_strides =
            all.iter().any(|&(_, it, is_total)| is_total == Some(true) && it.has_strides() && it.recall.is_none());
        let rival = |(member, it, is_total): (&Member, &Holding, Option<bool>)| {
            Some((member.clone(), ends_strides && it.has_strides() || is_total?, it.writes()))
        };
        all.into_iter().filter_map(rival).collect()
    }

    fn note_contest(&mut self, now: Instant) {
        if !std::mem::replace(&mut self.is_contested, true) {
            self.strain = if self.last_contest.is_some_and(|last| now - last < QUICK) { self.strain + 1 } else { 1 };
            if self.strain >= MOST_STRAIN {
                self.resting_until = Some(now + REST);
            }
        }
    }

    fn grant(&mut self, bid: &Bid, need: Need, now: Instant) -> Right {
        if std::mem::take(&mut self.is_contested) {
            self.last_contest = Some(now);
        }
        let region = if let Need::Part { offset, len } = need {
            let is_free = |wish: &Region| {
                wish.covers(offset, len) && !self.others(&bid.member).any(|other| other.may_write_in(wish))
            };
            let mut wishes = std::iter::successors(Some(bid.wish), |wish| wish.halved(len));
            Some(wishes.find(is_free).unwrap_or(Region::range(offset, len)))
        } else {
            self.landers.clear();
            None
        };
        self.holders.entry(bid.member.clone()).or_default();
        if self.holders.len() > 1 {
            self.holders.values_mut().for_each(|holding| holding.has_had_company = true);
        }
        let own = self.holders.get_mut(&bid.member).expect("it has just been added");
        let [may_look, is_plain, is_whole] = [Need::Look, Need::Plain, Need::Whole].map(|each| each == need);
        let may_buffer = (is_whole || region.is_some()) && !self.is_shunned;
        own.looks |= may_look;
        own.is_plain |= is_plain;
        own.is_whole |= is_whole;
        own.regions.extend(region);
        own.buffers |= may_buffer && bid.want.to_buffer && !bid.is_logged;
        Right {
            may_look,
            is_plain,
            is_whole,
            may_buffer,
            is_alone: !own.has_had_company,
            region: region.map(Region::words),
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    files: HashMap<u64, File>,
    /// How many recalls each member has yet to answer.
    debts: HashMap<Member, usize>,
    /// The buckets that all hosts watch, and those that bids wait for, with their files.
    watched: BTreeSet<u16>,
    wanted: BTreeMap<u16, BTreeSet<u64>>,
    orders: Vec<Order>,
}

impl Ledger {
    pub fn take_orders(&mut self) -> Vec<Order> {
        std::mem::take(&mut self.orders)
    }

    pub fn is_in_debt(&self, member: &str) -> bool {
        self.debts.get(member).is_some_and(|&debt| debt > 0)
    }

    /// The buckets that must be announced to all hosts.
    pub fn wanted(&self) -> impl Iterator<Item = u16> {
        self.wanted.keys().copied()
    }

    pub fn watched(&self) -> impl Iterator<Item = u16> {
        self.watched.iter().copied()
    }

    pub fn note_watched(&mut self, buckets: &[u16], now: Instant) {
        self.watched.extend(buckets);
        let files: Vec<_> = buckets.iter().filter_map(|bucket| self.wanted.remove(bucket)).flatten().collect();
        files.into_iter().for_each(|inode| self.advance(inode, now));
    }

    pub fn shun(&mut self, inode: u64) {
        self.files.entry(inode).or_default().is_shunned = true;
    }

    pub fn ask(&mut self, inode: u64, bid: Bid, now: Instant) {
        let file = self.files.entry(inode).or_default();
        file.is_shunned |= bid.want.need == Need::Shun;
        if matches!(bid.want.need, Need::Look | Need::Shun) {
            file.is_followed |= file.first_writer.as_ref().is_some_and(|writer| *writer != bid.member);
        } else {
            file.has_several_writers |= *file.first_writer.get_or_insert_with(|| bid.member.clone()) != bid.member;
        }
        file.queue.push_back(bid);
        self.advance(inode, now);
    }

    pub fn recall(&mut self, member: &Member, inode: u64, is_total: bool) {
        let Some(File { holders, queue, .. }) = self.files.get_mut(&inode) else { return };
        let is_for_reader = queue.front().is_some_and(|bid| bid.want.need == Need::Look);
        if let Some(holding) = holders.get_mut(member).filter(|holding| holding.recall.is_none()) {
            holding.recall = Some(is_total);
            *self.debts.entry(member.clone()).or_default() += 1;
            self.orders.push(Order::Recall { member: member.clone(), inode, is_total, is_for_reader });
        }
    }

    pub fn release(&mut self, member: &Member, inode: u64, was_busy: bool, now: Instant) {
        let Some(file) = self.files.get_mut(&inode) else { return };
        let Some(holding) = file.holders.get_mut(member) else { return };
        let Some(is_total) = holding.recall.take() else { return };
        (holding.looks, holding.is_plain) = (false, false);
        if is_total {
            file.holders.remove(member);
        }
        // Hosts that each fill their time take turns as they should.
        if was_busy {
            file.strain = 0;
        }
        self.debts.entry(member.clone()).and_modify(|debt| *debt -= 1);
        self.advance(inode, now);
    }

    /// Drops a member's bids, and its rights too if they `are_gone`.
    pub fn forget(&mut self, member: &Member, are_gone: bool, now: Instant) {
        let mut changed = Vec::new();
        for (&inode, file) in &mut self.files {
            let before = (file.queue.len(), file.holders.len());
            file.queue.retain(|bid| bid.member != *member);
            if are_gone {
                file.holders.remove(member);
            }
            changed.extend((before != (file.queue.len(), file.holders.len())).then_some(inode));
        }
        if are_gone {
            self.debts.remove(member);
        }
        changed.into_iter().for_each(|inode| self.advance(inode, now));
    }

    /// All who ask for a stretch get one answer, so that their pieces meet.
    pub fn landers(&mut self, inode: u64, stretch: u32) -> Vec<Member> {
        let Some(File { holders, landers, .. }) = self.files.get_mut(&inode) else { return Vec::new() };
        let writers = holders.iter().filter(|(_, holding)| holding.writes()).map(|(member, _)| member.clone());
        landers.entry(stretch).or_insert_with(|| writers.take(MOST_LANDERS).collect()).clone()
    }

    /// Whether other hosts may fill the gaps in one's writes.
    pub fn has_peers(&self, inode: u64) -> bool {
        let is_shared_out = |file: &File| file.has_several_writers && !file.holders.values().any(|it| it.is_whole);
        self.files.get(&inode).is_some_and(is_shared_out)
    }

    /// Grants the file's bids in their order, until one must wait.
    fn advance(&mut self, inode: u64, now: Instant) {
        let Some(file) = self.files.get_mut(&inode) else { return };
        while let Some(bid) = file.queue.front() {
            let need = file.need_of(bid, now);
            let bucket = if need == Need::Plain { Watch::Writes } else { Watch::Pending }.bit_of(inode);
            // Hosts ask about a plain file only once they have been told to.
            if need != Need::Look && !bid.is_logged && !self.watched.contains(&bucket) {
                self.wanted.entry(bucket).or_default().insert(inode);
                return;
            }
            let rivals = file.rivals_of(&bid.member, need);
            if !rivals.is_empty() || file.holders.get(&bid.member).is_some_and(|own| own.recall.is_some()) {
                if rivals.iter().any(|&(_, is_total, writes)| is_total && writes) {
                    file.note_contest(now);
                }
                return rivals.iter().for_each(|(member, is_total, _)| self.recall(member, inode, *is_total));
            }
            let bid = file.queue.pop_front().expect("it has just been looked at");
            let right = file.grant(&bid, need, now);
            self.orders.push(Order::Grant { member: bid.member, ticket: bid.ticket, right });
        }
        if file.holders.is_empty() && !file.is_shunned {
            self.files.remove(&inode);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bid(member: &Member, need: Need, wish: Region) -> Bid {
        Bid { member: member.clone(), ticket: 0, want: Want::only(need), wish, is_logged: true }
    }

    #[test]
    fn a_thousand_hosts_in_strides_need_one_message_each_and_a_reader_recalls_each_once() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        for rank in 0..1000 {
            let wish = Region::strides(rank * 100, 100, 100_000, 1 << 20);
            ledger.ask(1, bid(&rank.to_string().into(), Need::Part { offset: wish.start, len: 100 }, wish), now);
            assert!(
                matches!(&ledger.take_orders()[..], [Order::Grant { right, .. }] if right.region == Some(wish.words()))
            );
        }
        ledger.ask(1, bid(&"reader".into(), Need::Look, Region::NONE), now);
        assert_eq!(ledger.take_orders().len(), 1000);
    }

    #[test]
    fn plain_writers_do_not_take_turns_and_a_reader_recalls_them() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        for host in ["a", "b"].map(Member::from) {
            let want = Want { if_plain: Some(Need::Plain), ..Want::only(Need::Whole) };
            ledger.ask(1, Bid { want, ..bid(&host, want.need, Region::NONE) }, now);
            assert!(matches!(&ledger.take_orders()[..], [Order::Grant { right, .. }] if right.is_plain));
        }
        ledger.ask(1, bid(&"a".into(), Need::Look, Region::NONE), now);
        assert_eq!(
            ledger.take_orders(),
            [Order::Recall { member: "b".into(), inode: 1, is_total: true, is_for_reader: true }]
        );
    }

    #[test]
    fn a_host_is_alone_until_another_gets_a_right() {
        let (mut ledger, now, [a, b]) = (Ledger::default(), Instant::now(), ["a", "b"].map(Member::from));
        let mut is_alone = |host, offset| {
            ledger.ask(1, bid(host, Need::Part { offset, len: 1 }, Region::NONE), now);
            matches!(&ledger.take_orders()[..], [Order::Grant { right, .. }] if right.is_alone)
        };
        assert_eq!([is_alone(&a, 0), is_alone(&a, 1), is_alone(&b, 2), is_alone(&a, 3)], [true, true, false, false]);
    }

    #[test]
    fn buffered_strides_are_recalled_together_so_that_their_landings_meet() {
        let (mut ledger, now, hosts) = (Ledger::default(), Instant::now(), ["a", "b", "c"].map(Member::from));
        let buffering = |host, wish: Region| {
            let want = Want { to_buffer: true, ..Want::only(Need::Part { offset: wish.start, len: wish.len }) };
            Bid { want, is_logged: false, ..bid(host, want.need, wish) }
        };
        ledger.note_watched(&[Watch::Pending.bit_of(1)], now);
        for (rank, host) in (0..).zip(&hosts) {
            ledger.ask(1, buffering(host, Region::strides(rank * 10, 10, 30, 64)), now);
        }
        ledger.take_orders();
        ledger.ask(1, buffering(&hosts[0], Region::range(10, 1)), now);
        assert_eq!(
            ledger.take_orders(),
            hosts.clone().map(|member| Order::Recall { member, inode: 1, is_total: true, is_for_reader: false })
        );
        hosts.iter().for_each(|host| ledger.release(host, 1, false, now));
        assert!(matches!(&ledger.take_orders()[..], [Order::Grant { member, .. }] if *member == hosts[0]));
    }

    #[test]
    fn a_writer_has_peers_once_another_host_writes_a_part_and_gets_all_of_a_file_that_others_only_read() {
        let (mut ledger, now, [a, b]) = (Ledger::default(), Instant::now(), ["a", "b"].map(Member::from));
        let part = |host, offset| {
            let want = Want { to_buffer: true, ..Want::only(Need::Part { offset, len: 1 }) };
            Bid { want, ..bid(host, want.need, Region::NONE) }
        };
        [1, 2].into_iter().for_each(|inode| ledger.ask(inode, part(&a, 0), now));
        assert!(!ledger.has_peers(1));
        ledger.ask(1, part(&b, 1), now);
        assert!(ledger.has_peers(1));

        ledger.ask(2, bid(&b, Need::Look, Region::NONE), now);
        ledger.release(&a, 2, false, now);
        ledger.ask(2, part(&a, 1), now);
        ledger.take_orders();
        ledger.release(&b, 2, false, now);
        assert!(matches!(&ledger.take_orders()[..], [Order::Grant { right, .. }] if right.is_whole));
    }

    /// A host that may keep a byte pending is alone there, and no host writes beside another that looks.
    #[test]
    fn rights_never_conflict_and_every_bid_is_granted() {
        const BYTES: u64 = 60;
        let (mut random, members) = (fastrand::Rng::with_seed(1), ["a", "b", "c"].map(Member::from));
        let (mut ledger, mut now, mut open) = (Ledger::default(), Instant::now(), 0);
        let (mut held, mut recalls) = (BTreeMap::<Member, Vec<Right>>::new(), Vec::<(Member, bool)>::new());
        for step in (0..).take_while(|&step| step < 10_000) {
            now += Duration::from_millis(random.u64(..400));
            if step < 9000 && open < 5 && random.bool() {
                let (offset, len) = (random.u64(..BYTES), random.u64(1..4));
                let wish = Region::strides(offset, len, random.u64(4..7), random.u64(1..9));
                let wish = wish.repeated(random.u64(..6), random.u64(..4));
                let need = [Need::Look, Need::Plain, Need::Plain, Need::Whole]
                    .get(random.usize(..12))
                    .copied()
                    .unwrap_or(Need::Part { offset, len });
                ledger.ask(1, bid(&members[random.usize(..3)], need, wish), now);
                open += 1;
            } else if !recalls.is_empty() {
                let (member, is_total) = recalls.swap_remove(random.usize(..recalls.len()));
                held.entry(member.clone()).or_default().retain(|right| !is_total && !right.may_look && !right.is_plain);
                ledger.release(&member, 1, false, now);
            }
            for order in ledger.take_orders() {
                match order {
                    Order::Recall { member, is_total, .. } => recalls.push((member, is_total)),
                    Order::Grant { member, right, .. } => {
                        assert!(recalls.iter().all(|(each, _)| *each != member), "a grant crosses a recall");
                        held.entry(member).or_default().push(right);
                        open -= 1;
                    }
                }
            }
            for byte in 0..BYTES {
                let writes = |right: &Right| {
                    right.is_whole || right.region.is_some_and(|it| Region::from_words(it).covers(byte, 1))
                };
                let count =
                    |is_so: &dyn Fn(&Right) -> bool| held.values().filter(|rights| rights.iter().any(is_so)).count();
                assert!(
                    count(&writes) == 0 || count(&|right| writes(right) || right.may_look || right.is_plain) == 1,
                    "step {step}"
                );
                let is_mixed = count(&|right| right.may_look) > 0 && count(&|right| right.is_plain) > 0;
                assert!(!is_mixed || count(&|right| right.may_look || right.is_plain) == 1, "step {step}");
            }
        }
        assert_eq!(open, 0);
    }
}
