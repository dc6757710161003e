//! The sampler's accounts, read from the process: one for each stack that has allocated.
//!
//! An account is these words: the address of an older one or 0; the bytes and blocks ever allocated; those freed; the
//! number of frames; and for each frame, the address of its module and an offset. A module is the address and length of
//! its path, and those of its build ID. Only the counts ever change.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use s2alloc::internal::Edition;
use s2alloc::internal::beacon::Word;
use s2alloc_symbols::profile::{Account, Estimate, Figures, Ledger, Module};

use crate::live::{Beacon, Process, Trouble};

// Far more than a sound process has.
const MOST_ACCOUNTS: u64 = 1 << 22;
const MOST_FRAMES: usize = 512;
const MOST_MODULES: usize = 1 << 16;
const LONGEST_PATH: usize = 8192;
const LONGEST_BUILD_ID: usize = 256;

/// The accounts so far, with the index of each module by its address.
#[derive(Default)]
struct Reading {
    ledger: Ledger,
    indices: HashMap<u64, usize>,
}

/// The accounts of all heaps of a process.
pub fn read(process: &Process, beacons: &[Beacon]) -> Result<Ledger, Trouble> {
    let mut reading = Reading::default();
    for beacon in beacons.iter().filter(|beacon| beacon[Word::Accounts] != 0) {
        beacon.while_lit(process, || {
            let [interval, newest] = process.array(beacon[Word::Accounts])?;
            reading.ledger.interval = reading.ledger.interval.max(interval);
            Process::walk(newest, MOST_ACCOUNTS, |address| reading.enter(process, address))
        })?;
    }
    if reading.ledger.interval == 0 { Err(Trouble::NoProfile) } else { Ok(Ledger { known: 2, ..reading.ledger }) }
}

impl Reading {
    /// Reads an account, and answers with the address of the next.
    fn enter(&mut self, process: &Process, address: u64) -> Result<u64, Trouble> {
        let head @ [older, bytes, parts, freed_bytes, freed_parts, depth] = process.array(address)?;
        let frames = address.wrapping_add(size_of_val(&head) as u64);
        let frames = process.words(frames, depth.saturating_mul(2), 2 * MOST_FRAMES)?;
        let stack = frames.as_chunks().0.iter().map(|&[module, offset]| Ok((self.module(process, module)?, offset)));
        let stack = stack.collect::<Result<_, Trouble>>()?;
        let live = Estimate { bytes: bytes.saturating_sub(freed_bytes), parts: parts.saturating_sub(freed_parts) };
        let figures = Figures { allocated: Estimate { bytes, parts }, live, ..Figures::default() };
        self.ledger.accounts.push(Account { stack, figures });
        Ok(older)
    }

    fn module(&mut self, process: &Process, address: u64) -> Result<usize, Trouble> {
        if let Some(&index) = self.indices.get(&address) {
            return Ok(index);
        }
        if self.ledger.modules.len() == MOST_MODULES {
            return Err(Trouble::Damaged(format!("they tell of more than {MOST_MODULES} modules")));
        }
        let [path, path_len, id, id_len] = process.array(address)?;
        let path = OsString::from_vec(process.bytes(path, path_len, LONGEST_PATH)?).into();
        let id = process.bytes(id, id_len, LONGEST_BUILD_ID)?;
        self.indices.insert(address, self.ledger.modules.len());
        self.ledger
            .modules
            .push(Module { path, build_id: (id_len != 0).then(|| Edition::BuildId(&id[..]).to_string()) });
        Ok(self.ledger.modules.len() - 1)
    }
}
