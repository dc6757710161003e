//! The table of keys, as `s2alloc options` and the help show it.

use std::io::{self, ErrorKind, Write};

use s2alloc::Options;
use s2alloc::internal::{KEYS, profile_name, value_of};

use crate::failure::{Cause, Failure};

/// Prints the profile and each key, with its value in `options` and its meaning.
pub fn print(options: &Options) -> Result<(), Failure> {
    let mut rows = vec![
        ["KEY", "VALUE", "MEANING"].map(String::from),
        ["profile", profile_name(options), "Where the keys that are not set get their values"].map(String::from),
    ];
    rows.extend(KEYS.iter().map(|key| [key.name.into(), value_of(key, options).to_string(), key.meaning.into()]));
    match io::stdout().write_all(aligned(&rows).as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(Cause::Setup, format!("cannot write the list: {error}")))
        }
        _ => Ok(()),
    }
}

/// The part of the help that says what each key takes.
pub fn keys_help() -> String {
    let rows: Vec<_> = KEYS.iter().map(|key| [format!("  {}", key.name), key.takes().to_string()]).collect();
    format!("Keys (`s2alloc options` explains them):\n{}", aligned(&rows))
}

fn aligned<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter()
        .map(|row| {
            let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            format!("{}\n", line.trim_end())
        })
        .collect()
}
