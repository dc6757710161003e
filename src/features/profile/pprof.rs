//! The profile in pprof's format, written a piece at a time and without allocating.
//!
//! It has each module's path and build ID, from which pprof finds the names. It holds no address in the process.

use core::fmt::{self, Write};

use s2alloc_inspect::identity;

use super::accounts::PARTS;
use super::{ACCOUNTS, Profile};
use crate::features::trace::{self, Module, Site};
use crate::report::{Edition, Escaped, Text};
use crate::sys::atomic::Relaxed;

/// The values of a sample, of which the first four are as in Go's heap profiles.
const SAMPLE_TYPES: [(&str, &str); 8] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
    ("peak_objects", "count"),
    ("peak_space", "bytes"),
    ("short_lived_objects", "count"),
    ("short_lived_space", "bytes"),
];
/// Each module gets so many made-up addresses.
const MODULE_LEN: u64 = 1 << 40;

/// The numbers of the fields of pprof's `Profile`. Those of the messages in it are given where they are written.
#[derive(Clone, Copy)]
enum Field {
    SampleType = 1,
    Sample = 2,
    Mapping = 3,
    Location = 4,
    String = 6,
    TimeNanos = 9,
    PeriodType = 11,
    Period = 12,
    DefaultSampleType = 14,
}

/// Room for the deepest stack, and for any path that is of use.
type Piece = Text<3072>;

fn varint<const N: usize>(out: &mut Text<N>, mut value: u64) {
    while value >= 0x80 {
        out.push(&[value as u8 | 0x80]);
        value >>= 7;
    }
    out.push(&[value as u8]);
}

fn number<const N: usize>(out: &mut Text<N>, field: u64, value: u64) {
    varint(out, field << 3);
    varint(out, value);
}

struct Writer<'a> {
    out: &'a mut dyn FnMut(&[u8]),
    /// Pieces are gathered here, so that `out` is called less often.
    buffer: Text<8192>,
    strings: u64,
}

impl Writer<'_> {
    fn bytes(&mut self, field: Field, bytes: &[u8]) {
        if self.buffer.bytes().len() > 4096 {
            (self.out)(self.buffer.bytes());
            self.buffer.clear();
        }
        varint(&mut self.buffer, (field as u64) << 3 | 2);
        varint(&mut self.buffer, bytes.len() as u64);
        self.buffer.push(bytes);
    }

    /// A message of numbers, each after the number of its field.
    fn message(&mut self, field: Field, numbers: impl IntoIterator<Item = (u64, u64)>) {
        let mut piece = Piece::new();
        numbers.into_iter().for_each(|(field, value)| number(&mut piece, field, value));
        self.bytes(field, piece.bytes());
    }

    /// Adds to the table of strings, and answers with the index.
    fn string(&mut self, text: impl fmt::Display) -> u64 {
        let mut piece = Piece::new();
        let _ = write!(piece, "{text}");
        self.bytes(Field::String, piece.bytes().utf8_chunks().next().map_or("", |whole| whole.valid()).as_bytes());
        self.strings += 1;
        self.strings - 1
    }

    fn value_type(&mut self, field: Field, (name, unit): (&str, &str)) {
        let (name, unit) = (self.string(name), self.string(unit));
        self.message(field, [(1, name), (2, unit)]);
    }

    /// The mapping of a module's code: its ID, start, limit, offset in the file, path and build ID.
    fn mapping(&mut self, module: &Module) {
        let (id, (code, offset)) = (module_id(module), &module.code);
        let path = self.string(Escaped(module.path));
        let build = if let Edition::BuildId(_) = module.edition { self.string(module.edition) } else { 0 };
        let [start, limit] = [code.start, code.end].map(|address| id * MODULE_LEN + address as u64);
        self.message(Field::Mapping, [(1, id), (2, start), (3, limit), (4, *offset as u64), (5, path), (6, build)]);
    }
}

fn module_id(module: &Module) -> u64 {
    module.number as u64 + 1
}

/// A site's made-up address, which is its ID too.
fn address(site: &Site) -> u64 {
    module_id(site.module) * MODULE_LEN + site.offset() as u64 % MODULE_LEN
}

impl Profile {
    /// Hands `out` the profile in pieces, unless nothing has ever been sampled. No lock is held, so `out` may allocate.
    pub fn write(&self, out: &mut dyn FnMut(&[u8])) -> bool {
        let mean = ACCOUNTS[0].load(Relaxed);
        if mean == 0 {
            return false;
        }
        let mut writer = Writer { out, buffer: Text::new(), strings: 0 };
        writer.string("");
        // Only a process that is to leave a profile reads the clock.
        let columns = if super::at_end::is_wanted() { SAMPLE_TYPES.len() } else { SAMPLE_TYPES.len() - 2 };
        SAMPLE_TYPES[..columns].iter().for_each(|&kind| writer.value_type(Field::SampleType, kind));
        writer.value_type(Field::PeriodType, ("space", "bytes"));
        let usual = writer.string(SAMPLE_TYPES[3].0);
        number(&mut writer.buffer, Field::DefaultSampleType as u64, usual);
        number(&mut writer.buffer, Field::Period as u64, mean as u64);
        number(&mut writer.buffer, Field::TimeNanos as u64, identity::time() * 1_000_000);

        // Each list only grows, so in this order all that is named is there.
        for account in self.accounts.all() {
            let locations = trace::sites(account.stack).map(|site| (1, address(site)));
            let figures = self.accounts.figures(account).into_iter();
            let values = figures.flat_map(|[bytes, parts]| [parts.saturating_add(PARTS / 2) / PARTS, bytes]);
            writer.message(Field::Sample, locations.chain(values.take(columns).map(|value| (2, value as u64))));
        }
        for site in trace::every_site() {
            writer.message(Field::Location, [(1, address(site)), (2, module_id(site.module)), (3, address(site))]);
        }
        // pprof takes the first for the program.
        for is_program in [true, false] {
            trace::every_module().filter(|module| module.is_program == is_program).for_each(|it| writer.mapping(it));
        }
        (writer.out)(writer.buffer.bytes());
        true
    }
}
