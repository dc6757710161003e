//! `s2alloc options`, and the page that documents the same table.

use std::process::{Command, Output};

use s2alloc::Options;
use s2alloc::internal::{KEYS, PROFILES};

fn options(inherited: &str, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_s2alloc"));
    command.env("S2ALLOC_OPTIONS", inherited).arg("options").args(arguments).output().unwrap()
}

/// The value and the meaning that are listed for a key.
fn row<'a>(output: &'a Output, key: &str) -> (&'a str, &'a str) {
    let mut lines = str::from_utf8(&output.stdout).unwrap().lines();
    let rest = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')).expect(key);
    let (value, meaning) = rest.trim().split_once(' ').unwrap();
    (value, meaning.trim())
}

#[test]
fn every_key_is_listed_with_its_meaning() {
    let output = options("", &[]);
    assert!(output.status.success() && output.stderr.is_empty());
    for key in &KEYS {
        assert_eq!(row(&output, key.name).1, key.meaning);
    }
}

#[test]
fn the_value_is_the_one_in_force() {
    let cases: [(&str, &[&str], &str, &str); 6] = [
        ("", &[], "profile", "default"),
        ("", &[], "window", "1k"),
        ("strict", &[], "window", "256k"),
        ("strict", &["--profile", "fast"], "window", "1k"),
        ("window=1MiB", &["--profile", "fast"], "window", "1m"),
        ("window=1MiB", &["-o", "window=8192"], "window", "8k"),
    ];
    for (inherited, arguments, key, value) in cases {
        assert_eq!(row(&options(inherited, arguments), key).0, value, "{inherited} {arguments:?}");
    }
}

#[test]
fn a_bad_item_fails_and_the_rest_are_still_listed() {
    let output = options("windw=4k,entropy=3", &[]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("did you mean `window`?"));
    assert_eq!((row(&output, "window").0, row(&output, "entropy").0), ("1k", "3"));
}

#[test]
fn the_documented_table_is_the_table_of_keys() {
    let names = PROFILES.map(|(name, _)| format!("`{name}`")).join(" | ");
    let mut table = format!("| Key | {names} | Takes | Meaning |\n|{}\n", " --- |".repeat(PROFILES.len() + 3));
    for key in &KEYS {
        let values = PROFILES
            .map(|(_, profile)| s2alloc::internal::value_of(key, &Options::new(profile)).to_string())
            .join(" | ");
        table += &format!("| `{}` | {values} | {} | {} |\n", key.name, key.takes(), key.meaning);
    }
    let page = include_str!("../../docs/options.md");
    assert!(page.contains(&format!("\n\n{table}\n")), "docs/options.md should hold this table:\n\n{table}");
}
