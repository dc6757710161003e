//! The four stacks that a report may have.

use s2alloc_symbols::Place;
use serde::{Serialize, Serializer};

/// What each is called in JSON, and in text with " at:" after it.
pub const NAMES: [&str; 4] = ["allocated", "freed", "written", "noticed"];
/// What the last is called in text if it is that of a load, a store or a copy.
pub const ACCESSED: &str = "accessed";

/// The stacks of a report, innermost frame first: as places, or once they have names, as frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Stacks<Item = Place> {
    pub allocated: Vec<Item>,
    pub freed: Vec<Item>,
    /// The store that did the damage, if the CPU recorded it.
    pub written: Vec<Item>,
    /// The call that noticed, or the access that faulted.
    pub noticed: Vec<Item>,
    /// Which of them had more frames than were kept.
    #[serde(serialize_with = "as_names")]
    pub cut: [bool; 4],
    #[serde(skip)]
    pub is_access: bool,
}

fn as_names<S: Serializer>(cut: &[bool; 4], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(NAMES.iter().zip(cut).filter(|&(_, &is_cut)| is_cut).map(|(name, _)| name))
}

impl<Item> Default for Stacks<Item> {
    fn default() -> Self {
        Self::new(Default::default(), [false; 4], false)
    }
}

impl<Item> Stacks<Item> {
    pub fn new([allocated, freed, written, noticed]: [Vec<Item>; 4], cut: [bool; 4], is_access: bool) -> Self {
        Self { allocated, freed, written, noticed, cut, is_access }
    }

    pub fn each(&self) -> [&Vec<Item>; 4] {
        [&self.allocated, &self.freed, &self.written, &self.noticed]
    }

    pub fn each_mut(&mut self) -> [&mut Vec<Item>; 4] {
        [&mut self.allocated, &mut self.freed, &mut self.written, &mut self.noticed]
    }

    /// Each stack after its name in text, and whether it is cut.
    pub fn titled(&self) -> impl Iterator<Item = (&'static str, &Vec<Item>, bool)> {
        let titles = [NAMES[0], NAMES[1], NAMES[2], if self.is_access { ACCESSED } else { NAMES[3] }];
        titles.into_iter().zip(self.each()).zip(self.cut).map(|((title, stack), is_cut)| (title, stack, is_cut))
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.each().into_iter().flatten()
    }

    pub fn map<New>(&self, mut change: impl FnMut(&[Item]) -> Vec<New>) -> Stacks<New> {
        Stacks::new(self.each().map(|stack| change(stack)), self.cut, self.is_access)
    }
}
