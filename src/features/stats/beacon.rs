//! The beacon: a table of words that tells another process where this heap's counters lie.
//!
//! `s2alloc stats` finds it by searching the data of each module for [`MAGIC`], so it needs no symbol. It is filled in
//! once, and names only counters that the heap keeps anyway: being readable costs a call nothing.

use core::fmt::{self, Write};
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use arrayvec::ArrayString;

use super::figures::FAULTS;
use crate::features::{profile, sweep};
use crate::heap::Heap;
use crate::heap::small::arena::Arena;
use crate::heap::small::class::CLASSES;
use crate::heap::small::sub_bag::{Header, SubBag};
use crate::heap::small::tally::Tallies;
use crate::options::{KEYS, Options, profile_name, value_of};
use crate::report::Kind;
use crate::sys::{meta, page_size};

/// The first word. It is no text and no address, so other data is unlikely to hold it.
pub const MAGIC: usize = 0xb2ea_c092_a110_c5d2;
/// Raise this when the meaning or the place of a [`Word`] changes, or the shape of what it leads to.
pub const LAYOUT: usize = 1;
/// The number of [`Word`]s.
pub const WORDS: usize = Word::Accounts as usize + 1;
/// The most bytes in the text of the options.
pub const OPTIONS_LEN: usize = 2048;

/// The beacon's words, in order. The first three keep their places in every layout. What an address or an offset leads
/// to is a word, unless it says otherwise.
#[derive(Clone, Copy)]
pub enum Word {
    /// [`MAGIC`].
    Magic,
    /// [`LAYOUT`].
    Layout,
    /// The beacon's own address while there is a heap, and otherwise 0. It is written last.
    Itself,
    /// The bytes in a page.
    PageSize,
    /// The address of a text: the profile, and the keys that differ from it.
    Options,
    /// Its length.
    OptionsLen,

    /// The address of the first tallies.
    Tallies,
    /// The offset in those of the next ones' address, which is 0 in the last.
    TalliesNext,
    /// The offset of the address of their counts: each class's blocks and bytes, which wrap.
    TalliesCounts,
    /// The number of classes.
    Classes,

    /// The address of the newest sub-bag's address, which may be 0.
    NewestSubBag,
    /// The bytes of a sub-bag that the following offsets lie in.
    SubBagLen,
    /// The offset of the address of the one before, which is 0 in the first.
    SubBagOlder,
    /// The offset of its memory's length. While that is 0, it does not count.
    SubBagBytes,
    /// The offset of its class, in one byte.
    SubBagClass,
    /// The offset of its slots' size, in four bytes.
    SubBagSlotSize,
    /// The offset of the number of its slots, in two bytes.
    SubBagSlots,
    /// The offset of the set of its resident pages.
    SubBagResident,

    /// The address of the arenas.
    Arenas,
    /// Their number.
    ArenaCount,
    /// The bytes from one to the next.
    ArenaLen,
    /// The offset of an arena's resident bytes.
    ArenaResident,
    /// The offset of the number of its threads.
    ArenaThreads,

    /// The address of three words: the live large blocks, their bytes, and their resident bytes.
    Large,
    /// The address of the bytes mapped for small blocks.
    PoolMapped,
    /// The address of those mapped for large blocks.
    LargeMapped,
    /// The address of those in the page cache.
    CacheMapped,
    /// The address of those mapped for metadata.
    MetadataMapped,
    /// The address of the start of the metadata that is not in use.
    UnusedStart,
    /// The address of its end.
    UnusedEnd,
    /// The address of the number of guards in place.
    Guards,
    /// The address of the number denied.
    GuardsDenied,

    /// The number of kinds of fault.
    Kinds,
    /// The address of two words for each: the address and the length of its name.
    KindNames,
    /// The address of a count for each.
    Faults,

    /// The address of the bytes ever parked, or 0 if the heap does not sweep.
    Parked,
    /// The address of the bytes ever unparked.
    Unparked,
    /// The address of the number of sweeps.
    Sweeps,
    /// The address of the bytes that the last sweep left parked.
    Held,
    /// The address of the longest pause, in nanoseconds.
    LongestPause,

    /// The address of the heap profile's `ACCOUNTS`.
    Accounts,
}

