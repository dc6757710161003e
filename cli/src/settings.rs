//! Joins the options of the environment and the command line, and checks them with the allocator's own parser.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use s2alloc::Options;
use s2alloc::internal::{KEYS, Key, PROFILES, VARIABLE, apply, value_of};

use crate::failure::{Cause, Failure};

/// The options given on the command line.
#[derive(Args, Default)]
pub struct Choices {
    /// The profile to start from
    #[arg(short, long, ignore_case = true, value_parser = PROFILES.map(|(name, _)| name))]
    profile: Option<String>,

    /// Set an option, or a list of them; this overrides S2ALLOC_OPTIONS
    #[arg(short, long = "option", value_name = "KEY=VALUE")]
    options: Vec<OsString>,
}

/// The options that a program will run with.
#[derive(Default)]
pub struct Settings {
    /// What the allocator will make of `list`.
    pub options: Options,
    /// The value for `S2ALLOC_OPTIONS`. It names only what was asked for, so that a Rust program keeps the rest
    /// of its built-in options.
    pub list: OsString,
    mistakes: Vec<String>,
}

impl Choices {
    /// Applies `S2ALLOC_OPTIONS`, then the subcommand's own `presets`, then the command line.
    pub fn settle(&self, presets: &str) -> Settings {
        let mut settings = Settings::default();
        settings.add_from(&format!("{VARIABLE}: "), &env::var_os(VARIABLE).unwrap_or_default());
        settings.add(presets);
        self.profile.iter().for_each(|profile| settings.add(profile));
        self.options.iter().for_each(|list| settings.add(list));
        settings
    }
}

impl Settings {
    /// Applies a list on top of those so far.
    pub fn add(&mut self, list: impl AsRef<OsStr>) {
        self.add_from("", list.as_ref());
    }

    fn add_from(&mut self, origin: &str, list: &OsStr) {
        apply(&mut self.options, list.as_bytes(), |mistake| self.mistakes.push(format!("{origin}{mistake}")));
        if !self.list.is_empty() && !list.is_empty() {
            // A comment lasts to the end of its line.
            self.list.push(if self.list.as_bytes().contains(&b'#') { "\n" } else { "," });
        }
        self.list.push(list);
    }

    /// Whether a key differs from what `default` has.
    pub fn is_set(&self, key: Key) -> bool {
        let value = |options| value_of(&KEYS[key as usize], options).to_string();
        value(&self.options) != value(&Options::default())
    }

    /// Fails if any item was bad.
    pub fn checked(self) -> Result<Self, Failure> {
        if !self.mistakes.is_empty() {
            return Err(Failure::new(Cause::Usage, self.mistakes.join("\n")));
        }
        // Lists that are good apart can differ once joined: an open quote swallows those that follow.
        let mut joined = Options::default();
        apply(&mut joined, self.list.as_bytes(), |_| {});
        if joined != self.options {
            return Err(Failure::new(Cause::Usage, format!("a quote is left open in `{}`", self.list.display())));
        }
        Ok(self)
    }
}
