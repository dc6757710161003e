//! Small parts that the engine's safety rests on.

use super::without_cache;
use crate::heap::small::refill::take_one;
use crate::options::Options;
use crate::shadow::CALL;
use crate::sys::bits::{lowest, ones};
use crate::sys::{AddressMap, Place, Readable, Shortcut, mix};

#[test]
fn a_slot_refuses_every_place_that_is_misaligned_or_leaves_no_byte_for_the_canary() {
    let thread = without_cache(Options::default());
    let (class, huge) = (thread.class(24), [1 << 17, 1 << 32, usize::MAX - 15, usize::MAX]);
    let len = class.slot_size();
    for offset in (0..len + 17).chain(huge) {
        for size in (0..len + 2).chain(huge) {
            let slot = take_one(&thread.heap().small, 0, class, CALL).unwrap().open();
            let start = slot.span().start();
            let fits = offset % 16 == 0 && offset.saturating_add(size) < len;
            let block =
                slot.fit(Place { offset, size }).map(|slot| (slot.block_span().start(), slot.block_span().len()));
            assert_eq!(block, fits.then(|| (start + offset, len - offset)), "{size} bytes at {offset}");
        }
    }
}

#[test]
fn lowest_keeps_just_so_many_of_the_lowest_bits() {
    let scattered = (1..500).map(|seed| mix(0, seed));
    for bits in [0, 1, 1 << 63, 1 << 63 | 1, u64::MAX, u64::MAX << 32].into_iter().chain(scattered) {
        for count in (0..=65).chain([usize::MAX]) {
            assert_eq!(lowest(bits, count), ones(bits).take(count).map(|bit| 1 << bit).sum(), "{count} of {bits:x}");
        }
    }
}

#[test]
fn of_two_leaves_that_share_a_place_the_shortcut_leads_to_the_one_noted_last() {
    static PAGES: [usize; 2] = [0x7f00_0000_0000, 0x7f00_0000_0000 + (64 << 30)];
    let (map, shortcut) = (AddressMap::<usize, 12>::new().unwrap(), Shortcut::new().unwrap());
    PAGES.iter().for_each(|page| map.set(*page..*page + 1, Some(page)).unwrap());
    assert_eq!(shortcut.get(PAGES[0]), None);
    for page in PAGES.iter().cycle().take(4) {
        shortcut.note(&map, *page);
        // An address that has no leaf changes nothing.
        shortcut.note(&map, PAGES[0] - (64 << 30));
        assert_eq!(PAGES.map(|address| shortcut.get(address)), [Some(page); 2]);
        assert_eq!(PAGES.map(|address| map.get(address).copied()), PAGES.map(Some));
    }
}

#[test]
fn a_free_that_the_shortcut_misleads_takes_the_slow_path_and_mends_it() {
    let thread = &mut super::with_cache(Options::default());
    let (blocks, directory) = (thread.blocks(24, 1000), thread.heap().small.directory);
    let far = blocks[0] ^ 64 << 30;
    directory.by_address.set(far..far + 4096, directory.at(blocks[999])).unwrap();
    directory.note(far);
    assert_eq!(thread.try_free(blocks[0], None), None);
    thread.free_all([blocks[0]]);
    assert_eq!((thread.allocator.size_of(blocks[0]), super::reported()), (None, [].into()));
    assert!(directory.shortcut.get(blocks[0]).is_some_and(|sub_bag| sub_bag.range().contains(&blocks[0])));
}
