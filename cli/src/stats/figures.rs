//! A heap's figures, summed from its counters as `s2alloc_stats` sums them. The names are those of the JSON.

use std::collections::BTreeMap;
use std::time::SystemTime;

use s2alloc::internal::beacon::{OPTIONS_LEN, Word};
use serde::Serialize;

use crate::live::{Beacon, Process, Trouble};
use crate::text::one_line;

// Far more than a sound heap has.
const MOST_ARENAS: u64 = 1024;
const MOST_CLASSES: usize = 256;
const MOST_KINDS: usize = 256;
const MOST_SUB_BAGS: u64 = 1 << 28;
const MOST_THREADS: u64 = 1 << 22;
const LONGEST_NAME: usize = 256;
const LONGEST_SUB_BAG: usize = 4096;

/// One reading of one process.
#[derive(Serialize)]
pub struct Reading {
    /// Fields may be added without a change of version.
    version: u32,
    pub program: String,
    pub process: u32,
    pub time: String,
    pub threads: u64,
    pub heaps: Vec<Figures>,
}

/// One heap's part of it. While the process runs, the figures are not those of a single moment.
#[derive(Serialize)]
pub struct Figures {
    pub module: String,
    pub options: String,
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub large_blocks: u64,
    pub large_bytes: u64,
    pub large_resident_bytes: u64,
    pub resident_bytes: u64,
    pub mapped_bytes: u64,
    pub metadata_bytes: u64,
    pub guards: u64,
    pub guards_denied: u64,
    /// The threads that have one.
    pub caches: u64,
    pub faults: BTreeMap<String, u64>,
    #[serde(skip)]
    pub is_swept: bool,
    pub sweeps: u64,
    pub quarantined_bytes: u64,
    pub held_bytes: u64,
    pub longest_pause_ns: u64,
    /// Those that have sub-bags.
    pub classes: Vec<ClassRow>,
}

#[derive(Clone, Default, Serialize)]
pub struct ClassRow {
    pub slot_size: u64,
    pub sub_bags: u64,
    pub slots: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub resident_bytes: u64,
}

impl Reading {
    /// Reads the heaps of `beacons` that are still loaded.
    pub fn take(process: &Process, beacons: &[Beacon]) -> Result<Self, Trouble> {
        let (time, threads) = (humantime::format_rfc3339_millis(SystemTime::now()).to_string(), process.threads());
        let heaps = beacons.iter().map(|beacon| beacon.while_lit(process, || Counters { process, beacon }.figures()));
        let heaps: Vec<_> = heaps.filter(|heap| !matches!(heap, Err(Trouble::Unloaded))).collect::<Result<_, _>>()?;
        if heaps.is_empty() {
            return Err(Trouble::Unloaded);
        }
        Ok(Self { version: 1, program: process.name.clone(), process: process.id, time, threads, heaps })
    }
}

pub fn total(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}

struct Counters<'a> {
    process: &'a Process,
    beacon: &'a Beacon,
}

