//! How long a parcel waits for the writers that fill its gaps, and how much of the file it fills itself.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use shunt_log::buffer::is_poor;
use shunt_log::rights::{Answer, Parcel};

use super::pace::shortened;
use super::wire::{Company, Waits};

/// Waiting for other writers may cost about as much as landing without them: so much for each small write.
const SLOW_WRITE: Duration = Duration::from_millis(4);
const QUICK_WRITE: Duration = Duration::from_micros(200);
const LEAST: Duration = Duration::from_millis(50);
const MOST: Duration = Duration::from_secs(1);
/// A first lap is worth more than its own writes, since long ones follow once it has been joined.
/// Partners that start later than this may never catch up. Irregular writes are less likely to have any.
const FOR_STRIDES: Duration = Duration::from_secs(2);
const FOR_OTHER_LAPS: Duration = Duration::from_millis(500);
/// For rings that a call or the keeper wants landed. Their partners are on their way, or will not come.
pub const MOST_WHEN_URGENT: Duration = Duration::from_millis(250);

pub struct Patience {
    is_on_network: bool,
    /// This host's laps in a row, in whatever files, that have found no partners.
    vain_laps: AtomicU32,
}

impl Patience {
    pub fn new(is_on_network: bool) -> Self {
        Self { is_on_network, vain_laps: 0.into() }
    }

    /// A piece has some `part` of the writes of the parcel's longest. The few at a lap's edge may have no partners.
    pub fn for_piece(&self, parcel: &Parcel<'_>, is_regular: bool, company: Company, part: f64) -> Waits {
        let cost = if self.is_on_network && company == Company::Peers { SLOW_WRITE } else { QUICK_WRITE };
        let own = (cost * parcel.runs.len() as u32).mul_f64(part);
        if parcel.runs.len() as f64 * part < Parcel::FEWEST_RUNS as f64 {
            return Waits { for_followers: own.as_millis() as u64, for_others: own.as_millis() as u64 };
        }
        let known = match parcel.is_patient {
            true => own.clamp(LEAST, MOST),
            false if company != Company::Peers && !parcel.has_company => Duration::ZERO,
            false => own.clamp(LEAST, MOST_WHEN_URGENT),
        };
        // The partners of the very shortest lap may have had too few writes to send.
        let leads_to_more = self.is_on_network
            && company != Company::Nobody
            && parcel.is_patient
            && parcel.runs.len() > Parcel::FEWEST_RUNS;
        let worth = if is_regular { FOR_STRIDES } else { FOR_OTHER_LAPS };
        let worth = if leads_to_more { known.max(worth.mul_f64(part)) } else { known };
        let unknown = if parcel.is_in_step { worth } else { shortened(worth, self.vain_laps.load(Relaxed)) };
        Waits { for_followers: known.as_millis() as u64, for_others: unknown.as_millis() as u64 }
    }

    pub fn note(&self, parcel: &Parcel<'_>, answer: Option<&Answer>) {
        match answer {
            Some(&Answer::Landed(calls @ 1..)) if !is_poor(parcel.runs.len(), calls as usize) => {
                self.vain_laps.store(0, Relaxed)
            }
            _ => _ = self.vain_laps.fetch_update(Relaxed, Relaxed, |laps| laps.checked_add(parcel.is_patient.into())),
        }
    }
}

/// How far apart ascending runs are, and what part of the file they fill there.
#[derive(Debug, PartialEq)]
pub struct Shape {
    pub stride: u64,
    pub share: f64,
    pub is_regular: bool,
}

impl Shape {
    /// A few leaps, as from a header to its array, do not count.
    pub fn of(runs: &[(u64, u64)]) -> Option<Self> {
        const MOST_LEAPS: usize = 4;
        let mut steps: Vec<_> = runs.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[0].1)).collect();
        steps.sort_unstable();
        if steps.len() >= 4 * MOST_LEAPS {
            let (widest, _) = steps[steps.len() - 1 - MOST_LEAPS];
            steps.retain(|&(step, _)| step / 2 <= widest);
        }
        let (span, bytes) = steps.iter().fold((0, 0), |(span, bytes), (step, len)| (span + step, bytes + len));
        let stride = span.checked_div(steps.len() as u64)?;
        Some(Self {
            stride,
            share: bytes as f64 / span as f64,
            is_regular: steps.iter().all(|&(step, _)| step == stride),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strides(phases: &[u64], stride: u64) -> Vec<(u64, u64)> {
        (1000..1100).flat_map(|row| phases.iter().map(move |phase| (row * stride + phase, 100))).collect()
    }

    #[test]
    fn headers_do_not_change_a_writers_share() {
        let array = strides(&[0], 400);
        assert_eq!(Shape::of(&array), Some(Shape { stride: 400, share: 0.25, is_regular: true }));
        assert_eq!(
            Shape::of(&[&[(96, 40)], &array[..], &[(1 << 30, 8)]].concat()),
            Some(Shape { stride: 400, share: 0.25, is_regular: true })
        );
        assert_eq!(Shape::of(&array[..1]), None);
    }

    #[test]
    fn wide_steps_count_if_each_stride_has_one() {
        let Shape { share, is_regular, .. } = Shape::of(&strides(&[0, 200, 400], 100_000)).unwrap();
        assert!((share / 0.003 - 1.0).abs() < 0.01 && !is_regular, "{share}");
    }

    #[test]
    fn a_host_whose_laps_find_no_partners_waits_only_for_followers_until_one_does() {
        let (runs, patience) = (strides(&[0], 400), Patience::new(true));
        let (is_patient, is_in_step, has_company) = (true, false, false);
        let lap = Parcel { inode: 1, path: b"", stripe: 0, is_patient, is_in_step, has_company, runs, data: &[] };
        let waits = |parcel: &Parcel<'_>| patience.for_piece(parcel, true, Company::Peers, 1.0);
        let in_vain = |_| {
            let waited = waits(&lap).for_others;
            patience.note(&lap, None);
            waited
        };
        assert!((2000..2400).contains(&(0..1000).map(in_vain).sum::<u64>()));
        assert_eq!(waits(&lap).for_followers, 400);
        assert_eq!(waits(&Parcel { is_in_step: true, ..lap.clone() }).for_others, 2000);
        patience.note(&lap, Some(&Answer::Landed(1)));
        assert_eq!(waits(&lap).for_others, 2000);
    }
}
