//! Reading a list of options as people type it, and saying what is wrong with a bad item.

use core::fmt::{self, Display};

use super::keys::{About, KEYS, Key};
use super::profile::PROFILES;
use super::set::Options;
use super::value::{self, Literal, Lossy, Shown, ValueKind, is_separator};

/// The environment variable that holds options.
pub const VARIABLE: &str = "S2ALLOC_OPTIONS";

/// Longer words are cut to this before they are compared or quoted.
const WORD: usize = 48;

/// Applies a list as `S2ALLOC_OPTIONS` spells it. Each bad item goes to `complain`, and the rest apply.
pub fn apply<'a>(options: &mut Options, list: &'a [u8], mut complain: impl FnMut(Mistake<'a>)) {
    // In `only=a,b`, a word that is no option is one more name.
    let mut names = None;
    for mut item in items(list) {
        let is_known = |name| item.key().is_some() || PROFILES.iter().any(|known| is_spelling_of(name, known.0));
        if let Some(name) = names.filter(|_| item.value.is_none() && !is_known(item.name)) {
            item = Item { name, value: Some(item.name) };
        }
        names = item.key().filter(|about| matches!(about.kind, ValueKind::Names)).map(|_| item.name);
        if let Err(mistake) = item.apply(options) {
            complain(mistake);
        }
    }
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// A letter of a name, as it is compared.
fn fold(byte: u8) -> u8 {
    if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() }
}

fn is_spelling_of(text: &[u8], name: &str) -> bool {
    text.iter().map(|&byte| fold(byte)).eq(name.bytes())
}

/// One `key`, `key=value` or profile.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    name: &'a [u8],
    value: Option<&'a [u8]>,
}

/// Splits off the bytes before the first one that `ends`.
fn take<'a>(rest: &mut &'a [u8], ends: impl Fn(u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().position(|&byte| ends(byte)).unwrap_or(rest.len()));
    taken
}

/// A `#` within a path or a name is a part of it, and otherwise starts a comment.
fn take_value<'a>(rest: &mut &'a [u8], is_text: bool) -> &'a [u8] {
    let start = rest.trim_ascii_start();
    let mut after = start;
    if let [quote, inside @ ..] = start
        && is_quote(*quote)
    {
        *rest = inside;
        return take(rest, |byte| byte == *quote);
    }
    if start.starts_with(b"#") {
        return &[];
    }
    let word = take(&mut after, |byte| is_separator(byte) || is_quote(byte) || byte == b'#' && !is_text);
    // In `window= entropy=4` the value is missing, and the next item is not it.
    if start.len() != rest.len() && word.contains(&b'=') {
        return &[];
    }
    *rest = after;
    // A unit may stand apart from its number, as in `64 KiB` or `10 %`.
    after = after.trim_ascii_start();
    let next = take(&mut after, |byte| is_separator(byte) || byte == b'#');
    if word.last().is_some_and(u8::is_ascii_digit) && !next.is_empty() && (next == b"%" || value::unit(next).is_some())
    {
        *rest = after;
    }
    &start[..start.len() - rest.len()]
}

/// The items of a list. Quotes keep separators in a value, and are otherwise passed over. A comment lasts
/// from `#` to the end of its line.
pub fn items(mut rest: &[u8]) -> impl Iterator<Item = Item<'_>> {
    core::iter::from_fn(move || {
        let begins_item = |byte| !is_separator(byte) && !is_quote(byte);
        take(&mut rest, begins_item);
        while rest.starts_with(b"#") {
            take(&mut rest, |byte| matches!(byte, b'\n' | b'\r'));
            take(&mut rest, begins_item);
        }
        if rest.is_empty() {
            return None;
        }
        let name = take(&mut rest, |byte| is_separator(byte) || is_quote(byte) || matches!(byte, b'=' | b'#'));
        let kind = Item { name, value: None }.key().map(|about| about.kind);
        let value = rest.trim_ascii_start().strip_prefix(b"=").map(|after| {
            rest = after;
            take_value(&mut rest, matches!(kind, Some(ValueKind::Destination | ValueKind::Names)))
        });
        Some(Item { name, value })
    })
}

