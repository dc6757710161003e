//! Choosing the faults and the programs that count.

use super::*;

pub fn suppressing(files: &[&[u8]], flags: &[&str], program: &Path, arguments: &[&str]) -> (Outcome, Value) {
    let folder = tempfile::tempdir().unwrap();
    let flag = |(index, file)| {
        let path = folder.path().join(format!("known-{index}"));
        fs::write(&path, file).unwrap();
        format!("--suppressions={}", path.display())
    };
    let named: Vec<_> = files.iter().enumerate().map(flag).collect();
    checked_with(&[flags, &named.iter().map(String::as_str).collect::<Vec<_>>()].concat(), program, arguments)
}

#[test]
fn suppressed_faults_are_counted_and_do_not_set_the_status() {
    let program = compile("shop.c", &["-O0"]);
    let saved_on_windows: &[u8] = b"\xef\xbb\xbf# Jos\xe9's list\r\n\r\n  overflow: over*  # old\r\nleak:main";
    let (outcome, document) = suppressing(&[saved_on_windows], &[], &program, &["7"]);
    assert_eq!((counts(&document), &document["suppressed"]), (vec![("double free", 1)], &7.into()), "{outcome}");
    assert_eq!(outcome.status.code(), Some(FAULTS_FOUND));

    let (outcome, document) = suppressing(&[saved_on_windows, b"double-free:shop.c"], &[], &program, &["7"]);
    let [suppressed, unused] = said(&outcome).lines().collect::<Vec<_>>()[..] else { panic!("{outcome}") };
    assert_eq!((outcome.status.code(), suppressed), (Some(0), "s2alloc: suppressed 2 distinct faults, 8 in all"));
    assert!(
        unused.ends_with("known-0 matched nothing: leak:main (line 4)")
            && document["unused_suppressions"][0]["line"] == 4
    );
    assert!(faults(&document).is_empty() && document["suppressed"] == 8, "{document}");
}

#[test]
fn a_suppression_of_a_leak_covers_what_hangs_from_it() {
    let (outcome, document) = suppressing(&[b"leak:lose_list"], &["--leaks"], &compile("leaks.c", &["-O0"]), &[]);
    assert_eq!((counts(&document), &document["suppressed"]), (vec![("leak", 1)], &2.into()), "{outcome}");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cpp_function_is_named_with_or_without_its_parameters() {
    let file = b"overflow:planted::overflow\n*:planted::double_free()\nbad access: std::*";
    let (outcome, document) = suppressing(&[file], &[], &compile("planted.cc", &["-O0"]), &[]);
    assert!(outcome.status.success() && document["suppressed"] == 3, "{outcome}");
}

#[test]
fn each_bad_line_is_refused_by_its_number_before_the_program_runs() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "# known\r\nleak:ok\r\n\r\nlaek:f\r\nstd::vector\r\nleak:\r\n").unwrap();
    let outcome = check().arg("--suppressions").args([file.path()]).args(["echo", "ran"]).run();
    assert_eq!(
        (outcome.status.code(), &*outcome.stdout, outcome.stderr.lines().count()),
        (Some(2), "", 3),
        "{outcome}"
    );
    for mistake in ["4: `laek` is not a kind", "5: `std` is not a kind", "6: no pattern"] {
        assert!(outcome.stderr.contains(&format!("{}:{mistake}", file.path().display())), "{outcome}");
    }
}

#[test]
fn only_the_chosen_programs_under_a_shell_are_examined() {
    let programs = ["shop.c", "accesses.c"].map(|file| compile(file, &["-O0"]));
    let [shop, accesses] = programs.each_ref().map(|path| path.to_str().unwrap());
    let cases: [(&[&str], &[&str], i32); 5] = [
        (&["--only", "shop-*"], &["double free"], FAULTS_FOUND),
        (&["--only", "shop-*, accesses-*"], &["double free", "bad access"], FAULTS_FOUND),
        (&["--only", "shop-*", "--only", "accesses-*", "--except", "shop*"], &["bad access"], FAULTS_FOUND),
        (&["--except", "cc1,shop-*"], &["bad access"], FAULTS_FOUND),
        (&["--only", "trace,log"], &[], 0),
    ];
    for (flags, kinds, status) in cases {
        let (outcome, document) = checked_with(flags, "sh".as_ref(), &["-c", r#""$0" 0; "$1" 1"#, shop, accesses]);
        let found: Vec<_> = counts(&document).into_iter().map(|(kind, _)| kind).collect();
        assert_eq!((&found[..], outcome.status.code()), (kinds, Some(status)), "{outcome}");
    }
}

#[test]
fn the_options_of_a_production_log_do_not_hide_faults() {
    let run = check().options("log_format=json,redact=on,log=/dev/null").args([compile("shop.c", &["-O0"])]);
    let outcome = run.arg(3).run();
    let line = marked_line("shop.c", "double free: noticed").unwrap();
    assert!(
        outcome.stderr.contains("2 distinct faults, 4 in all") && outcome.stderr.contains(&format!("shop.c:{line}\n")),
        "{outcome}"
    );
}

#[test]
fn a_suppressed_leak_covers_the_blocks_that_only_it_points_to() {
    let (outcome, document) = suppressing(&[b"leak:vendor"], &["--leaks"], &trust::program(), &["owned"]);
    assert!(outcome.status.success() && document["suppressed"] == 2, "{outcome}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_block_of_valgrinds_must_name_the_function_that_allocated() {
    for (function, status) in [("calloc", 0), ("malloc", FAULTS_FOUND)] {
        let block = format!("{{\r\n table\r\n Memcheck:Leak\r\n fun:{function}\r\n fun:vendor_*\r\n}}\r\n");
        let (outcome, _) = suppressing(&[block.as_bytes()], &["--leaks"], &trust::program(), &["owned"]);
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    }
}

#[test]
#[ignore = "needs valgrind"]
fn valgrinds_own_files_are_read() {
    let files =
        ["/usr/libexec/valgrind/default.supp", "/usr/lib/valgrind/python3.supp"].map(|path| fs::read(path).unwrap());
    let (outcome, document) = suppressing(&[&files[0], &files[1]], &[], &trust::program(), &["twice"]);
    assert!(counts(&document).len() == 1 && document["unused_suppressions"][20].is_object(), "{outcome}");
}

#[test]
fn what_is_generated_suppresses_every_fault() {
    let program = trust::program();
    let script = [
        "-c",
        r#"for case in twice overlap short_read blocked_signals owned; do "$0" $case; done"#,
        program.to_str().unwrap(),
    ];
    let flags = ["--leaks", "--only=trust*", "--gen-suppressions"];
    let (first, _) = checked_with(&flags, "sh".as_ref(), &script);
    let blocks = first
        .stderr
        .lines()
        .filter(|line| ["{", "}"].contains(line) || line.starts_with("   ") && !line.starts_with("    "));
    let file: String = blocks.flat_map(|line| [line, "\n"]).collect();
    let (outcome, document) = suppressing(&[file.as_bytes()], &flags, "sh".as_ref(), &script);
    assert!(outcome.status.success() && document["suppressed"] == 6, "{file}{outcome}");
}

#[test]
fn a_file_of_another_sort_is_refused_in_a_line() {
    let long = tempfile::NamedTempFile::new().unwrap();
    fs::write(&long, "a".repeat(1 << 20)).unwrap();
    for path in [long.path(), "/dev/zero".as_ref(), &trust::program()] {
        let outcome = check().arg("--suppressions").args([path]).arg("true").run();
        assert!(outcome.status.code() == Some(2) && outcome.stderr.len() < 300, "{outcome}");
    }
}
