//! A report as the library sends it to `check`: one JSON object.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use s2alloc_symbols::Place;
use serde::Deserialize;

use crate::faults::facts::{Facts, Leaked};
use crate::faults::{Report, Stacks, Witnesses};
use crate::machine_code::load_width;
use crate::text::{escaped, unescaped};

#[derive(Deserialize)]
#[serde(untagged)]
enum Item {
    /// The path and the edition of the frames that follow.
    Module(String, String),
    Offset(u64),
    /// The end of a stack that had more frames.
    Cut,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    kind: String,
    message: String,
    command: String,
    thread: u32,
    thread_name: Option<String>,
    address: Option<String>,
    size: Option<u64>,
    /// From the block's start to the bytes in question.
    offset: Option<i64>,
    len: Option<u64>,
    function: Option<String>,
    is_access: bool,
    is_watched: bool,
    is_damage: bool,
    is_write: bool,
    families: Option<[String; 2]>,
    blocks: Option<u64>,
    bytes: Option<u64>,
    stack: Option<u32>,
    owner: Option<u32>,
    signal: Option<i32>,
    is_stack_overflow: bool,
    allocated: Vec<Item>,
    freed: Vec<Item>,
    written: Vec<Item>,
    noticed: Vec<Item>,
}

fn text(field: &str) -> String {
    escaped(&unescaped(field)).into()
}

fn places(items: &[Item]) -> Vec<Place> {
    let (mut places, mut module, mut edition) = (Vec::new(), PathBuf::new(), None);
    for item in items {
        match item {
            Item::Module(path, its) => {
                (module, edition) = (OsString::from_vec(unescaped(path)).into(), Some(its.clone()))
            }
            &Item::Offset(offset) => places.push(Place { module: module.clone(), edition: edition.clone(), offset }),
            Item::Cut => {}
        }
    }
    places
}

impl Record {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Whether a watchpoint has seen only a word that starts within the block. Blocks are aligned, so a load whose width does
    /// not divide the size is taken for one of those. Such a load cannot fault, and correct code masks off the rest.
    pub fn is_word_load(&self) -> bool {
        let end = self.size.filter(|&size| self.is_watched && self.offset == size.try_into().ok());
        let width = || load_width(places(&self.noticed).first()?);
        end.is_some_and(|end| width().is_some_and(|width| width.is_power_of_two() && !end.is_multiple_of(width)))
    }

    /// Which command, process and thread it is from.
    pub fn whereabouts(&self, process: u32) -> String {
        let mut line = format!("in `{}`, process {process}", text(&self.command));
        // A leak is no thread's.
        if self.blocks.is_none() {
            line += &format!(", thread {}", self.thread);
            line.extend(self.thread_name.iter().map(|name| format!(" ({})", text(name))));
        }
        line
    }

    pub fn report(self, process: u32, count: u64) -> Report {
        let items = [&self.allocated, &self.freed, &self.written, &self.noticed];
        let cut = items.map(|items| matches!(items.last(), Some(Item::Cut)));
        let stacks = Stacks::new(items.map(|items| places(items)), cut, self.is_access);
        let threads = self.thread_name.iter().filter(|_| self.blocks.is_none()).map(|name| text(name)).collect();
        let witnesses = Witnesses { processes: [process].into(), commands: [text(&self.command)].into(), threads };
        let facts = Facts {
            kind: self.kind,
            address: self.address,
            size: self.size,
            len: self.len,
            is_write: self.is_write,
            is_damage: self.is_damage,
            function: self.function,
            families: self.families,
            leaked: self.bytes.zip(self.blocks).map(|(bytes, blocks)| Leaked { bytes, blocks }),
            leak_stacks: self.stack.zip(self.owner).map(Into::into),
            signal: self.signal,
            is_stack_overflow: self.is_stack_overflow,
        };
        Report { message: self.message, facts, stacks, count, witnesses, origin: None }
    }
}
