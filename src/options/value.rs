//! The kinds of value that keys take: reading them and writing them.

use core::fmt::{self, Display};

/// The words for a switch: off at even places, on at odd ones.
const SWITCH: &[&str] = &["off", "on", "0", "1", "false", "true", "no", "yes"];
/// Any of these means "no bound", for a size that may have none.
const UNBOUNDED: &[&str] = &["all", "none", "unlimited"];
/// The bytes that `on` stands for, as an interval.
pub const USUAL_INTERVAL: usize = 512 << 10;
const UNITS: [char; 4] = ['k', 'm', 'g', 't'];

/// Whether a byte ends an item of a list.
pub(super) fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b';' | 0x0b) || byte.is_ascii_whitespace()
}

/// Whether a value of `log` is a word by which people mean something else than a file, and that has no meaning here.
pub(super) const fn is_no_path(text: &[u8]) -> bool {
    const WORDS: &[&str] = &[
        "-", "0", "1", "2", "all", "auto", "console", "debug", "default", "disable", "disabled", "error", "false",
        "file", "info", "json", "kmsg", "no", "none", "null", "off", "on", "plain", "quiet", "stdin", "systemd",
        "text", "trace", "true", "tty", "verbose", "warn", "warning", "yes",
    ];
    let mut index = 0;
    while index < WORDS.len() && !text.eq_ignore_ascii_case(WORDS[index].as_bytes()) {
        index += 1;
    }
    index < WORDS.len()
}

/// What a key takes. A number is its largest value.
#[derive(Clone, Copy)]
pub enum ValueKind {
    Count(usize),
    Percent(usize),
    /// With the word for "no bound", if there may be none.
    Size(usize, &'static str),
    /// A number, or `off` for 0; or `all`, if there is no largest.
    Number(usize),
    /// A size, or a switch.
    Interval,
    Switch,
    /// A switch, or a word for 2.
    SwitchOr(&'static str),
    Choice(&'static [&'static str]),
    Destination,
    /// Names of programs.
    Names,
}

impl ValueKind {
    pub const fn most(self) -> usize {
        match self {
            Self::Count(most) | Self::Percent(most) | Self::Size(most, _) | Self::Number(most) => most,
            Self::Interval => 1 << 30,
            Self::Switch => 1,
            Self::SwitchOr(_) => 2,
            Self::Choice(words) => words.len() - 1,
            Self::Destination | Self::Names => 0,
        }
    }

    /// The words that this kind takes.
    pub fn words(&self) -> &[&'static str] {
        match self {
            Self::Switch | Self::SwitchOr(_) | Self::Interval => SWITCH,
            Self::Number(usize::MAX) => &["off", "all"],
            Self::Choice(words) => words,
            Self::Size(usize::MAX, word) => core::slice::from_ref(word),
            _ => &[],
        }
    }

    /// The number that `text` stands for, even if it is out of range.
    pub fn read(self, text: &[u8]) -> Option<usize> {
        let place = |words: &[&str]| words.iter().position(|word| text.eq_ignore_ascii_case(word.as_bytes()));
        let (number, suffix) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let number = core::str::from_utf8(number).ok()?.parse::<usize>().ok();
        match (self, suffix.trim_ascii_start()) {
            (Self::SwitchOr(word), _) if place(&[word]).is_some() => Some(2),
            (Self::Switch | Self::SwitchOr(_), _) => place(SWITCH).map(|place| place % 2),
            (Self::Choice(words), _) => place(words),
            (Self::Number(_) | Self::Interval, _) if place(&["off", "no", "false", "none"]).is_some() => Some(0),
            (Self::Number(usize::MAX), _) if place(UNBOUNDED).is_some() => Some(usize::MAX),
            (Self::Interval, _) if place(&["on", "true", "yes"]).is_some() => Some(USUAL_INTERVAL),
            (Self::Count(_) | Self::Number(_), b"") | (Self::Percent(_), b"" | b"%") => number,
            (Self::Size(_, word), _) if text.eq_ignore_ascii_case(b"none") && word != "none" => Some(0),
            (Self::Size(usize::MAX, _), _) if place(UNBOUNDED).is_some() => Some(usize::MAX),
            (Self::Size(..) | Self::Interval, suffix) => number?.checked_mul(unit(suffix)?),
            _ => None,
        }
    }
}

/// The bytes in a unit such as `k`, `kb`, `Ki` or `KiB`.
pub fn unit(text: &[u8]) -> Option<usize> {
    let is = |text: &[u8], word: &str| text.eq_ignore_ascii_case(word.as_bytes());
    match text {
        [] | [b'b' | b'B'] => Some(1),
        [letter, rest @ ..] if ["", "b", "i", "ib"].iter().any(|word| is(rest, word)) => {
            let power = UNITS.iter().position(|&unit| unit as u8 == letter.to_ascii_lowercase())?;
            Some(1 << (10 * (power + 1)))
        }
        _ => None,
    }
}

/// A size in the largest unit that keeps it whole.
struct Size(usize);

impl Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.trailing_zeros() as usize / 10).min(UNITS.len()) {
            power if power == 0 || self.0 == 0 => write!(out, "{}", self.0),
            power => write!(out, "{}{}", self.0 >> (10 * power), UNITS[power - 1]),
        }
    }
}

