//! The options that the process's heap starts with.

use s2alloc_inspect::compiled::allow_tagged_pointers;
use s2alloc_inspect::{identity, image};

use super::{compiled, notes};
use crate::heap::small::class::LARGEST_SMALL;
use crate::options::{self, Key, Options, Profile, VARIABLE};
use crate::report;
use crate::sys::{meta, process};

/// Mistakes in the options are told without them.
const PLAIN: &Options = &Options::new(Profile::Default);

/// The program's `own` options, under those of the environment, with all that they imply. They are kept in metadata,
/// since they are too large for a caller's stack to hold several copies.
#[inline(never)]
pub fn options(own: &Options) -> Option<&'static Options> {
    let options = meta::place(*own)?;
    if own.reads_environment() {
        process::with_variable(VARIABLE, |list| {
            options::apply(options, list, |_| ());
            let is_left_out = is_left_out(options);
            if is_left_out && options.is_on(Key::Leaks) {
                report::leave_check(options);
            }
            *options = *own;
            if !is_left_out {
                options::apply(options, list, |mistake| report::note(PLAIN, format_args!("{VARIABLE}: {mistake}")));
            }
        });
    }
    if options.is_for_library {
        compiled::imply_options(options);
    }
    drop_what_cannot_work(options);
    if options.is_on(Key::Uses) {
        options.tags_pointers = allow_tagged_pointers();
        options.imply(Key::Sweep, usize::from(!options.tags_pointers));
    }
    if options.is_on(Key::GuardBudget) || options.is_on(Key::Leaks) {
        options.imply(Key::Trace, 1);
    }
    if options.is_on(Key::GuardBudget) {
        options.imply(Key::SlotLimit, LARGEST_SMALL);
    }
    // Sampled blocks of all contexts share their addresses.
    if options.is_on(Key::Contexts) {
        options.imply(Key::Sample, 0);
    }
    Some(options)
}

/// Turns off the keys that need another form of s2alloc than this, and says so of those that were set outright.
fn drop_what_cannot_work(options: &mut Options) {
    let in_rust = (!options.is_for_library).then_some("it needs the C library, and this heap is S2Alloc's");
    // In a program that has s2alloc built in, the checks would see its own wipes.
    let built_in =
        || image::program_holds_allocator().then_some("it needs the shared library, and this heap is linked in");
    let for_compiled = [Key::Uses, Key::Bounds, Key::Mismatch].map(|key| (key, in_rust));
    for (key, cause) in
        for_compiled.into_iter().chain([Key::Copies, Key::Buffers].map(|key| (key, in_rust.or_else(built_in))))
    {
        let Some(cause) = cause.filter(|_| options.is_on(key)) else { continue };
        // `s2alloc check` sets its keys for every program, and a preloaded library may serve them beside this heap.
        if options.outright(key).is_some() && !report::goes_to_check(options) {
            notes::say_off(options, key, cause);
        }
        options.turn_off(key);
    }
}

/// Whether `only` or `except` says that these options are not for this program.
fn is_left_out(options: &Options) -> bool {
    let (only, except) = (options.text(Key::Only), options.text(Key::Except));
    if only.is_empty() && except.is_empty() {
        return false;
    }
    identity::note();
    identity::with_first_argument(|argument| {
        let paths = [identity::command(), identity::binary(), argument];
        let names_it = |pattern: &[u8]| {
            let part = |path| if pattern.contains(&b'/') { path } else { identity::file_name(path) };
            paths.into_iter().any(|path| !pattern.is_empty() && matches(pattern, part(path)))
        };
        let is_in = |list: &[u8]| list.split(|&byte| byte == b'|').any(names_it);
        is_in(except) || !only.is_empty() && !is_in(only)
    })
}

/// Whether `name` is `pattern`, in which `*` stands for anything.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let after =
        |rest: &'_ [u8], piece| (0..=rest.len()).find(|&at| rest[at..].starts_with(piece)).map(|at| at + piece.len());
    pieces.try_fold(rest, |rest, piece| Some(&rest[after(rest, piece)?..])).is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_anything() {
        for (pattern, name, expected) in [
            ("sh", "sh", true),
            ("sh", "ssh", false),
            ("sh", "shred", false),
            ("*", "", true),
            ("test_*", "test_a", true),
            ("*_test", "a_test_b", false),
            ("a*b*c", "abxbc", true),
            ("ab*ba", "aba", false),
        ] {
            assert_eq!(super::matches(pattern.as_bytes(), name.as_bytes()), expected, "{pattern} {name}");
        }
    }
}
