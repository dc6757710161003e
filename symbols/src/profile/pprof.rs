//! A profile in pprof's format. It holds its own names and lines, so whoever reads it needs no other file.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::proto::{Function, Line, Location, Mapping, Profile, Sample, ValueType};
use super::{Ledger, MODULE_LEN, NOT_KEPT, Stacks};
use crate::Frame;
use crate::text::one_line;

/// What each of the figures is called. The first two are as in Go's heap profiles.
const FIGURES: [&str; 4] = ["alloc", "inuse", "peak", "short_lived"];

/// The file's contents.
pub fn encode(ledger: &Ledger, stacks: &Stacks, time: SystemTime) -> io::Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.text("");
    builder.add_mappings(ledger);
    builder.add_samples(stacks, ledger.known);
    let types = FIGURES
        .iter()
        .take(ledger.known)
        .flat_map(|name| [(format!("{name}_objects"), "count"), (format!("{name}_space"), "bytes")]);
    let profile = Profile {
        sample_types: types.map(|(name, unit)| builder.value_type(&name, unit)).collect(),
        default_sample_type: builder.text(if ledger.known == FIGURES.len() { "peak_space" } else { "inuse_space" }),
        period_type: Some(builder.value_type("space", "bytes")),
        period: signed(ledger.interval),
        time_nanos: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        ..builder.profile
    };
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    zipped.write_all(&profile.encode_to_vec())?;
    zipped.finish()
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// IDs count from 1.
fn id(index: usize) -> u64 {
    index as u64 + 1
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    texts: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
}

impl Builder {
    fn text(&mut self, text: &str) -> u64 {
        *self.texts.entry(text.into()).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, filename) = (self.text(name), self.text(file));
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = id(self.profile.functions.len());
            self.profile.functions.push(Function { id, name, filename });
            id
        })
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let name = frame.name();
        Line { function_id: self.function(&name, frame.file.as_deref().unwrap_or("")), line: frame.line.unwrap_or(0) }
    }

    fn add_mappings(&mut self, ledger: &Ledger) {
        let paths = ledger.modules.iter().map(|module| one_line(module.path.as_os_str().as_bytes()));
        let mut modules: Vec<_> = paths.zip(&ledger.modules).enumerate().collect();
        // pprof takes the first for the program.
        modules.sort_by_key(|(_, (path, _))| path.ends_with(".so") || path.contains(".so."));
        for (index, (path, module)) in modules {
            let mapping = Mapping {
                id: id(index),
                memory_start: id(index) * MODULE_LEN,
                memory_limit: (id(index) + 1) * MODULE_LEN,
                filename: self.text(&path),
                build_id: self.text(module.build_id.as_deref().unwrap_or("")),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            };
            self.profile.mappings.push(mapping);
        }
    }

    fn add_samples(&mut self, stacks: &Stacks, known: usize) {
        for (index, site) in stacks.sites.iter().enumerate() {
            let (mapping_id, lines) = (id(site.module), site.frames.iter().map(|frame| self.line(frame)).collect());
            let address = mapping_id * MODULE_LEN + site.frames[0].offset % MODULE_LEN;
            self.profile.locations.push(Location { id: id(index), mapping_id, address, lines });
        }
        for stack in &stacks.stacks {
            let mut location_ids: Vec<_> = stack.sites.iter().copied().map(id).collect();
            if location_ids.is_empty() {
                let (id, function_id) = (id(self.profile.locations.len()), self.function(NOT_KEPT, ""));
                self.profile.locations.push(Location {
                    id,
                    lines: vec![Line { function_id, line: 0 }],
                    ..Location::default()
                });
                location_ids.push(id);
            }
            let values =
                stack.figures.each().into_iter().take(known).flat_map(|estimate| [estimate.blocks(), estimate.bytes]);
            self.profile.samples.push(Sample { location_ids, values: values.map(signed).collect() });
        }
    }
}
