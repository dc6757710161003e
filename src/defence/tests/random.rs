use std::collections::BTreeSet;

use super::key;
use crate::defence::Purpose;
use crate::defence::random::{Stream, below};
use crate::testing::{assert_near, assert_uniform};

#[test]
fn scaling_reaches_both_ends_and_never_the_bound() {
    for (random, bound, scaled) in [(0, 10, 0), (1 << 31, 10, 5), (u32::MAX, 10, 9), (u32::MAX, 1, 0), (u32::MAX, 0, 0)]
    {
        assert_eq!(below(random, bound), scaled);
    }
}

#[test]
fn draws_are_uniform_and_the_two_of_a_pair_are_independent() {
    let mut random = Stream::default().generator(key(1));
    assert_uniform((0..100_000).map(|_| random.below(7)), 7);
    assert_uniform((0..100_000).map(|_| random.pair()).map(|(one, other)| 8 * below(one, 8) + below(other, 8)), 64);
}

#[test]
fn a_chance_comes_at_its_rate() {
    let mut random = Stream::default().generator(key(1));
    let mut hits = |percent| (0..100_000).filter(|_| random.chance(percent)).count();
    assert_eq!((hits(0), hits(100)), (0, 100_000));
    assert_near(hits(10), 10_000.0, "10%");
}

#[test]
fn a_generator_is_seeded_with_all_128_bits_of_the_stream() {
    use rand_pcg::rand_core::Rng;
    let key = key(1);
    let [low, high] = Stream::default().next(key);
    let expected = rand_pcg::Pcg64Mcg::new((u128::from(high) << 64) + u128::from(low)).next_u64();
    assert_eq!(Stream::default().generator(key).pair(), (expected as u32, (expected >> 32) as u32));
}

#[test]
fn no_two_keys_steps_or_sides_of_a_fork_share_a_value() {
    // Each history says, for each fork, whether this process came out of it as the child.
    let histories = [[false, false], [true, false], [false, true], [true, true]];
    let mut values = BTreeSet::new();
    for key in [key(1), key(2)] {
        for history in histories {
            let stream = Stream::default();
            history.into_iter().for_each(|in_child| stream.fork(key, in_child));
            values.extend((0..10).map(|_| stream.next(key)));
        }
    }
    assert_eq!(values.len(), 2 * histories.len() * 10);
}

#[test]
fn a_stream_and_a_block_never_share_a_message() {
    let labels = [Purpose::Block, Purpose::Stream].map(|purpose| [0, 1, 1 << 47].map(|value| purpose.label(value)));
    assert_eq!(BTreeSet::from_iter(labels.into_iter().flatten()).len(), 6);
}
