//! `s2alloc symbolize` on the logs of real runs, as on a machine other than the one that wrote them.

use super::*;

const FORMATS: [&str; 2] = ["log_format=text", "log_format=json"];

fn objcopy(flag: &str, from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    succeed(Command::new("objcopy").arg(flag).args([from, to]));
}

/// Runs `shop.c` twice, into one log.
fn log_of(program: &Path, options: &str) -> PathBuf {
    let log = program.with_file_name(format!("{options}.log").replace(',', " "));
    for times in [123, 2] {
        let options = format!("on_error=log,{options},log=\"{}\"", log.display());
        Run::preloaded(program).options(&options).arg(times).run().assert_clean();
    }
    log
}

fn symbolized(log: &Path, flags: &[&str]) -> (Outcome, Value) {
    let json = log.with_extension("faults");
    let run = Run::plain(env!("CARGO_BIN_EXE_s2alloc")).arg("symbolize").args(flags);
    let outcome = run.arg("--json").args([&json, log]).run();
    let document = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();
    assert_eq!(counts(&document), [("overflow", 125), ("double free", 2)], "{outcome}");
    (outcome, document)
}

#[test]
#[ignore = "needs objcopy"]
fn a_stripped_program_gets_its_lines_from_the_debug_file_of_its_own_build() {
    let folder = tempfile::tempdir_in(common::scratch("check")).unwrap();
    let (id, other_id) = ("abcdef0123456789", "-Wl,--build-id=0x0123456789abcdef");
    let built = compile("shop.c", &["-O0", &format!("-Wl,--build-id=0x{id}")]);
    let other = compile("shop.c", &["-O0", other_id]);
    let program = folder.path().join(OsStr::from_bytes(b"sh\xffp \\x41\n#1 +0x"));
    objcopy("--strip-all", &built, &program);
    let logs = FORMATS.map(|format| log_of(&program, &format!("trace,{format}")));

    objcopy("--strip-all", &other, &program);
    let places = [".build-id/ab/cdef0123456789.debug", "abcdef0123456789/debuginfo", "any/where/at all"];
    for (index, place) in places.into_iter().enumerate() {
        let [right, wrong] = ["right", "wrong"].map(|name| folder.path().join(format!("{name}-{index}")));
        objcopy("--only-keep-debug", &built, &right.join(place));
        objcopy("--strip-all", &built, &right.join("a stripped copy"));
        objcopy("--only-keep-debug", &other, &wrong.join(place));
        let [right, wrong] = [right, wrong].map(|path| format!("--debug-dir={}", path.display()));
        for log in &logs {
            let (outcome, document) = symbolized(log, &[&wrong, &right]);
            for (fault, mark) in faults(&document).iter().zip(["overflow", "double free"]) {
                assert_stacks(fault, "shop.c", mark, &outcome);
            }
            outcome.assert_clean();
            let (outcome, _) = symbolized(log, &[&wrong, "--trust-paths"]);
            assert!(
                !outcome.stdout.contains("shop.c") && outcome.stderr.contains(&format!("build ID {id}")),
                "{outcome}"
            );
        }
    }
}

#[test]
fn without_trace_the_call_that_noticed_has_its_line_and_both_formats_agree() {
    let folder = tempfile::tempdir_in(common::scratch("check")).unwrap();
    let program = folder.path().join("shöp \\x41\n");
    succeed(Command::new("cp").args([&compile("shop.c", &["-O0", "-Wl,--build-id"]), &program]));
    let found = [FORMATS[0], FORMATS[1], "redact", "redact,log_format=json"].map(|options| {
        let (outcome, document) = symbolized(&log_of(&program, options), &[]);
        let fault = &faults(&document)[1];
        assert!(enters_at(&fault["noticed"], "shop.c", "double free: noticed"), "{outcome}");
        assert_eq!(fault["address"].is_null(), options.contains("redact"), "{outcome}");
        ["signature", "programs", "size", "noticed"].map(|field| fault[field].clone())
    });
    assert!(found.iter().all(|fields| *fields == found[0]), "{found:?}");
}

#[test]
fn a_module_without_a_build_id_has_lines_only_if_its_path_is_trusted() {
    let folder = tempfile::tempdir_in(common::scratch("check")).unwrap();
    let program = folder.path().join("shop");
    succeed(Command::new("cp").args([&compile("shop.c", &["-O0", "-Wl,--build-id=none"]), &program]));
    for log in FORMATS.map(|format| log_of(&program, format)) {
        let (outcome, _) = symbolized(&log, &[]);
        assert!(!outcome.stdout.contains("shop.c") && outcome.stderr.contains("--trust-paths"), "{outcome}");
        let (outcome, document) = symbolized(&log, &["--trust-paths"]);
        assert!(enters_at(&faults(&document)[1]["noticed"], "shop.c", "double free: noticed"), "{outcome}");
    }
}
