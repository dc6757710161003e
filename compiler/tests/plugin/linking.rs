//! The ways to link and install, and `s2alloc check` on the result.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::common::Run;
use crate::tools::{assert_stale, built, clang, folder, make, output, printed, source, wrapper};

const ACCESS: &str = "read of 4 bytes at offset 8;";

fn lines(flags: &str) -> Run {
    wrapper("cc").args(flags.split(' ')).args([source("lines.c")])
}

#[test]
fn any_linker_and_kind_of_program_keeps_the_checks_on() {
    let folder = folder("kinds");
    for flags in [
        "-O2 -fno-pic -no-pie",
        "-O2 -s -ffunction-sections -fdata-sections -Wl,--gc-sections,--as-needed",
        "-O2 -fuse-ld=lld -Wl,--gc-sections,--as-needed",
        "-O2 -fuse-ld=gold -Wl,--gc-sections",
        "-O2 -flto -Wl,--gc-sections",
        "-O2 -flto=thin",
        "-Os -fsanitize=undefined",
        "-O2 -nodefaultlibs -lc",
    ] {
        assert_stale(&Run::plain(output(lines(flags), folder.join("program"))).run(), ACCESS);
    }
}

#[test]
fn a_static_program_gets_the_archive() {
    let program = folder("static").join("program");
    for flags in ["-O2 -static", "-O0 -static-pie"] {
        // The linker warns of `dlopen`.
        printed(&mut lines(flags).arg("-o").args([&program]).command());
        assert_stale(&Run::plain(&program).run(), ACCESS);
    }
}

#[test]
fn a_resolver_may_have_a_helper_in_a_static_program() {
    let program = folder("resolver").join("program");
    printed(&mut wrapper("cc").args(["-static", "-o"]).args([&program, &source("resolver.c")]).command());
    Run::plain(&program).run().assert_clean();
}

#[test]
fn a_partial_link_leaves_the_library_to_the_last() {
    let folder = folder("partial");
    let object = output(lines("-r"), folder.join("all.o"));
    assert!(printed(Command::new("nm").arg(&object)).contains("U calloc"));
    assert_stale(&Run::plain(output(wrapper("cc").args([object]), folder.join("program"))).run(), ACCESS);
}

#[test]
fn a_shared_library_is_checked_in_any_host_that_has_s2alloc() {
    let folder = folder("shared");
    let library = output(lines("-O2 -shared -fPIC -DLIBRARY -Wl,-z,defs"), folder.join("liblines.so"));
    let host = output(clang().args(["-c", "-fPIC"]).args([source("host.c")]), folder.join("host.o"));

    let linked = output(wrapper("cc").args([&host, &library]), folder.join("linked"));
    assert_stale(&Run::plain(linked).run(), ACCESS);

    let plain = output(clang().args([&host, &library]), folder.join("plain"));
    let unchecked = Run::plain(&plain).run();
    assert!(unchecked.signal().is_none() && unchecked.stderr.contains("s2alloc: uses is off: "), "{unchecked}");
    assert_stale(&Run::plain(&plain).env("LD_PRELOAD", built("libs2alloc.so")).run(), ACCESS);

    let loader = output(wrapper("cc").args([source("host.c")]), folder.join("loader"));
    assert_stale(&Run::plain(loader).args([&library]).run(), ACCESS);

    let plain_loader = output(wrapper("cc").args([&host]), folder.join("plain-loader"));
    let late = Run::plain(&plain_loader).args([&library]).run();
    assert!(late.stderr.contains("uses is off: code from s2alloc cc was loaded after the start"), "{late}");
    assert_stale(&Run::plain(plain_loader).args([&library]).options("uses=on").run(), ACCESS);
}

#[test]
fn code_is_instrumented_once() {
    let folder = folder("once");
    let counts = |file: &Path| {
        let code = fs::read_to_string(file).unwrap();
        ["call preserve_mostcc", "ptr @__s2alloc_path_v1", ".note.s2alloc"].map(|text| code.matches(text).count())
    };
    let flags = "-O0 -S -emit-llvm";
    let once = output(lines(flags), folder.join("once.ll"));
    let twice = output(wrapper("cc").args(flags.split(' ')).args([&once]), folder.join("twice.ll"));
    assert!(!counts(&once).contains(&0) && counts(&once) == counts(&twice));

    for flags in ["-O2", "-O2 -flto", "-O2 -flto=thin", "-O2 -flto -ffat-lto-objects"] {
        let object = output(lines(&format!("{flags} -c -DLIBRARY -fPIC")), folder.join("lines.o"));
        let link = wrapper("cc").args(flags.split(' ')).args(["-shared", "-fuse-ld=lld"]).args([object]);
        let library = output(link, folder.join("liblines.so"));
        let code = printed(Command::new("objdump").arg("-d").arg(library));
        let calls = code.matches("<__s2alloc_read_v1").count();
        assert_eq!(calls, usize::from(cfg!(target_arch = "x86_64")), "{flags}\n{code}");
    }
}

#[test]
fn check_names_the_lines_of_the_access_the_free_and_the_allocation() {
    let folder = folder("check");
    let text = fs::read_to_string(source("lines.c")).unwrap();
    for flags in ["-g -O0", "-g -O2", "-g -O2 -flto=thin"] {
        let (program, json) = (output(lines(flags), folder.join("program")), folder.join("faults.json"));
        let outcome = Run::plain(built("s2alloc")).args(["check", "--json"]).args([&json, &program]).run();
        let document: Value = serde_json::from_slice(&fs::read(&json).unwrap()).unwrap();
        let [fault] = &document["faults"].as_array().unwrap()[..] else { panic!("expected one fault\n{outcome}") };
        assert_eq!(fault["kind"], "use after free", "{outcome}");
        for stack in ["allocated", "freed", "noticed"] {
            let line = text.lines().position(|line| line.contains(&format!("/* {stack} */"))).unwrap() + 1;
            assert!(fault[stack][0]["line"] == line && fault[stack][0]["function"] == "misuse", "{stack}\n{outcome}");
        }
    }
}

#[test]
fn the_installed_wrappers_work_from_any_prefix() {
    built("s2alloc");
    let folder = folder("install");
    let prefix = folder.join("a b,c");
    let settings = [format!("PREFIX={}", prefix.display()), "LDCONFIG=true".into()];
    printed(&mut make().arg("install").args(&settings).command());
    for (name, flags) in [("s2alloc-cc", &["-O2"][..]), ("s2alloc-c++", &["-O2", "-static"])] {
        let compiler = Run::plain(prefix.join("bin").join(name)).args(flags).args(["-v", "-xc"]);
        let outcome = compiler.args([source("lines.c"), "-o".into(), folder.join("program")]).run();
        assert!(outcome.status.success() && outcome.stderr.contains("a b,c/lib/s2alloc/"), "{outcome}");
        assert_eq!(outcome.stderr.contains("-lstdc++"), name.ends_with("++"), "{outcome}");
        assert_stale(&Run::plain(folder.join("program")).run(), ACCESS);
    }
    printed(&mut make().arg("uninstall").args(&settings).command());
    assert_eq!(printed(Command::new("find").arg(&prefix).args(["!", "-type", "d"])), "");
}

#[test]
fn make_names_the_packages_that_are_missing() {
    let outcome = make().args(["compiler", "LLVM_CONFIG=/missing"]).env("S2ALLOC_CLANG", "/missing").run();
    assert!(!outcome.status.success() && outcome.stderr.contains("apt install clang-19 llvm-19-dev\n"), "{outcome}");
}
