//! The key stays between its guards, and no child repeats another's addresses.

use crate::common::{self, Run, qemu_lacks};

#[test]
fn no_copy_of_the_key_lies_outside_its_guards() {
    if qemu_lacks("a `mincore` that tells guards from memory") {
        return;
    }
    for hooks in ["known_secret", "known_secret,no_aes"] {
        for blocks in [0, 1000] {
            let outcome =
                Run::preloaded(common::compile("secrets.c")).arg("find_the_key").arg(blocks).hooks(hooks).run();
            assert_eq!(outcome.assert_clean().value("strays"), 0, "{hooks}, after {blocks} blocks");
            // The software cipher may keep its round keys in another form.
            assert!(hooks.contains("no_aes") || outcome.value("guarded") > 0, "the search is blind");
        }
    }
}

/// Two processes draw the same 16 blocks, at 7 bits each, once in 2^100.
#[test]
fn children_that_ran_no_fork_handler_part_at_the_next_reseed() {
    if !qemu_lacks("`MADV_WIPEONFORK`") {
        Run::preloaded(common::compile("secrets.c")).arg("raw_children_differ").run().assert_clean();
    }
}
