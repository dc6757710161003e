//! The wrapper's command line.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{Outcome, Run};
use crate::tools::{built, clang, folder, output, printed, source, wrapper};

#[track_caller]
fn assert_fails(outcome: &Outcome, status: i32, message: &str) {
    assert!(outcome.status.code() == Some(status) && outcome.stderr.contains(message), "{message}\n{outcome}");
}

/// A shell script, in which `CC` is the wrapper.
fn shell(folder: &Path, script: &str) -> Outcome {
    let script = format!("cd \"$1\" && CC() {{ \"$0\" cc \"$@\"; }} && {script}");
    Run::plain("bash").args(["-c", &script]).args([&built("s2alloc"), folder]).run()
}

/// The passes that the macros show.
fn passes(macros: &Outcome) -> Vec<&'static str> {
    let is_on = |name: &&str| macros.assert_clean().stdout.contains(&format!("#define __S2ALLOC_{name}__ 1"));
    ["PATHS", "USES"].into_iter().filter(is_on).collect()
}

#[test]
fn questions_get_clangs_own_answers() {
    let file = source("lines.c").display().to_string();
    let questions: [&[&str]; 10] = [
        &["--help"],
        &["--version"],
        &["-v"],
        &["-dumpmachine"],
        &["-print-search-dirs"],
        &[],
        &["--no-such-flag", &file],
        &["missing.c"],
        &["-Werror", "-M", &file],
        &["-Werror", "-E", "--", &file],
    ];
    for words in questions {
        let (ours, theirs) = (wrapper("cc").args(words).run(), clang().args(words).run());
        assert!(ours.status == theirs.status && ours.stdout == theirs.stdout && ours.stderr == theirs.stderr, "{ours}");
    }
}

#[test]
fn the_last_choice_of_passes_counts() {
    for (flags, expected) in [
        (&[][..], &["PATHS", "USES"][..]),
        (&["--s2alloc=paths"], &["PATHS"]),
        (&["--s2alloc=uses,paths"], &["PATHS", "USES"]),
        (&["--s2alloc=paths", "--s2alloc=uses"], &["USES"]),
    ] {
        assert_eq!(passes(&wrapper("c++").args(flags).args(["-dM", "-E", "-xc++", "-"]).run()), expected);
        let code = wrapper("cc").args(flags).args(["-S", "-o-"]).args([source("lines.c")]).run();
        for (name, symbol) in [("PATHS", "__s2alloc_path_v1"), ("USES", "__s2alloc_shadow_v1")] {
            assert_eq!(code.stdout.contains(symbol), expected.contains(&name), "{code}");
        }
    }
    for flag in ["--s2alloc", "--s2alloc=", "--s2alloc=path", "--s2alloc=uses,"] {
        assert_fails(&wrapper("cc").arg(flag).run(), 2, &format!("cannot understand {flag}: give --s2alloc=paths,"));
    }
}

