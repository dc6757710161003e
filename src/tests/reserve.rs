//! A reserve and a quarantine by themselves, with slots that the test supplies.

use std::collections::VecDeque;
use std::vec::Vec;

use super::{kinds_reported, quiet};
use crate::defence::random::Random;
use crate::heap::common::Common;
use crate::heap::small::class::{BATCH, Plan};
use crate::heap::small::quarantine::Quarantine;
use crate::heap::small::reserve::Reserve;
use crate::heap::small::sub_bag::{Batch, Free, Slot};
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::shadow::CALL;
use crate::sys::{Baseline, Readable};
use crate::testing::assert_uniform;

/// Its slot is longer than the patrol's glance, and short enough to be checked though it has never been used.
const SIZE: usize = 90;
const PAST_THE_HEAD: usize = 96;

struct Rig {
    common: &'static Common,
    plan: Plan,
    reserve: Reserve,
    random: Random,
    source: VecDeque<Free>,
}

impl Rig {
    /// An empty reserve, whose source has `count` slots in order of address.
    fn new(profile: Profile, count: usize) -> Self {
        let thread = quiet(Options::new(profile));
        let (small, plan) = (&thread.heap().small, thread.plan(SIZE));
        let mut source: Vec<_> = (0..count).map(|_| small.draw_one(0, thread.class(SIZE), CALL).unwrap()).collect();
        source.sort_by_key(|slot| slot.span().start());
        let (common, reserve) = (small.common, Reserve::new(plan).unwrap());
        Self { common, plan, reserve, random: common.secrets.random(), source: source.into() }
    }

    fn width(&self) -> usize {
        self.plan.window.into()
    }

    /// Up to `count` picks, for which the source gives at most `supply` slots.
    fn draw(&mut self, count: usize, mut supply: usize) -> Vec<Free> {
        let mut ready: Vec<_> = (0..count).map(|_| None).collect();
        let drawn = self.reserve.draw(Baseline, self.common, &mut self.random, (&mut ready, true), CALL, |batch| {
            let given = batch.len().min(supply);
            supply -= given;
            batch.iter_mut().zip(self.source.drain(..given)).map(|(place, slot)| *place = Some(slot)).count()
        });
        let picks: Vec<_> = ready.into_iter().flatten().collect();
        assert_eq!(picks.len(), drawn);
        picks
    }

    /// Makes `count` picks, which then go back to the source.
    fn pick(&mut self, count: usize) -> Vec<Slot> {
        let picks = self.draw(count, usize::MAX);
        let slots = picks.iter().map(Free::slot).collect();
        self.source.extend(picks);
        slots
    }
}

#[test]
fn each_pick_of_a_batch_is_from_any_place_in_the_window_whatever_the_last_was() {
    for profile in [Profile::Default, Profile::Strict] {
        let (mut rig, mut places) = (Rig::new(profile, 400), Vec::new());
        rig.pick(1);
        let mut window: Vec<_> = rig.reserve.slots().map(Free::slot).collect();
        for count in (1..=BATCH).cycle().take(6000) {
            let newcomers: Vec<_> = rig.source.iter().take(count).map(Free::slot).collect();
            for (pick, newcomer) in rig.pick(count).into_iter().zip(newcomers) {
                let place = window.iter().position(|&slot| slot == pick).unwrap();
                window[place] = newcomer;
                places.push(place);
            }
        }
        let eighth = |place: usize| 8 * place / rig.width();
        assert_uniform(places.iter().copied(), rig.width());
        for lag in 1..4 {
            assert_uniform(places.chunks_exact(4).map(|four| 8 * eighth(four[0]) + eighth(four[lag])), 64);
        }
    }
}

#[test]
fn a_window_is_not_narrowed_when_there_is_no_memory_for_newcomers() {
    let mut rig = Rig::new(Profile::Default, 400);
    assert_eq!(rig.draw(BATCH, rig.width() - 1).len(), 0);
    assert_eq!(rig.draw(BATCH, 2).len(), 1);
    for supply in [0, 5, 40] {
        assert_eq!((rig.draw(BATCH, supply).len(), rig.reserve.slots().count()), (supply, rig.width()));
    }
}