impl Display for ValueKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count(most) => write!(out, "a number from 0 to {most}"),
            Self::Percent(most) => write!(out, "a percentage from 0 to {most}"),
            Self::Size(usize::MAX, word) => write!(out, "a size such as 64k, 8m or 1g, or {word}"),
            Self::Size(most, _) => write!(out, "a size such as 64k, up to {}", Size(most)),
            Self::Number(usize::MAX) => out.write_str("a number, off or all"),
            Self::Number(_) => out.write_str("a number, or off"),
            Self::Interval => out.write_str("on, off or a size such as 64k"),
            Self::Names => out.write_str("names joined by commas, up to 255 bytes in all"),
            Self::Switch => out.write_str("on or off"),
            Self::SwitchOr(word) => write!(out, "on, off or {word}"),
            Self::Choice(words) => words
                .iter()
                .enumerate()
                .try_for_each(|(at, word)| write!(out, "{}{word}", if at == 0 { "" } else { " or " })),
            Self::Destination => out.write_str("stderr, stdout, syslog or a path of up to 255 bytes"),
        }
    }
}

/// A value, spelled so that it parses back.
pub struct Shown<'a> {
    pub kind: ValueKind,
    pub number: usize,
    pub text: &'a [u8],
}

impl Display for Shown<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ValueKind::Number(_) | ValueKind::Interval if self.number == 0 => out.write_str("off"),
            ValueKind::Number(_) if self.number == usize::MAX => out.write_str("all"),
            ValueKind::Count(_) | ValueKind::Percent(_) | ValueKind::Number(_) => write!(out, "{}", self.number),
            ValueKind::Size(_, word) if self.number == usize::MAX => out.write_str(word),
            ValueKind::Size(..) | ValueKind::Interval => Size(self.number).fmt(out),
            ValueKind::SwitchOr(word) if self.number == 2 => out.write_str(word),
            ValueKind::Switch | ValueKind::SwitchOr(_) | ValueKind::Choice(_) => {
                out.write_str(self.kind.words().get(self.number).unwrap_or(&""))
            }
            ValueKind::Names if self.text.is_empty() => out.write_str("none"),
            ValueKind::Destination | ValueKind::Names => {
                let text = self.text;
                let quote = if text.iter().any(|&byte| is_separator(byte) || byte == b'#') { "\"" } else { "" };
                write!(out, "{quote}{}{quote}", Lossy(text))
            }
        }
    }
}

/// Bytes as text on one line.
pub struct Lossy<'a>(pub &'a [u8]);

impl Display for Lossy<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            let invalid = (!chunk.invalid().is_empty()).then_some('?');
            for letter in chunk.valid().chars().chain(invalid) {
                fmt::Write::write_char(out, if letter.is_control() { '?' } else { letter })?;
            }
        }
        Ok(())
    }
}

/// A value that is text. It is a copy, because programs overwrite their environment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Literal {
    text: [u8; 255],
    len: u8,
}

impl Literal {
    pub(super) const EMPTY: Self = Self { text: [0; 255], len: 0 };
    pub(super) const STDERR: Self = Self::new(b"stderr").unwrap();

    /// Adds the names in a list, each after a `|` unless it is the first. Fails, changing nothing, if they do not fit.
    pub(super) fn add_names(&mut self, list: &[u8]) -> Option<()> {
        let mut longer = *self;
        for name in list.split(|byte| b",|".contains(byte)).map(<[u8]>::trim_ascii).filter(|name| !name.is_empty()) {
            for &byte in (longer.len != 0).then_some(&b'|').into_iter().chain(name) {
                *longer.text.get_mut(usize::from(longer.len))? = byte;
                longer.len += 1;
            }
        }
        (longer != *self).then(|| *self = longer)
    }

    pub(super) const fn new(given: &[u8]) -> Option<Self> {
        let mut text = [0; 255];
        if given.is_empty() || given.len() > text.len() {
            return None;
        }
        let mut at = 0;
        while at < given.len() {
            if given[at] == 0 {
                return None;
            }
            text[at] = given[at];
            at += 1;
        }
        Some(Self { text, len: given.len() as u8 })
    }

    /// The text.
    pub fn text(&self) -> &[u8] {
        &self.text[..usize::from(self.len)]
    }
}
