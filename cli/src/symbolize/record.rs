//! The objects that `log_format=json` writes.

use s2alloc_symbols::Place;
use serde::Deserialize;
use serde_json::Value;

use super::body::{DEEPEST, is_signature};
use super::entry::{Entry, Seen, Writer};
use super::envelope::Object;
use super::message::Message;
use super::plain;
use crate::faults::stacks::{NAMES, Stacks};

/// The newest version of the format that can be read.
pub const VERSION: u64 = 1;
/// How each object starts. Its quotes would be escaped in a string.
pub const START: &str = "{\"version\":";

#[derive(Deserialize)]
struct Frame {
    module: Option<String>,
    offset: u64,
    build_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    program: Option<String>,
    process: Option<u32>,
    time: Option<String>,
    message: Option<String>,
    note: Option<String>,
    count: Option<u64>,
    signature: Option<String>,
    allocated: Vec<Frame>,
    freed: Vec<Frame>,
    written: Vec<Frame>,
    noticed: Vec<Frame>,
    cut: Vec<String>,
    thread_name: Option<String>,
}

pub enum Record {
    Entry(Box<Entry>),
    Note,
    Newer(u64),
}

fn places(frames: Vec<Frame>) -> Vec<Place> {
    let place = |Frame { module, offset, build_id }| Place {
        module: module.unwrap_or_default().into(),
        edition: build_id,
        offset,
    };
    frames.into_iter().take(DEEPEST).map(place).collect()
}

impl Record {
    /// Other programs' objects have a `version` too, so it takes more of our fields than that.
    pub fn parse(object: &Object) -> Option<Self> {
        let version = object.get("version")?.as_u64()?;
        let has = |field| object.contains_key(field);
        let has_signature = object.get("signature").and_then(Value::as_str).is_some_and(is_signature);
        if !(has_signature || has("program") && has("process") && (has("kind") || has("note"))) {
            return None;
        }
        if version > VERSION {
            return Some(Self::Newer(version));
        }
        let fields = Fields::deserialize(object).ok()?;
        let mut entry = match (fields.note, fields.message) {
            (Some(note), _) => match plain::total(&note) {
                Some(total) => total,
                None => return Some(Self::Note),
            },
            (None, message) => {
                let message = message.filter(|message| Message(message).noticed_by().is_some())?;
                Entry { message, seen: fields.count.map_or(Seen::Few, Seen::SoFar), ..Entry::default() }
            }
        };
        entry.writer = Writer { program: fields.program, process: fields.process, time: fields.time };
        entry.body.signature = fields.signature.or(entry.body.signature);
        entry.body.thread = fields.thread_name;
        let stacks = [fields.allocated, fields.freed, fields.written, fields.noticed];
        let cut = std::array::from_fn(|index| {
            stacks[index].len() > DEEPEST || fields.cut.iter().any(|name| name == NAMES[index])
        });
        entry.body.stacks = Stacks::new(stacks.map(places), cut, Message(&entry.message).is_access());
        Some(Self::Entry(entry.into()))
    }

    /// Reads the object that `text` starts with, or if that is cut off, its whole fields and frames.
    pub fn salvage(text: &str) -> Option<Self> {
        /// More commas than a frame and a message have.
        const TRIES: usize = 32;
        let ends = [text.len()].into_iter().chain(text.rmatch_indices(',').map(|(at, _)| at).take(TRIES));
        let mut mended = ends.flat_map(|end| {
            // At the very end a number may have lost digits, so nothing is closed there.
            let closings: &[_] = if end == text.len() { &[""] } else { &["}", "]}"] };
            closings.iter().map(move |closing| [&text[..end], closing].concat())
        });
        Self::parse(&mended.find_map(|text| serde_json::Deserializer::from_str(&text).into_iter().next()?.ok())?)
    }
}