#[test]
fn the_patrol_goes_round_the_window_in_256_picks() {
    for profile in [Profile::Default, Profile::Strict] {
        for batch in [1, 8, BATCH] {
            let mut rig = Rig::new(profile, 600);
            rig.pick(1);
            rig.reserve.slots().for_each(|slot| slot.span().set_word(56, 1));
            // Those that are picked first stay damaged, and out of the way.
            let picks: Vec<_> = (0..256 / batch).flat_map(|_| rig.draw(batch, usize::MAX)).collect();
            let missed = picks.iter().filter(|slot| slot.span().word(56) != 0).count();
            assert!(rig.reserve.slots().all(|slot| slot.span().word(56) == 0), "{profile:?}, {batch} at a time");
            assert_eq!(kinds_reported(), [Kind::WriteAfterFree].repeat(rig.width() - missed));
        }
    }
}

#[test]
fn in_strict_a_pick_checks_all_of_its_neighbours_in_the_window_and_in_quarantine() {
    let mut rig = Rig::new(Profile::Strict, 1000);
    for index in (0..400).step_by(2).rev() {
        assert!(rig.reserve.admit(&mut [rig.source.remove(index)]).is_empty());
    }
    rig.draw(1, usize::MAX);
    let mut checked = [0; 2];
    for _ in 0..100 {
        rig.reserve.slots().for_each(|slot| slot.span().set_word(PAST_THE_HEAD, 1));
        let pick = rig.draw(1, usize::MAX)[0].slot();
        let is_near =
            |slot: Slot| core::ptr::eq(slot.array(), pick.array()) && slot.index().abs_diff(pick.index()) <= 2;
        for (place, slot) in rig.reserve.slots().enumerate().filter(|(_, slot)| is_near(slot.slot())) {
            assert_eq!(slot.span().word(PAST_THE_HEAD), 0, "a neighbour is still damaged");
            checked[usize::from(place >= rig.width())] += 1;
        }
    }
    assert!(checked[0] != 0 && checked[1] != 0);
    assert!(kinds_reported().iter().all(|&kind| kind == Kind::WriteAfterFree));
}

/// A source of slots for a quarantine, and their addresses.
fn slots(count: usize) -> (VecDeque<Free>, Vec<usize>) {
    let source = Rig::new(Profile::Default, count).source;
    let addresses = source.iter().map(|slot| slot.span().start()).collect();
    (source, addresses)
}

fn addresses(runs: [&Batch; 2]) -> Vec<usize> {
    runs.into_iter().flatten().map(|slot| slot.as_ref().unwrap().span().start()).collect()
}

/// A patrol that came at once would be ahead of any stale write.
#[test]
fn a_quarantine_of_any_length_patrols_each_slot_well_after_its_free() {
    for len in [2, 3, 8, 24, 25, 100] {
        let ((source, freed), mut quarantine) = (slots(400), Quarantine::new(len, 2).unwrap());
        let age = (len / 2).min(24);
        for (index, slot) in source.into_iter().enumerate() {
            quarantine.admit(&mut [Some(slot)]);
            let due = Vec::from_iter(index.checked_sub(age).map(|index| freed[index]));
            assert_eq!(addresses(quarantine.due(BATCH)), due, "{index} of {len}");
        }
    }
}

#[test]
fn after_a_run_of_frees_the_oldest_make_way_and_the_patrol_catches_up_with_the_rest() {
    let ((mut source, freed), mut quarantine) = (slots(150), Quarantine::new(100, 20).unwrap());
    let mut evicted = Vec::new();
    while !source.is_empty() {
        let mut batch: Vec<_> = source.drain(..source.len().min(7)).map(Some).collect();
        evicted.extend(addresses([quarantine.admit(&mut batch), &[]]));
    }
    assert_eq!(evicted, freed[..30]);
    assert_eq!(Vec::from_iter((0..30).flat_map(|_| addresses(quarantine.due(7)))), freed[30..150 - 24]);
    assert_eq!(Vec::from_iter((0..24).flat_map(|_| addresses(quarantine.walk(10)))), freed[30..].repeat(2));
}
