//! What collectors put around a program's lines.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::text::escaped;

pub type Object = Map<String, Value>;

/// The fields in which Docker, journald and the common shippers keep the text.
const CONTENTS: [&str; 7] = ["log", "MESSAGE", "message", "msg", "textPayload", "line", "body"];
/// Those that tell one stream from another.
const SOURCES: [&str; 8] =
    ["stream", "_HOSTNAME", "_PID", "_STREAM_ID", "CONTAINER_ID", "container_id", "container_name", "host"];
/// All the fields of Docker's `json-file`.
const DOCKER: [&str; 4] = ["log", "stream", "time", "attrs"];

/// Some of one stream's output.
pub struct Envelope {
    pub source: String,
    pub content: String,
    /// Whether its last line goes on in the stream's next envelope.
    pub is_partial: bool,
}

impl Envelope {
    /// A line of a container runtime's log: the time, the stream, `P` or `F`, and the text.
    pub fn from_cri(line: &str) -> Option<Self> {
        let (at, _) = line.match_indices(" std").next()?;
        let mut words = line[at + 1..].splitn(3, ' ');
        let (stream, tag, content) = (words.next()?, words.next()?, words.next().unwrap_or(""));
        let is_cri = ["stdout", "stderr"].contains(&stream) && ["P", "F"].contains(&tag);
        (is_cri && !line[..at].contains("{\"") && line[..at].rsplit(' ').next().is_some_and(has_time)).then(|| Self {
            source: source(&line[..at]) + stream,
            content: content.into(),
            is_partial: tag == "P",
        })
    }

    /// A line of logfmt, or of JSON that has been laid out with a field on each line.
    pub fn from_field(line: &str) -> Option<Self> {
        let content = CONTENTS.iter().find_map(|field| {
            let value = match line.trim_start().strip_prefix('"') {
                Some(rest) => rest.strip_prefix(field)?.strip_prefix('"')?.trim_start().strip_prefix(':')?,
                None => line.split_once(&format!(" {field}=")).filter(|(before, _)| !before.contains(": "))?.1,
            };
            serde_json::Deserializer::from_str(value).into_iter::<String>().next()?.ok()
        })?;
        Some(Self { source: String::new(), content, is_partial: false })
    }

    pub fn from_json(prefix: &str, object: &Object) -> Option<Self> {
        let content = CONTENTS.iter().find_map(|&field| match object.get(field)? {
            Value::String(text) => Some(text.clone()),
            // journald's form for text with control characters.
            Value::Array(bytes) => {
                let bytes = bytes.iter().map(|byte| u8::try_from(byte.as_u64()?).ok());
                Some(escaped(&bytes.collect::<Option<Vec<_>>>()?).into_owned())
            }
            _ => None,
        })?;
        let text = |field: &str| object.get(field).and_then(Value::as_str);
        let is_docker = text("log").is_some() && object.keys().all(|field| DOCKER.contains(&field.as_str()));
        let is_partial =
            if is_docker { !content.ends_with('\n') } else { text("CONTAINER_PARTIAL_MESSAGE") == Some("true") };
        // journald takes the tag off what it gets by syslog.
        let tagged = text("SYSLOG_PID").or(text("_PID")).filter(|_| text("SYSLOG_IDENTIFIER") == Some("s2alloc"));
        Some(Self {
            source: SOURCES.into_iter().filter_map(text).fold(source(prefix), |all, part| all + part + "/"),
            content: tagged.map(|process| format!("s2alloc[{process}]: {content}")).unwrap_or(content),
            is_partial,
        })
    }
}

fn has_time(text: &str) -> bool {
    text.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b':', b'0'..=b'9']))
}

/// What the prefixes of one stream's lines have in common: their words, without the time.
pub fn source(prefix: &str) -> String {
    let is_in_time = |letter: char| letter.is_ascii_digit() || ":.,-+/TZ".contains(letter);
    let is_time = |run: &str| {
        has_time(run) || run.split_once('.').is_some_and(|(_, part)| part.parse::<u32>().is_ok() && part.len() >= 3)
    };
    let mut source = String::new();
    for piece in prefix.split_inclusive(|letter| !is_in_time(letter)) {
        let run = piece.trim_end_matches(|letter| !is_in_time(letter));
        source += if is_time(run) { &piece[run.len()..] } else { piece };
    }
    source.split_whitespace().flat_map(|word| [word, " "]).collect()
}

/// A line without the sequences that colour it, or a byte order mark.
pub fn uncoloured(line: &str) -> Cow<'_, str> {
    let line = line.trim_start_matches('\u{feff}');
    let Some((first, others)) = line.split_once("\x1b[") else { return line.into() };
    let texts = others.split("\x1b[").map(|piece| {
        let end = piece.trim_start_matches(|letter| matches!(letter, ' '..='?'));
        end.strip_prefix(|letter| matches!(letter, '@'..='~')).unwrap_or(end)
    });
    [first].into_iter().chain(texts).collect::<String>().into()
}
