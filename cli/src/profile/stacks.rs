//! Accounts with names and lines. Those whose stacks differ only in frames that are not shown become one.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use super::accounts::{Account, Estimate, Ledger};
use super::files::locate;
use crate::failure::warn;
use crate::live::{Process, one_line};
use crate::symbols::{DebugDirs, Frame, Place, Symbols, from_the_call, up_to_main};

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
    pub allocated: Estimate,
    pub live: Estimate,
}

#[derive(Default)]
pub struct Stacks {
    pub sites: Vec<Site>,
    pub stacks: Vec<Stack>,
}

impl Stacks {
    pub fn name(process: &Process, ledger: &Ledger, folders: DebugDirs) -> Self {
        let files: Vec<_> = ledger.modules.iter().map(|module| locate(process, module)).collect();
        let (mut symbols, mut all) = (Symbols::new(folders), Self::default());
        let (mut sites, mut stacks) = (HashMap::new(), HashMap::new());
        for account in &ledger.accounts {
            let stack = shown(account, &files, &mut symbols).into_iter().map(|Site { module, mut frames }| {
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
            all.stacks[index].allocated.add(account.allocated);
            all.stacks[index].live.add(account.live);
        }
        all.stacks.retain(|stack| stack.allocated.bytes != 0);
        for module in symbols.changed() {
            let module = one_line(module.as_os_str().as_bytes());
            warn(format_args!("{module} has been replaced since it was loaded; give its old build with --debug-dir"));
        }
        all
    }

    /// The frames of `stack`, innermost first.
    pub fn frames<'a>(&'a self, stack: &'a Stack) -> impl Iterator<Item = &'a Frame> {
        stack.sites.iter().flat_map(|&site| &self.sites[site].frames)
    }
}

/// The part of an account's stack that is worth reading, or else all of it. `files` has the start of each module.
fn shown(account: &Account, files: &[Place], symbols: &mut Symbols) -> Vec<Site> {
    let place = |&(module, offset): &(usize, u64)| Place { offset, ..files[module].clone() };
    let places: Vec<_> = account.stack.iter().map(place).collect();
    let sites = account.stack.iter().zip(&places);
    let mut sites: Vec<_> = sites.map(|(&(module, _), place)| Site { module, frames: symbols.frames(place) }).collect();

    let frames = symbols.stack(&places);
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
