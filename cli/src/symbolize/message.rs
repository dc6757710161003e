//! What the first line of a report says. Stored logs are read too, so no wording that was ever released may be dropped.

use crate::faults::facts::{CRASH, Facts, Leaked, MISMATCHED_FREE};
use crate::text::is_hex;

/// What comes before the name of the call that noticed.
pub const NOTICED_BY: &str = "; noticed by ";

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

    /// The number of a crash's signal.
    fn signal(self) -> Option<i32> {
        let signals = [
            ("SIGSEGV", libc::SIGSEGV),
            ("SIGBUS", libc::SIGBUS),
            ("SIGFPE", libc::SIGFPE),
            ("SIGILL", libc::SIGILL),
            ("SIGTRAP", libc::SIGTRAP),
            ("SIGABRT", libc::SIGABRT),
        ];
        let name = *self.words().first().filter(|_| self.kind() == CRASH)?;
        signals.into_iter().find(|&(known, _)| known == name).map(|(_, number)| number)
    }

    fn families(self) -> Option<[String; 2]> {
        match self.words()[..] {
            [.., "from", from, "and", "was", "released", "by", by, "noticed", "by", _]
                if self.kind() == MISMATCHED_FREE =>
            {
                Some([from.into(), by.into()])
            }
            _ => None,
        }
    }

    /// All that the line says.
    pub fn facts(self) -> Facts {
        Facts {
            kind: self.kind().into(),
            address: self.address().map(String::from),
            size: self.size(),
            is_damage: self.0.contains(" changed"),
            function: self.noticed_by().filter(|call| self.is_access() && !call.contains(' ')).map(String::from),
            families: self.families(),
            leaked: self.leaked(),
            signal: self.signal(),
            is_stack_overflow: self.kind() == CRASH && self.0.contains("a stack overflow"),
            ..Facts::default()
        }
    }

    pub fn noticed_by(self) -> Option<&'a str> {
        Some(self.0.split_once(NOTICED_BY)?.1)
    }

    /// Whether the call that noticed is a load, a store or a copy, and not one of the allocator's.
    pub fn is_access(self) -> bool {
        let own_calls = ["malloc", "free", "realloc", "malloc_trim", "verify"];
        let is_libcs = |call: &str| !call.contains(' ') && !own_calls.contains(&call);
        let is_access = |call| ["the access itself", "a watchpoint"].contains(&call) || is_libcs(call);
        self.kind() == CRASH || self.noticed_by().is_some_and(is_access)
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