/// The words, and then the kinds' names. Nothing in this process reads it.
#[used]
static BEACON: [AtomicUsize; WORDS + 2 * Kind::ALL.len()] = {
    let mut words = [const { AtomicUsize::new(0) }; _];
    words[Word::Magic as usize] = AtomicUsize::new(MAGIC);
    words[Word::Layout as usize] = AtomicUsize::new(LAYOUT);
    words
};

fn address<T: ?Sized>(of: &T) -> usize {
    ptr::from_ref(of).expose_provenance()
}

/// Makes `heap` the one that readers find. It makes no system call, unless metadata has run out.
#[cold]
pub fn publish(heap: &Heap) {
    let set = |word: Word, value: usize| BEACON[word as usize].store(value, Relaxed);
    let (common, small, large) = (heap.common, &heap.small, &heap.large);
    let options = spell(common.options).unwrap_or("");
    set(Word::PageSize, page_size());
    set(Word::Options, address(options));
    set(Word::OptionsLen, options.len());

    set(Word::Tallies, address(small.tallies));
    set(Word::TalliesNext, offset_of!(Tallies, next));
    set(Word::TalliesCounts, offset_of!(Tallies, by_class));
    set(Word::Classes, CLASSES);

    let [header, slot_size, bytes] = SubBag::OFFSETS;
    set(Word::NewestSubBag, address(&small.directory.newest));
    set(Word::SubBagLen, size_of::<SubBag>());
    set(Word::SubBagOlder, header + offset_of!(Header, older));
    set(Word::SubBagBytes, bytes);
    set(Word::SubBagClass, header + offset_of!(Header, class));
    set(Word::SubBagSlotSize, slot_size);
    set(Word::SubBagSlots, header + offset_of!(Header, usable));
    set(Word::SubBagResident, header + offset_of!(Header, resident));

    set(Word::Arenas, address(small.arenas));
    set(Word::ArenaCount, small.arenas.len());
    set(Word::ArenaLen, size_of::<Arena>());
    set(Word::ArenaResident, offset_of!(Arena, resident));
    set(Word::ArenaThreads, offset_of!(Arena, threads));

    set(Word::Large, address(&large.supply.live));
    set(Word::PoolMapped, address(&small.pool.lock().frontier.mapped));
    set(Word::LargeMapped, address(&large.index.mapped));
    set(Word::CacheMapped, address(&large.supply.cached));
    set(Word::MetadataMapped, address(&meta::MAPPED));
    set(Word::UnusedStart, address(&meta::unused().start));
    set(Word::UnusedEnd, address(&meta::unused().end));
    set(Word::Guards, address(&common.guards.standing));
    set(Word::GuardsDenied, address(&common.guards.denied));

    let names = &BEACON[WORDS..];
    for (words, kind) in names.chunks_exact(2).zip(Kind::ALL) {
        words[0].store(address(kind.name()), Relaxed);
        words[1].store(kind.name().len(), Relaxed);
    }
    set(Word::Kinds, Kind::ALL.len());
    set(Word::KindNames, address(names));
    set(Word::Faults, address(&FAULTS));

    let [sweeps, held, longest_pause] = sweep::counters().map(address);
    set(Word::Parked, common.parked.as_ref().map_or(0, address));
    set(Word::Unparked, address(&common.unparked));
    set(Word::Sweeps, sweeps);
    set(Word::Held, held);
    set(Word::LongestPause, longest_pause);
    set(Word::Accounts, address(&profile::ACCOUNTS));

    BEACON[Word::Itself as usize].store(address(&BEACON), Release);
}

/// Tells readers that the heap is gone, before its metadata is.
pub fn withdraw() {
    BEACON[Word::Itself as usize].store(0, Release);
}

/// The shortest list that gives `options`. A process that sets no key formats nothing.
fn spell(options: &Options) -> Option<&'static str> {
    let plain = Options::new(options.profile());
    if *options == plain {
        return Some(profile_name(options));
    }
    let text = meta::place(ArrayString::<OPTIONS_LEN>::new())?;
    text.try_push_str(profile_name(options)).ok()?;
    for key in &KEYS {
        if briefly(value_of(key, options)) != briefly(value_of(key, &plain)) {
            write!(text, ",{}={}", key.name, value_of(key, options)).ok()?;
        }
    }
    Some(text)
}

/// A value as text, unless it is longer than any that a profile has.
fn briefly(value: impl fmt::Display) -> Option<ArrayString<24>> {
    let mut text = ArrayString::new();
    write!(text, "{value}").ok().map(|()| text)
}
