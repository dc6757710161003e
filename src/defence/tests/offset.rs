use super::{key, slot};
use crate::defence::offset::{draw, largest_in, positions};
use crate::defence::random::Stream;
use crate::sys::Readable;
use crate::testing::assert_uniform;

#[test]
fn the_largest_block_leaves_the_reserve_and_a_canary_byte() {
    for (len, reserve, largest) in
        [(16, 0, Some(15)), (16, 11, None), (32, 11, Some(15)), (160, 11, Some(127)), (1024, 25, Some(767))]
    {
        assert_eq!(largest_in(len, reserve), largest, "{len} bytes, {reserve}%");
    }
}

#[test]
fn positions_are_those_that_leave_a_canary_byte() {
    for (len, align) in [(16, 16), (160, 16), (160, 32), (512, 128)] {
        for size in 0..len {
            let fitting = (0..len).step_by(align).filter(|offset| offset + size < len);
            assert_eq!(positions(len, size, align), fitting.count(), "{size} bytes in {len}, at {align}");
        }
    }
}

#[test]
fn a_draw_is_uniform_over_the_aligned_positions_that_fit() {
    let mut random = Stream::default().generator(key(1));
    for (len, size, align) in [(32, 15, 16), (256, 100, 16), (256, 96, 16), (256, 16, 32), (512, 79, 64), (512, 80, 64)]
    {
        let span = slot(len);
        let fits = |offset: &usize| (span.start() + offset).is_multiple_of(align) && offset + size < len;
        let draws = (0..50_000).map(|_| draw(random.pair().0, span, size, align));
        assert_uniform(draws.inspect(|offset| assert!(fits(offset))), (0..len).filter(fits).count());
    }
}
