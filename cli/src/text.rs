//! Decoding text that others wrote, and wording our own.

pub use s2alloc_symbols::text::{escaped, is_hex, one_line, printable, unescaped};

/// Whether a file starts as UTF-16 does, in which PowerShell saves what is redirected.
pub fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// A whole file as text, without its byte order mark.
pub fn decoded(file: &[u8]) -> String {
    if !is_utf16(file) {
        return escaped(file).trim_start_matches('\u{feff}').into();
    }
    let unit = if file[0] == 0xff { u16::from_le_bytes } else { u16::from_be_bytes };
    String::from_utf16_lossy(&file[2..].as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

/// A number with its noun.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// The first few items, and how many more there are.
pub fn listed(items: impl IntoIterator<Item: ToString, IntoIter: ExactSizeIterator>) -> String {
    const NAMED: usize = 8;
    let items = items.into_iter();
    let more = if items.len() > NAMED { format!(" and {} more", items.len() - NAMED) } else { String::new() };
    items.take(NAMED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ") + &more
}
