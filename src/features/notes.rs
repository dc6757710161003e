//! One line for each defence that was asked for, or compiled in, and is not in force.

use core::fmt::Display;

use s2alloc_inspect::identity;

use super::faults::PROCESS;
use crate::options::{Key, Lossy, Options};
use crate::report;
use crate::sys::MacKey;
use crate::sys::atomic::{AtomicU64, Relaxed};

/// Says that `key` is off, and why, unless that has been said.
pub fn say_off(options: &Options, key: Key, cause: impl Display) {
    static SAID: AtomicU64 = AtomicU64::new(0);
    if SAID.fetch_or(1 << key as u32, Relaxed) & 1 << key as u32 == 0 {
        report::note(options, format_args!("{} is off: {cause}", key.name()));
    }
}

/// [`say_off`] for the process's heap, if the key is on there.
pub fn say_off_if_on(key: Key, cause: &str) {
    if let Some(options) = PROCESS.get().map(|hooks| hooks.heap.common.options).filter(|options| options.is_on(key)) {
        say_off(options, key, cause);
    }
}

/// Says what a heap that has just been made has to do without.
pub fn at_start(options: &Options) {
    if MacKey::is_improvised() {
        let line =
            "the key is weaker than usual: getrandom failed, so it comes from AT_RANDOM, addresses and the clock";
        report::note(options, format_args!("{line}"));
    }
    if options.is_on(Key::Uses) && PROCESS.get().is_some_and(|hooks| hooks.uses.is_none()) {
        say_off(options, Key::Uses, "there is no address space for its shadow");
    }
}

/// Says so if code from `s2alloc cc` has been loaded that needs `key`, and will run without it.
pub fn for_compiled_code(key: Key, serves_process: bool) {
    let Some(options) = PROCESS.get().map(|hooks| hooks.heap.common.options) else { return };
    let name = key.name();
    if options.outright(key) == Some(0) {
        return;
    }
    if !serves_process {
        let remedy = "link the program with s2alloc too, or preload it";
        say_off(options, key, format_args!("code from s2alloc cc is loaded, but malloc is not s2alloc's; {remedy}"));
    } else if !options.is_on(key) {
        say_off(options, key, format_args!("code from s2alloc cc was loaded after the start; set {name}=on"));
    }
}

/// Tells `s2alloc check` whether the C library examines this program, as it does if it `serves_process`.
pub fn for_check(serves_process: bool) {
    let Some(options) = PROCESS.get().map(|hooks| hooks.heap.common.options) else { return };
    if serves_process {
        report::coverage::count_program();
    } else if report::goes_to_check(options) {
        let program = Lossy(identity::file_name(identity::command()));
        report::note(
            options,
            format_args!("warning: {program} has a malloc of its own, whose blocks are not examined"),
        );
    }
}
