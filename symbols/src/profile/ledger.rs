//! The sampler's accounts, one for each stack that has allocated.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use prost::Message;

use super::{MODULE_LEN, proto};
use crate::text::unescaped;

/// A sample stands for a fraction of a block, so blocks are counted in these parts.
const BLOCK: u64 = 1024;

/// An estimate of some blocks.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub bytes: u64,
    pub parts: u64,
}

impl Estimate {
    pub fn blocks(self) -> u64 {
        self.parts.saturating_add(BLOCK / 2) / BLOCK
    }

    pub fn add(&mut self, more: Self) {
        *self = Self { bytes: self.bytes.saturating_add(more.bytes), parts: self.parts.saturating_add(more.parts) };
    }
}

/// What is known of one stack. A process that is read from outside tells only the first two.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub allocated: Estimate,
    pub live: Estimate,
    /// What was live when the most was.
    pub peak: Estimate,
    pub short_lived: Estimate,
}

impl Figures {
    /// In the order of a sample's values.
    pub fn each(self) -> [Estimate; 4] {
        [self.allocated, self.live, self.peak, self.short_lived]
    }

    pub fn add(&mut self, more: Self) {
        let own = [&mut self.allocated, &mut self.live, &mut self.peak, &mut self.short_lived];
        own.into_iter().zip(more.each()).for_each(|(own, more)| own.add(more));
    }
}

pub struct Account {
    /// Innermost first: an index into [`Ledger::modules`], and an offset. It is empty for stacks that were not kept.
    pub stack: Vec<(usize, u64)>,
    pub figures: Figures,
}

#[derive(PartialEq, Eq)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: Option<String>,
}

/// The accounts of some heaps.
#[derive(Default)]
pub struct Ledger {
    /// The mean bytes between samples; if the heaps differ, the greatest.
    pub interval: u64,
    /// How many of the [`Figures`] are known.
    pub known: usize,
    pub accounts: Vec<Account>,
    pub modules: Vec<Module>,
}

impl Ledger {
    /// Adds a profile as the allocator writes it, in which a location's ID is its made-up address.
    pub fn add_bare(&mut self, bytes: &[u8]) -> Option<()> {
        let profile = proto::Profile::decode(bytes).ok()?;
        let (text, mut modules) = (|index: u64| profile.strings.get(index as usize), HashMap::new());
        for mapping in &profile.mappings {
            let path = OsString::from_vec(unescaped(text(mapping.filename)?)).into();
            let module = Module { path, build_id: text(mapping.build_id).filter(|id| !id.is_empty()).cloned() };
            let index = self.modules.iter().position(|known| *known == module).unwrap_or(self.modules.len());
            self.modules.extend((index == self.modules.len()).then_some(module));
            modules.insert(mapping.id, index);
        }
        for sample in &profile.samples {
            let stack = sample.location_ids.iter().map(|id| Some((*modules.get(&(id / MODULE_LEN))?, id % MODULE_LEN)));
            let value = |index: usize| sample.values.get(index).map_or(0, |value| value.cast_unsigned());
            let [allocated, live, peak, short_lived] =
                [0, 2, 4, 6].map(|at| Estimate { parts: value(at).saturating_mul(BLOCK), bytes: value(at + 1) });
            let figures = Figures { allocated, live, peak, short_lived };
            self.accounts.push(Account { stack: stack.collect::<Option<_>>()?, figures });
        }
        self.interval = self.interval.max(profile.period.cast_unsigned());
        self.known = profile.sample_types.len() / 2;
        Some(())
    }
}
