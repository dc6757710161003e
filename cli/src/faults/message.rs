//! What the first line of a report says. Stored logs are read too, so no wording that was ever released may be dropped.

use std::ops::Add;

use crate::text::is_hex;

pub const LEAK: &str = "leak";
pub const INDIRECT_LEAK: &str = "indirect leak";
pub const CRASH: &str = "crash";
pub const MISMATCHED_FREE: &str = "mismatched free";

pub const KINDS: [&str; 13] = [
    "overflow",
    "over-read",
    "use after free",
    "write after free",
    "double free",
    "invalid free",
    MISMATCHED_FREE,
    "wrong size",
    "bad access",
    "stale pointer",
    LEAK,
    INDIRECT_LEAK,
    CRASH,
];

/// What comes before the name of the call that noticed.
pub const NOTICED_BY: &str = "; noticed by ";

/// How much was leaked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaked {
    pub bytes: u64,
    pub blocks: u64,
}

impl Add for Leaked {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), blocks: self.blocks.saturating_add(other.blocks) }
    }
}

/// A first line, from the kind to the call that noticed. It may have been cut short anywhere.
#[derive(Clone, Copy)]
pub struct Message<'a>(pub &'a str);

impl<'a> Message<'a> {
    pub fn kind(self) -> &'a str {
        self.0.split_once(": ").map_or(self.0, |(kind, _)| kind)
    }

    fn words(self) -> Vec<&'a str> {
        self.0.split_once(": ").unwrap_or_default().1.split([' ', ',', ';']).filter(|word| !word.is_empty()).collect()
    }

    /// The block's address, or without a block, the pointer's.
    pub fn address(self) -> Option<&'a str> {
        let mut words = self.words();
        words.pop();
        words.into_iter().find(|word| word.strip_prefix("0x").is_some_and(is_hex))
    }

    pub fn size(self) -> Option<u64> {
        match self.words()[..] {
            ["block", "of", size, _, ..] | ["block", _, "of", size, _, ..] => size.parse().ok(),
            _ => None,
        }
    }

    pub fn leaked(self) -> Option<Leaked> {
        self.words().windows(6).find_map(|words| match words {
            [bytes, _, "in", blocks, _, "from"] => {
                Some(Leaked { bytes: bytes.parse().ok()?, blocks: blocks.parse().ok()? })
            }
            _ => None,
        })
    }

    /// The name of a crash's signal.
    pub fn signal(self) -> Option<&'a str> {
        self.words().first().copied().filter(|_| self.kind() == CRASH)
    }

    pub fn is_stack_overflow(self) -> bool {
        self.kind() == CRASH && self.0.contains("a stack overflow")
    }

    pub fn noticed_by(self) -> Option<&'a str> {
        Some(self.0.split_once(NOTICED_BY)?.1)
    }

    /// Whether the fault was noticed as it happened. Damage and leaks are noticed by whichever call comes by.
    pub fn is_caught_in_the_act(self) -> bool {
        !self.0.contains(" changed") && ![LEAK, INDIRECT_LEAK].contains(&self.kind())
    }

    /// Whether the call that noticed is a load, a store or a copy, and not one of the allocator's.
    pub fn is_access(self) -> bool {
        let is_copy = |call: &str| ["mem", "str", "stp"].iter().any(|start| call.starts_with(start));
        self.kind() == CRASH
            || self
                .noticed_by()
                .is_some_and(|call| ["the access itself", "a watchpoint"].contains(&call) || is_copy(call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_and_the_size_are_read_only_where_they_are_whole() {
        let cases = [
            ("overflow: block 0x7f10 of 24 bytes: 1 byte changed; noticed by free", Some("0x7f10"), Some(24)),
            ("overflow: block of 24 bytes: 1 byte changed; noticed by free", None, Some(24)),
            ("invalid free: 0x7ffe is in no block of this heap; noticed by free", Some("0x7ffe"), None),
            ("invalid free: the address is in no block of this heap; noticed by free", None, None),
            ("crash: SIGSEGV at address 0x0, a null pointer; noticed by the signal", Some("0x0"), None),
            ("overflow: block 0x7f10 of 2", Some("0x7f10"), None),
            ("overflow: block 0x7f", None, None),
        ];
        for (text, address, size) in cases {
            assert_eq!((Message(text).address(), Message(text).size()), (address, size), "{text}");
        }
    }
}