impl Counters<'_> {
    fn at(&self, address: Word) -> Result<u64, Trouble> {
        self.process.word(self.beacon[address])
    }

    fn field(&self, of: u64, offset: Word) -> Result<u64, Trouble> {
        self.process.word(of.wrapping_add(self.beacon[offset]))
    }

    fn figures(&self) -> Result<Figures, Trouble> {
        let Self { process, beacon } = self;
        let tallies = self.tallies()?;
        let [large_blocks, large_bytes, large_resident_bytes] = process.array(beacon[Word::Large])?;
        let unused = self.at(Word::UnusedEnd)?.saturating_sub(self.at(Word::UnusedStart)?);
        let metadata_mapped = self.at(Word::MetadataMapped)?;
        let metadata_bytes = metadata_mapped.saturating_sub(unused);
        let mapped = [self.at(Word::PoolMapped)?, self.at(Word::LargeMapped)?, self.at(Word::CacheMapped)?];
        let (is_swept, unparked) = (beacon[Word::Parked] != 0, self.at(Word::Unparked)?);
        Ok(Figures {
            module: beacon.module.clone(),
            options: one_line(&process.bytes(beacon[Word::Options], beacon[Word::OptionsLen], OPTIONS_LEN)?),
            live_blocks: total(tallies.iter().map(|[blocks, _]| *blocks).chain([large_blocks])),
            live_bytes: total(tallies.iter().map(|[_, bytes]| *bytes).chain([large_bytes])),
            large_blocks,
            large_bytes,
            large_resident_bytes,
            resident_bytes: total([self.of_arenas(Word::ArenaResident)?, large_resident_bytes, metadata_bytes]),
            mapped_bytes: total(mapped).saturating_add(metadata_mapped),
            metadata_bytes,
            guards: self.at(Word::Guards)?,
            guards_denied: self.at(Word::GuardsDenied)?,
            caches: self.of_arenas(Word::ArenaThreads)?,
            faults: self.faults()?,
            is_swept,
            sweeps: self.at(Word::Sweeps)?,
            quarantined_bytes: if is_swept { self.at(Word::Parked)?.saturating_sub(unparked) } else { 0 },
            held_bytes: self.at(Word::Held)?,
            longest_pause_ns: self.at(Word::LongestPause)?,
            classes: self.classes(&tallies)?,
        })
    }

    /// Each class's live blocks and bytes. A sum falls below zero if a free is seen without its allocation.
    fn tallies(&self) -> Result<Vec<[u64; 2]>, Trouble> {
        let (mut sums, count) = (vec![[0u64; 2]; MOST_CLASSES], self.beacon[Word::Classes].saturating_mul(2));
        Process::walk(self.beacon[Word::Tallies], MOST_THREADS, |tallies| {
            let counts = self.process.words(self.field(tallies, Word::TalliesCounts)?, count, 2 * MOST_CLASSES)?;
            sums.as_flattened_mut().iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.wrapping_add(count));
            self.field(tallies, Word::TalliesNext)
        })?;
        Ok(sums.into_iter().map(|pair| pair.map(|sum| sum.cast_signed().max(0).cast_unsigned())).collect())
    }

    fn classes(&self, tallies: &[[u64; 2]]) -> Result<Vec<ClassRow>, Trouble> {
        let row = |&[live_blocks, live_bytes]: &[u64; 2]| ClassRow { live_blocks, live_bytes, ..ClassRow::default() };
        let mut rows: Vec<_> = tallies.iter().map(row).collect();
        Process::walk(self.at(Word::NewestSubBag)?, MOST_SUB_BAGS, |address| {
            let sub_bag = self.process.bytes(address, self.beacon[Word::SubBagLen], LONGEST_SUB_BAG)?;
            let field = |offset: Word, len: usize| {
                let bytes = sub_bag.get(self.beacon[offset] as usize..).and_then(|rest| rest.get(..len));
                let bytes = bytes.ok_or_else(|| Trouble::Damaged("a field lies outside its sub-bag".into()))?;
                Ok::<_, Trouble>(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
            };
            if field(Word::SubBagBytes, 8)? != 0 {
                let row = &mut rows[field(Word::SubBagClass, 1)? as usize];
                let pages = u64::from(field(Word::SubBagResident, 8)?.count_ones());
                row.slot_size = field(Word::SubBagSlotSize, 4)?;
                row.sub_bags += 1;
                row.slots += field(Word::SubBagSlots, 2)?;
                row.resident_bytes = total([row.resident_bytes, pages.saturating_mul(self.beacon[Word::PageSize])]);
            }
            field(Word::SubBagOlder, 8)
        })?;
        rows.retain(|row| row.sub_bags != 0);
        Ok(rows)
    }

    fn of_arenas(&self, offset: Word) -> Result<u64, Trouble> {
        let (first, count, len) =
            (self.beacon[Word::Arenas], self.beacon[Word::ArenaCount], self.beacon[Word::ArenaLen]);
        if count > MOST_ARENAS {
            return Err(Trouble::Damaged(format!("they tell of {count} arenas")));
        }
        let mut arenas = (0..count).map(|index| first.wrapping_add(index.wrapping_mul(len)));
        arenas.try_fold(0, |sum, arena| Ok(total([sum, self.field(arena, offset)?])))
    }

    fn faults(&self) -> Result<BTreeMap<String, u64>, Trouble> {
        let Self { process, beacon } = self;
        let counts = process.words(beacon[Word::Faults], beacon[Word::Kinds], MOST_KINDS)?;
        let names = process.words(beacon[Word::KindNames], 2 * counts.len() as u64, 2 * MOST_KINDS)?;
        let name = |&[address, len]: &[u64; 2]| process.bytes(address, len, LONGEST_NAME);
        names.as_chunks().0.iter().zip(counts).map(|(words, count)| Ok((one_line(&name(words)?), count))).collect()
    }
}