#[test]
fn response_files_may_choose_the_passes() {
    let folder = folder("response");
    let text = "\u{feff}-dM -E\r\n'--s2alloc=uses' \"-DTEXT=\\\"it's é\\\"\" -DA=b\\ c\r\n";
    fs::write(folder.join("utf 8"), text).unwrap();
    fs::write(folder.join("utf16"), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    fs::write(folder.join("outer"), "--s2alloc=paths '@utf 8'").unwrap();
    // More than a command line can hold.
    fs::write(folder.join("long"), format!("{text} -DLONG={}", "x".repeat(200_000))).unwrap();
    for argument in ["'@utf 8'", "@utf16", "@outer", "@long", "@<(cat outer)"] {
        let macros = shell(&folder, &format!("CC {argument} -xc /dev/null"));
        assert_eq!(passes(&macros), ["USES"], "{argument}");
        assert!(macros.stdout.contains("#define TEXT \"it's é\"\n") && macros.stdout.contains("#define A b c\n"));
    }
    fs::write(folder.join("circle"), "@circle").unwrap();
    assert_fails(&shell(&folder, "CC @circle"), 1, "recursive expansion");
    assert_fails(&shell(&folder, "CC @missing"), 1, "@missing");
}

#[test]
fn each_kind_of_input_builds_without_a_warning() {
    let folder = folder("inputs");
    fs::write(folder.join("main.c"), "int main(void) { return 0; }\n").unwrap();
    fs::write(folder.join("compile"), "-c main.c").unwrap();
    for script in [
        "CC -Werror @compile && CC -Werror main.o && ./a.out",
        "CC -Werror -x c - < main.c && ./a.out",
        "CC -Werror -- main.c && ./a.out",
        "CC -Werror -S main.c && CC -Werror -c main.s && CC -Werror main.s && ./a.out",
        "cp main.s upper.S && CC -Werror -c upper.S && CC -Werror upper.S && ./a.out",
        "CC -Werror -fsyntax-only main.c",
        "CC -Werror -O2 -save-temps -MD main.c && ./a.out && grep -q note.s2alloc main.s",
        "echo 'int f(void);' > all.h && CC -Werror all.h -o all.pch && CC -Werror -include-pch all.pch main.c",
    ] {
        shell(&folder, script).assert_clean();
    }
}

#[test]
fn a_program_that_names_no_allocator_still_gets_s2alloc_first() {
    let folder = folder("needed");
    fs::write(folder.join("main.c"), "int main(void) { return 0; }\n").unwrap();
    let object = output(clang().arg("-c").args([folder.join("main.c")]), folder.join("main.o"));
    let program = output(wrapper("c++").args(["-Wl,--as-needed", "-lc"]).args([object]), folder.join("program"));
    let section = printed(Command::new("readelf").arg("-d").arg(program));
    assert!(section.lines().find(|line| line.contains("NEEDED")).unwrap().contains("libs2alloc.so.0"), "{section}");
}

#[test]
fn a_compiler_that_does_not_fit_gets_a_clear_error() {
    let folder = folder("version");
    shell(&folder, "printf '#!/bin/sh\\necho Debian clang version 18.1.8 >&2\\n' > old && chmod +x old").assert_clean();
    for (compiler, status, message) in [
        (folder.join("old"), 125, "old is clang 18.1.8, and the plugin needs clang 19"),
        ("gcc".into(), 125, "gcc is not clang, and the plugin needs clang 19"),
        (folder.join("missing"), 127, "S2ALLOC_CLANG names no program"),
        (built("s2alloc"), 125, "is this command"),
    ] {
        let compile = wrapper("cc").env("S2ALLOC_CLANG", compiler).arg("-fsyntax-only").args([source("lines.c")]);
        assert_fails(&compile.run(), status, message);
    }
}

#[test]
fn what_cannot_be_protected_is_refused() {
    let folder = folder("refused");
    fs::write(folder.join("main.c"), "int main(void) { return 0; }\n").unwrap();
    let other = if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86_64" };
    for (flags, status, message) in [
        ("-c --target=i686-linux-gnu", 1, "s2alloc instruments only 64-bit Linux on x86-64 or AArch64, and not i686"),
        (&format!("--target={other}-linux-gnu"), 125, &format!("libs2alloc.so is not a library for {other}")[..]),
        ("-fmemory-profile", 2, "-fmemory-profile brings an allocator of its own"),
        ("-fsanitize=undefined,address", 2, "-fsanitize=address brings an allocator of its own"),
    ] {
        assert_fails(&shell(&folder, &format!("CC {flags} main.c")), status, message);
    }
}

#[test]
fn an_object_is_the_same_wherever_it_is_built() {
    let folder = folder("reproducible");
    let objects = ["one", "other"].map(|name| {
        fs::create_dir(folder.join(name)).unwrap();
        let copy = folder.join(name).join("lines.c");
        fs::copy(source("lines.c"), &copy).unwrap();
        fs::read(output(wrapper("cc").args(["-O2", "-c"]).args([&copy]), copy.with_extension("o"))).unwrap()
    });
    assert!(objects[0] == objects[1]);
}
