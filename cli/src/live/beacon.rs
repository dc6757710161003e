//! Finding a process's heaps, by the beacon that each has in its module's data.

use std::fs::File;
use std::io::Read;
use std::ops::Index;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;
use s2alloc::internal::beacon::{LAYOUT, MAGIC, WORDS, Word};

use super::process::{Mapping, Process};
use super::trouble::Trouble;
use crate::failure::warn;
use crate::library::is_s2alloc;
use crate::text::one_line;

/// The bytes that are searched at a time. No page is smaller, so none that can be read is missed.
const PAGE: usize = 4096;
/// Every s2alloc has these words, from one of its reports.
const SIGN: &[u8] = b"is in no block of this heap";

/// Where one heap's counters lie.
pub struct Beacon {
    /// The path of the library or program that the heap belongs to.
    pub module: String,
    words: [u64; WORDS],
}

impl Index<Word> for Beacon {
    type Output = u64;

    fn index(&self, word: Word) -> &u64 {
        &self.words[word as usize]
    }
}

impl Beacon {
    /// The answer of `read`, unless the heap has been unloaded by the time that it is done.
    pub fn while_lit<T>(&self, process: &Process, read: impl FnOnce() -> Result<T, Trouble>) -> Result<T, Trouble> {
        let answer = read();
        match process.array(self[Word::Itself]) {
            Ok(words) if words == self.words => answer,
            Ok(_) | Err(Trouble::Damaged(_)) => Err(Trouble::Unloaded),
            Err(trouble) => Err(trouble),
        }
    }

    /// The beacon at `address`, or `None` if that holds only a copy of one.
    fn at(process: &Process, address: u64, module: String) -> Result<Option<Self>, Trouble> {
        let [_, layout, itself] = process.array(address)?;
        if itself != address && itself != 0 {
            Ok(None)
        } else if layout != LAYOUT as u64 {
            Err(Trouble::Layout(module, layout))
        } else if itself == 0 {
            Err(Trouble::NotStarted(module))
        } else {
            Ok(Some(Self { module, words: process.array(address)? }))
        }
    }
}

/// The heaps of `process`, of which there is at least one. It warns of others that cannot be read.
pub fn find(process: &Process) -> Result<Vec<Beacon>, Trouble> {
    let (mut beacons, mut troubles, mut marked) = (Vec::<Beacon>::new(), Vec::new(), Vec::new());
    let data = || process.modules.iter().filter(|mapping| mapping.is_data);
    for mapping in data() {
        for address in search(process, mapping)? {
            marked.push(&mapping.path);
            // A library can be loaded twice.
            let mut module = name(&mapping.path);
            if beacons.iter().any(|beacon| beacon.module == module) {
                module += &format!(" ({})", beacons.len() + 1);
            }
            match Beacon::at(process, address, module) {
                Ok(beacon) => beacons.extend(beacon),
                Err(trouble) => troubles.push(trouble),
            }
        }
    }
    let older = data().find(|mapping| is_s2alloc(mapping.path.as_os_str()) && !marked.contains(&&mapping.path));
    troubles.extend(older.map(|mapping| Trouble::NoBeacon(name(&mapping.path))));
    troubles.sort_by_key(|trouble| matches!(trouble, Trouble::NotStarted(_)));

    if beacons.is_empty() {
        let trouble = troubles.into_iter().next().or_else(|| older_built_in(process));
        process.check_running()?;
        return Err(trouble.unwrap_or(Trouble::NoS2alloc));
    }
    for trouble in troubles.iter().filter(|trouble| !matches!(trouble, Trouble::NotStarted(_))) {
        warn(format_args!("process {} also {trouble}", process.id));
    }
    Ok(beacons)
}

fn name(module: &Path) -> String {
    one_line(module.as_os_str().as_bytes())
}

/// The addresses of the words in `mapping` that are [`MAGIC`].
fn search(process: &Process, mapping: &Mapping) -> Result<Vec<u64>, Trouble> {
    let mut found = Vec::new();
    for page in mapping.range.clone().step_by(PAGE) {
        let words = match process.array::<{ PAGE / 8 }>(page) {
            // Its library has been unloaded, or its file cut short.
            Err(Trouble::Damaged(_)) => break,
            words => words?,
        };
        found.extend((page..).step_by(8).zip(words).filter(|&(_, word)| word == MAGIC as u64).map(|(at, _)| at));
    }
    Ok(found)
}

/// Looks for an s2alloc without a beacon in the program's file.
fn older_built_in(process: &Process) -> Option<Trouble> {
    let link = process.folder.join("exe");
    let (mut file, mut piece) = (File::open(&link).ok()?, Vec::new());
    while memmem::find(&piece, SIGN).is_none() {
        piece.drain(..piece.len().saturating_sub(SIGN.len()));
        (&mut file).take(1 << 20).read_to_end(&mut piece).ok().filter(|&len| len != 0)?;
    }
    Some(Trouble::NoBeacon(name(&link.read_link().ok()?)))
}
