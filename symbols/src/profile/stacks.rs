//! Accounts with names and lines. Those whose stacks differ only in frames that are not shown become one.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use super::{Account, Figures, Ledger, Module};
use crate::text::one_line;
use crate::{Frame, Place, Symbols, from_the_call, up_to_main};

/// What stands for the frames of the account that has none.
pub const NOT_KEPT: &str = "(stacks that could not be kept)";

/// An address in a module, with the functions that were inlined there, innermost first. There is at least one.
pub struct Site {
    /// An index into [`Ledger::modules`].
    pub module: usize,
    pub frames: Vec<Frame>,
}

#[derive(Default)]
pub struct Stack {
    /// Indices into [`Stacks::sites`], innermost first.
    pub sites: Vec<usize>,
    pub figures: Figures,
}

#[derive(Default)]
pub struct Stacks {
    pub sites: Vec<Site>,
    pub stacks: Vec<Stack>,
}

impl Stacks {
    /// `locate` gives the start of a module, in a file that can be read.
    pub fn name(ledger: &Ledger, locate: impl Fn(&Module) -> Place, symbols: &mut Symbols) -> Self {
        let files: Vec<_> = ledger.modules.iter().map(locate).collect();
        let (mut all, mut named) = (Self::default(), HashMap::new());
        let mut frames_at = |&(module, offset): &(usize, u64)| {
            let find = || symbols.frames(&Place { offset, ..files[module].clone() });
            named.entry((module, offset)).or_insert_with(find).clone()
        };
        let (mut sites, mut stacks) = (HashMap::new(), HashMap::new());
        for account in &ledger.accounts {
            let stack = shown(account, &mut frames_at).into_iter().map(|Site { module, mut frames }| {
                *sites.entry((module, frames[0].offset, frames.len())).or_insert_with(|| {
                    // The file may have been found under another name.
                    let path = one_line(ledger.modules[module].path.as_os_str().as_bytes());
                    frames.iter_mut().for_each(|frame| frame.module.clone_from(&path));
                    all.sites.push(Site { module, frames });
                    all.sites.len() - 1
                })
            });
            let index = *stacks.entry(stack.collect()).or_insert_with_key(|sites: &Vec<_>| {
                all.stacks.push(Stack { sites: sites.clone(), ..Stack::default() });
                all.stacks.len() - 1
            });
            all.stacks[index].figures.add(account.figures);
        }
        all.stacks.retain(|stack| stack.figures.allocated.bytes != 0 || stack.figures.allocated.parts != 0);
        all
    }

    /// The frames of `stack`, innermost first.
    pub fn frames<'a>(&'a self, stack: &'a Stack) -> impl Iterator<Item = &'a Frame> {
        stack.sites.iter().flat_map(|&site| &self.sites[site].frames)
    }
}

/// The part of an account's stack that is worth reading, or else all of it.
fn shown(account: &Account, mut frames_at: impl FnMut(&(usize, u64)) -> Vec<Frame>) -> Vec<Site> {
    let mut sites: Vec<_> =
        account.stack.iter().map(|place| Site { module: place.0, frames: frames_at(place) }).collect();
    let frames: Vec<_> = sites.iter().flat_map(|site| site.frames.iter().cloned()).collect();
    let worth = up_to_main(&frames);
    let end = worth.len();
    let worth = Some(end - from_the_call(worth).len()..end).filter(|worth| !worth.is_empty());
    let mut depths = 0..;
    for site in &mut sites {
        site.frames.retain(|_| depths.next().zip(worth.as_ref()).is_none_or(|(depth, worth)| worth.contains(&depth)));
    }
    sites.retain(|site| !site.frames.is_empty());
    sites
}