impl<'a> Item<'a> {
    fn key(self) -> Option<&'static About> {
        let name = if is_spelling_of(self.name, "neighbors") { b"neighbours" } else { self.name };
        KEYS.iter().find(|about| is_spelling_of(name, about.name))
    }

    fn apply(self, options: &mut Options) -> Result<(), Mistake<'a>> {
        let named_profile = is_spelling_of(self.name, "profile");
        let profile = if named_profile { self.value } else { self.value.is_none().then_some(self.name) };
        if let Some(&(_, profile)) =
            PROFILES.iter().find(|known| profile.is_some_and(|name| is_spelling_of(name, known.0)))
        {
            options.profile = profile;
            return Ok(());
        }
        let Some(about) = self.key() else {
            return Err(Mistake { key: None, text: profile.unwrap_or(self.name), named_profile });
        };
        let is_switch = matches!(about.kind, ValueKind::Switch | ValueKind::SwitchOr(_) | ValueKind::Interval);
        let text = self.value.unwrap_or(if is_switch { b"on" } else { b"" });
        let mistake = Mistake { key: Some(about), text, named_profile };
        let names = if about.key == Key::Only { &mut options.only } else { &mut options.except };
        match about.kind {
            ValueKind::Destination if value::is_no_path(text) => return Err(mistake),
            ValueKind::Destination => options.log = Literal::new(text).ok_or(mistake)?,
            ValueKind::Names if is_spelling_of(text, "none") => *names = Literal::EMPTY,
            ValueKind::Names => names.add_names(text).ok_or(mistake)?,
            kind => {
                let text = if about.key == Key::LogFormat && is_spelling_of(text, "text") { b"plain" } else { text };
                let number = kind.read(text).filter(|&number| number <= kind.most());
                options.chosen[about.key as usize] = Some(number.ok_or(mistake)?);
            }
        }
        Ok(())
    }
}

/// An item that could not be applied. It displays as one line that names it and the nearest valid spelling.
#[derive(Clone, Copy)]
pub struct Mistake<'a> {
    /// The key whose value `text` is; or none, and `text` is no key or profile.
    key: Option<&'static About>,
    text: &'a [u8],
    /// Whether `text` followed `profile=`.
    named_profile: bool,
}

impl Display for Mistake<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = &self.text[..self.text.len().min(WORD)];
        let Some(about) = self.key else {
            let keys = KEYS.iter().map(|about| about.name).filter(|_| !self.named_profile);
            let names = keys.chain(PROFILES.map(|profile| profile.0));
            return write!(
                out,
                "unknown option `{}`; did you mean `{}`?",
                Lossy(text),
                nearest(text, names).unwrap_or("")
            );
        };
        let (name, kind) = (about.name, about.kind);
        match text {
            [] => write!(out, "`{name}` needs a value: {kind}")?,
            _ => write!(out, "bad value `{}` for `{name}`, which takes {kind}", Lossy(text))?,
        }
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let number = (digits..=text.len()).rev().find_map(|len| kind.read(&text[..len]));
        match (number, nearest(text, kind.words().iter().copied())) {
            _ if text.is_empty() => Ok(()),
            _ if value::is_no_path(text) && about.key == Key::Log => {
                write!(out, "; a file of that name is `./{}`", Lossy(text))
            }
            (Some(number), _) => {
                let shown = Shown { kind, number: number.min(kind.most()), text: &[] };
                write!(out, "; did you mean `{name}={shown}`?")
            }
            (None, Some(word)) => write!(out, "; did you mean `{name}={word}`?"),
            (None, None) => Ok(()),
        }
    }
}

/// The name that `text` begins, or else the one that is the fewest edits away.
fn nearest(text: &[u8], names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    names.min_by_key(|name| {
        let begins = text.len() >= 2 && name.get(..text.len()).is_some_and(|head| is_spelling_of(text, head));
        (!begins, edit_distance(text, name))
    })
}

/// Levenshtein distance. `text` has at most [`WORD`] bytes.
fn edit_distance(text: &[u8], name: &str) -> usize {
    let mut row: [usize; WORD + 1] = core::array::from_fn(|at| at);
    for letter in name.bytes() {
        let mut diagonal = row[0];
        row[0] += 1;
        for (at, &byte) in text.iter().enumerate() {
            let best = (diagonal + usize::from(fold(byte) != letter)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = core::mem::replace(&mut row[at + 1], best);
        }
    }
    row[text.len()]
}
