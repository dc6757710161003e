//! `s2alloc symbolize` on stored logs, in each shape in which they reach a user.
//!
//! The samples are of one program, `shop`. One process overflows a block 123 times and another twice, and then each frees
//! a block twice. Stored logs must keep opening, so a new format gets a new sample, and these stay as they are.
#![cfg(target_env = "gnu")]

#[path = "../../tests/common/mod.rs"]
mod common;

use std::fs::{self, File};
use std::io::Write;

use common::{Outcome, Run};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

const PLAIN: &str = include_str!("symbolize/version-1.txt");
const JSON: &str = include_str!("symbolize/version-1.jsonl");
const RELEASED: &str = include_str!("symbolize/release-0.1.0.txt");
const COUNTS: [(&str, u64); 2] = [("overflow", 125), ("double free", 2)];

fn symbolize() -> Run {
    Run::plain(env!("CARGO_BIN_EXE_s2alloc")).arg("symbolize")
}

fn run_on(logs: &[impl AsRef<[u8]>], flags: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let paths = logs.iter().enumerate().map(|(index, log)| {
        let path = folder.path().join(format!("log.{index}"));
        fs::write(&path, log).unwrap();
        path
    });
    symbolize().args(flags).args(paths).run()
}

fn faults(logs: &[impl AsRef<[u8]>]) -> Vec<Value> {
    let outcome = run_on(logs, &["--json", "-"]);
    assert!(outcome.status.success(), "{outcome}");
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["faults"].as_array().unwrap().clone()
}

fn counts(faults: &[Value]) -> Vec<(&str, u64)> {
    faults.iter().map(|fault| (fault["kind"].as_str().unwrap(), fault["count"].as_u64().unwrap())).collect()
}

/// The greatest first. Reports of the same millisecond have no order.
fn sorted_counts(faults: &[Value]) -> Vec<(&str, u64)> {
    let mut counts = counts(faults);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts
}

/// Each report or note, with its last newline.
fn messages(log: &str) -> Vec<String> {
    let mut messages = Vec::<String>::new();
    for line in log.split_inclusive('\n') {
        match messages.last_mut() {
            Some(last) if line.starts_with(' ') => *last += line,
            _ => messages.push(line.into()),
        }
    }
    messages
}

fn each_line(log: &str, wrap: impl Fn(usize, &str) -> String) -> String {
    log.lines().enumerate().map(|(index, line)| wrap(index, line) + "\n").collect()
}

fn each_message(log: &str, wrap: impl Fn(usize, &str) -> String) -> String {
    let messages = messages(log);
    let untagged = messages.iter().map(|message| message.trim_start_matches("s2alloc: ").trim_end());
    untagged.enumerate().map(|(index, message)| wrap(index, message) + "\n").collect()
}

fn time(index: usize) -> String {
    format!("2026-12-29T12:{:02}:{:02}.{index:09}Z", index / 60, index % 60)
}

/// A line in pieces, each with whether it is the last.
fn pieces(line: &str) -> impl Iterator<Item = (&str, bool)> {
    let chunks = line.as_bytes().chunks(23).map(|chunk| str::from_utf8(chunk).unwrap());
    chunks.enumerate().map(|(index, chunk)| (chunk, (index + 1) * 23 >= line.len()))
}

fn gzip(log: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(log.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The log as each collector would keep it.
fn shapes(log: &str) -> Vec<(&'static str, Vec<u8>)> {
    let short = |index: usize| format!("Dec 29 12:{:02}:{:02} host", index / 60, index % 60);
    let cri = |index, line: &str| {
        let piece = |(piece, is_last)| format!("{} stderr {} {piece}", time(index), if is_last { "F" } else { "P" });
        pieces(line).map(piece).collect::<Vec<_>>().join(&format!("\n{} stdout F served\n", time(index)))
    };
    let docker = |index, line: &str| {
        let piece = |(piece, is_last): (&str, bool)| json!({"log": piece.to_owned() + if is_last { "\r\n" } else { "" }, "stream": "stderr", "time": time(index)});
        let other = json!({"log": "served\n", "stream": "stdout", "time": time(index)});
        pieces(line).map(|text| piece(text).to_string()).collect::<Vec<_>>().join(&format!("\n{other}\n"))
    };
    let noise =
        "GET / 200\n    #0 0x4f5 in main (/bin/other+0x12)\n{\"version\":7,\"message\":\"hello\"}\ns2alloc: a note";
    let texts = [
        ("journald", each_line(log, |index, line| format!("{} shop[12]: {line}", short(index)))),
        (
            "journald, iso",
            each_line(log, |index, line| format!("2026-12-29T12:00:{:02}+0000 host shop[12]: {line}", index % 60)),
        ),
        ("journald, monotonic", each_line(log, |index, line| format!("[{index:5}.{index:06}] host shop[12]: {line}"))),
        ("journald, json", each_line(log, |_, line| json!({"_PID": "12", "MESSAGE": line}).to_string())),
        ("journald, bytes", each_message(log, |_, text| json!({"MESSAGE": text.as_bytes()}).to_string())),
        ("syslog in journald, cat", each_message(log, |_, text| text.into())),
        (
            "syslog in journald",
            each_message(log, |index, text| {
                format!("{} s2alloc: {}", short(index), text.replace('\n', "\n          "))
            }),
        ),
        (
            "rsyslog",
            each_message(log, |index, text| format!("{} host s2alloc: {}", time(index), text.replace('\n', "#012"))),
        ),
        (
            "syslog-ng",
            each_message(log, |index, text| format!("{} s2alloc: {}", short(index), text.replace('\n', " "))),
        ),
        ("compose", each_line(log, |_, line| format!("\x1b[36mshop-1  |\x1b[0m {line}\x1b[K"))),
        ("buildkit", each_line(log, |index, line| format!("#12 {index}.125 {line}"))),
        ("kubectl", each_line(log, |index, line| format!("[pod/shop-7d9/app] {} {line}", time(index)))),
        ("CRI", each_line(log, cri)),
        ("json-file", each_line(log, docker)),
        ("Loki", each_line(log, |index, line| json!({"line": line, "timestamp": time(index)}).to_string())),
        ("json-pretty", each_line(log, |_, line| format!("{:#}", json!({"MESSAGE": line, "_PID": "12"})))),
        ("logfmt", each_line(log, |index, line| format!("time={} msg={} app=shop", time(index), json!(line)))),
        ("numbered", each_line(log, |index, line| format!("{index:6}\t{line}"))),
        ("unindented", each_line(log, |_, line| line.trim().into())),
        ("Windows", format!("\u{feff}{}", log.replace('\n', "\r\n"))),
        ("other output", each_line(log, |_, line| format!("{line}\n{noise}"))),
        ("output without a newline", messages(log).iter().map(|message| format!("working...{message}")).collect()),
    ];
    let mut shapes: Vec<_> = texts.into_iter().map(|(name, text)| (name, text.into_bytes())).collect();
    let (first, second) = log.split_at(log.len() / 2);
    let junk = messages(log).into_iter().flat_map(|message| [b"\xff\xc0 \0\0\0", message.as_bytes(), b"\0"].concat());
    shapes.extend([
        ("binary junk", junk.collect()),
        ("a very long line", [&vec![b'x'; 3 << 20], &b"\n"[..], log.as_bytes()].concat()),
        ("gzip", [gzip(first), gzip(second)].concat()),
        ("UTF-16", format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ]);
    shapes
}

#[test]
fn each_fault_is_given_once_with_its_true_count_and_its_origin() {
    for log in [PLAIN, JSON] {
        let found = faults(&[log]);
        assert_eq!(counts(&found), COUNTS);
        let outcome = run_on(&[log], &[]);
        for fault in &found {
            assert_eq!((&fault["programs"], fault["processes"].as_array().unwrap().len()), (&json!(["shop"]), 2));
            let (signature, frame) = (fault["signature"].as_str().unwrap(), &fault["noticed"][0]);
            assert!(
                log.contains(signature) && outcome.stdout.contains(&format!("  signature: {signature}\n")),
                "{outcome}"
            );
            let missing = format!("no debug file has build ID {}, of /srv/shop\n", frame["build_id"].as_str().unwrap());
            assert!(frame["module"] == "/srv/shop" && outcome.stderr.contains(&missing), "{outcome}");
        }
        let [first, second] = [0, 1].map(|index| &found[0]["processes"][index]);
        assert!(
            outcome.stdout.contains(&format!("seen 125 times, in 2 processes ({first}, {second}) of shop\n")),
            "{outcome}"
        );
        assert!(outcome.stdout.ends_with("s2alloc: 2 distinct faults, 127 in all\n"), "{outcome}");
    }
    assert_eq!(counts(&faults(&[RELEASED])), COUNTS);
}

#[test]
fn no_collector_changes_what_is_found() {
    for log in [PLAIN, JSON, RELEASED] {
        let expected = faults(&[log]);
        for (name, shape) in shapes(log) {
            assert_eq!(faults(&[shape]), expected, "{name}, for {}", log.lines().next().unwrap());
        }
    }
}

#[test]
fn the_tag_of_syslog_tells_the_process_of_a_report_that_does_not() {
    let direct = each_message(RELEASED, |_, text| format!("<10>s2alloc[77]: {text}"));
    let journal = each_message(RELEASED, |_, text| {
        json!({"SYSLOG_IDENTIFIER": "s2alloc", "SYSLOG_PID": "77", "MESSAGE": text}).to_string()
    });
    for found in [faults(&[direct]), faults(&[journal])] {
        assert_eq!((counts(&found), &found[0]["processes"]), (COUNTS.to_vec(), &json!([77])));
    }
}

#[test]
fn reports_whose_lines_alternate_keep_their_own_stacks() {
    let reports = ["overflow: ", "double free: "]
        .map(|kind| messages(PLAIN).into_iter().find(|text| text.contains(kind)).unwrap());
    for prefixes in
        [["web-1  | ", "myweb-1  | "], ["Dec 29 12:00:00 host shop[12]: ", "Dec 29 12:00:00 host shop[13]: "]]
    {
        let line = |index: usize, number| Some(format!("{}{}\n", prefixes[index], reports[index].lines().nth(number)?));
        let mixed: String = (0..100).flat_map(|number| [line(0, number), line(1, number)]).flatten().collect();
        assert_eq!(faults(&[mixed]), faults(&reports));
    }
}

#[test]
fn formats_may_be_mixed() {
    let found = faults(&[[PLAIN, JSON, RELEASED].concat()]);
    assert_eq!(counts(&found).iter().map(|(_, count)| count).sum::<u64>(), 3 * 127);
}

#[test]
fn processes_that_share_an_id_are_counted_apart() {
    for log in [PLAIN, JSON, RELEASED] {
        let restarted = [log, &log.replace("at 2026-", "at 2027-").replace(":\"2026-", ":\"2027-")].concat();
        let side_by_side: String = messages(log).iter().map(|message| message.repeat(2)).collect();
        for log in [restarted, side_by_side] {
            assert_eq!(counts(&faults(&[log])), COUNTS.map(|(kind, count)| (kind, 2 * count)));
        }
    }
}

#[test]
fn rotated_logs_may_come_in_any_order_and_overlap() {
    for log in [PLAIN, JSON] {
        let messages = messages(log);
        let (older, newer) = (messages[..6].concat(), messages[6..].concat());
        assert_eq!(sorted_counts(&faults(&[&newer, &older])), COUNTS);
        assert_eq!(counts(&faults(&[&older, log])), COUNTS);
    }
}

#[test]
fn a_log_that_has_lost_its_start_still_gives_the_total() {
    for log in [PLAIN, JSON, RELEASED] {
        let messages = messages(log);
        let total = messages.iter().position(|message| message.contains("in all, the overflow")).unwrap();
        assert_eq!(counts(&faults(&[&messages[total]])), [("overflow", 123)]);
        for lost in (1..messages[..5].concat().len()).step_by(97) {
            assert_eq!(sorted_counts(&faults(&[&log[lost..]])), COUNTS, "without {lost} bytes");
        }
    }
}

#[test]
fn a_report_that_is_cut_off_anywhere_gives_no_wrong_frame_and_no_second_fault() {
    for log in [PLAIN, JSON] {
        // Each of these hundreds of runs would otherwise read libc's debug information, where the machine has that.
        let messages = messages(&log.replace("libc.so", "libx.so").replace("f87f3a7b", "00000000"));
        let (first, next) = (&messages[0], &messages[1]);
        let whole = &faults(&[first])[0];
        for end in (first.find(" bytes").unwrap()..first.len()).step_by(7) {
            let found = faults(&[&first[..end]]);
            assert!(found.len() == 1 || log == JSON && end <= first.find("\"address\"").unwrap(), "{end}");
            for (cut, stack) in found.iter().flat_map(|cut| [(cut, "allocated"), (cut, "noticed")]) {
                assert!(whole[stack].as_array().unwrap().starts_with(cut[stack].as_array().unwrap()), "{end}: {cut}");
            }
            let found = faults(&[[&first[..end], next].concat()]);
            assert!(found.len() == 1 && found[0]["noticed"] == whole["noticed"], "{end}: {found:?}");
        }
    }
}

#[test]
fn a_lost_line_gives_no_frame_another_place_or_build_id() {
    let report = &messages(PLAIN)[0];
    let whole = &faults(&[report])[0];
    for lost in 1..report.lines().count() {
        let cut = &faults(&[each_line(report, |index, line| if index == lost { "".into() } else { line.into() })])[0];
        for stack in ["allocated", "noticed"] {
            // Where this machine's libc is the one that ran, the whole stack ends at `main`.
            for (frame, right) in cut[stack].as_array().unwrap().iter().zip(whole[stack].as_array().unwrap()) {
                let has_right_id = frame["build_id"].is_null() || frame["build_id"] == right["build_id"];
                assert!(frame["offset"] == right["offset"] && has_right_id, "without line {lost}: {cut}");
            }
        }
    }
}

#[test]
fn leaks_are_summed_and_come_last_with_the_largest_first() {
    let leak = |(kind, bytes, site, process): (&str, u32, u32, u32)| {
        format!(
            "s2alloc: {kind}: block of 8 bytes: so it is; {bytes} bytes in 2 blocks from this stack; noticed by the search for leaks; \
             in shop, process {process}, thread 1, at {}\n  signature: {site:016x}\n  allocated at:\n    #0 /srv/shop+{site:#x}\n",
            time(0)
        )
    };
    let leaks =
        [("indirect leak", 900, 1, 1), ("leak", 30, 2, 1), ("leak", 20, 3, 1), ("leak", 20, 3, 2)].map(leak).concat();
    let found = faults(&[leaks.clone() + PLAIN]);
    let amounts: Vec<_> = found.iter().map(|fault| json!([fault["kind"], fault["bytes"], fault["blocks"]])).collect();
    assert_eq!(
        amounts[1..],
        [
            json!(["double free", null, null]),
            json!(["leak", 40, 4]),
            json!(["leak", 30, 2]),
            json!(["indirect leak", 900, 2])
        ]
    );
    assert!(run_on(&[leaks], &[]).stdout.contains("s2alloc: 970 bytes in 8 blocks leaked\n"));
}

#[test]
fn nothing_in_a_log_reaches_the_terminal_as_a_control_character() {
    let plain = PLAIN.replace("shop", "sh\x1b]0;x\x07\u{9b}\u{202e}\\x1b\\x0aop").replace("by free", "by \x08free");
    let json = JSON.replace("shop", r"sh\u001b[2J\n\u009bop").replace("by free", r"by \rfree");
    for log in [plain, json] {
        let outcome = run_on(&[log], &[]);
        let text = outcome.stdout.clone() + &outcome.stderr;
        assert!(text.contains("seen 125 times") && text.contains("sh\\x1b"), "{outcome}");
        assert!(text.chars().all(|letter| letter == '\n' || matches!(letter, ' '..='~')), "{outcome}");
        assert!(!text.lines().any(|line| line.starts_with("op")), "{outcome}");
    }
}

#[test]
fn standard_input_is_read_without_a_file_or_for_a_dash() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/symbolize/version-1.txt");
    for arguments in [&[][..], &["-"]] {
        let output = symbolize().args(arguments).command().stdin(File::open(path).unwrap()).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), symbolize().arg(path).run().stdout);
    }
    assert_eq!(symbolize().run().assert_clean().stdout, "s2alloc: no report was found\n");
}

#[test]
fn what_cannot_be_read_is_named_and_costs_no_other_log() {
    let newer = JSON.replace("\"version\":1", "\"version\":2");
    let cases: [(&[u8], i32, &str); 4] = [
        (newer.as_bytes(), 125, "log.0 has reports in format version 2"),
        (b"\x28\xb5\x2f\xfd....", 125, "use `zstdcat FILE | s2alloc symbolize`"),
        (b"\x1f\x8b is no gzip at all", 125, "cannot read"),
        (&gzip("some text")[..20], 0, "log.0 is cut off"),
    ];
    for (log, status, message) in cases {
        let outcome = run_on(&[log, PLAIN.as_bytes()], &[]);
        assert!(outcome.status.code() == Some(status) && outcome.stderr.contains(message), "{outcome}");
        assert!(outcome.stdout.contains("seen 125 times"), "{outcome}");
    }
    let compressed = gzip(PLAIN);
    assert_eq!(counts(&faults(&[&compressed[..compressed.len() - 20]])), COUNTS);
    for (arguments, status) in [(&["/no/such.log"][..], 125), (&["/"], 125), (&["--debug-dir", "/no/such"], 2)] {
        let outcome = symbolize().args(arguments).run();
        assert!(
            outcome.status.code() == Some(status) && outcome.stderr.contains(arguments.last().unwrap()),
            "{outcome}"
        );
    }
}

#[test]
fn the_json_replaces_an_earlier_one_but_never_a_log() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--json", file.path().to_str().unwrap()];
    for _ in 0..2 {
        assert!(run_on(&[PLAIN], &flags).stdout.contains("seen 125 times"));
        assert_eq!(
            serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap()["faults"],
            json!(faults(&[PLAIN]))
        );
    }
    fs::write(&file, PLAIN).unwrap();
    let outcome = symbolize().args(flags).run();
    assert!(outcome.status.code() == Some(2) && outcome.stderr.contains("is a log"), "{outcome}");
    assert_eq!(fs::read_to_string(&file).unwrap(), PLAIN);
}

#[test]
fn suppressed_faults_are_only_counted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "overflow:shop\ndouble-free:other\n").unwrap();
    let outcome = run_on(&[PLAIN], &["--suppressions", file.path().to_str().unwrap()]);
    assert!(outcome.stdout.contains("s2alloc: suppressed 1 distinct fault, 125 in all\n"), "{outcome}");
    let ending = "matched nothing: double-free:other (line 2)\ns2alloc: 1 distinct fault, 2 in all\n";
    assert!(outcome.stdout.ends_with(ending) && !outcome.stdout.contains("overflow"), "{outcome}");
}

#[test]
fn first_lines_alone_are_not_counted_beside_their_total() {
    let log: String = PLAIN.split_inclusive('\n').filter(|line| line.starts_with("s2alloc")).collect();
    assert_eq!(counts(&faults(&[log])), COUNTS);
}

/// The log as each way of exporting it would change it.
fn exports(log: &str) -> Vec<(&'static str, String)> {
    let entry = |line: &str| serde_json::from_str(line).unwrap_or_else(|_| json!({"MESSAGE": line}));
    let entries: Vec<Value> = log.lines().map(entry).collect();
    let pretty = |value: &Value| serde_json::to_string_pretty(value).unwrap() + "\n";
    let quoted = |text: &str| format!("\"{}\"", text.trim_end().replace('"', "\"\""));
    vec![
        ("pretty", entries.iter().map(pretty).collect()),
        ("array", json!(entries).to_string()),
        ("pretty array", pretty(&json!(entries))),
        ("wrapped array", pretty(&json!({"events": entries, "next": null}))),
        ("strings", pretty(&json!(log.lines().collect::<Vec<_>>()))),
        ("unknown field", each_line(log, |_, line| json!({"_raw": line, "index": "main"}).to_string())),
        ("csv", each_line(log, |index, line| format!("{},{},web1", time(index), quoted(line)))),
        ("csv of messages", messages(log).iter().map(|message| format!("1;{}\r\n", quoted(message))).collect()),
        ("newest first", log.split_inclusive('\n').rev().collect()),
    ]
}

#[test]
fn an_export_gives_the_same_counts_and_stacks_as_its_log() {
    for log in [PLAIN, JSON, RELEASED] {
        let stacks = |faults: &[Value]| {
            let mut stacks: Vec<_> =
                faults.iter().map(|fault| format!("{}{}", fault["allocated"], fault["freed"])).collect();
            stacks.sort();
            stacks
        };
        for (name, export) in exports(log) {
            let found = faults(&[export]);
            assert_eq!((sorted_counts(&found), stacks(&found)), (COUNTS.into(), stacks(&faults(&[log]))), "{name}");
        }
    }
}

#[test]
fn reports_that_cannot_be_read_are_an_error_with_its_cause() {
    let cases = [
        (r#"{"SYSLOG_IDENTIFIER":"s2alloc","MESSAGE":null}"#.to_owned() + "\n", "journalctl --all"),
        ("Dec 29 12:00:00 host s2alloc[12]: [4.6K blob data]\n".into(), "journalctl --all"),
        (JSON.replace('"', "&quot;"), "a form that cannot be read"),
    ];
    for (log, cause) in cases {
        let outcome = run_on(&[log], &[]);
        assert!(outcome.status.code() == Some(125) && outcome.stderr.contains(cause), "{outcome}");
    }
}

#[test]
fn a_count_without_its_total_is_a_lower_bound() {
    let killed: String = PLAIN.split_inclusive('\n').filter(|line| !line.contains("in all")).collect();
    let (outcome, whole) = (run_on(&[killed], &[]), run_on(&[PLAIN], &[]));
    assert!(
        outcome.stdout.contains("seen at least 102 times") && outcome.stdout.ends_with("at least 104 in all\n"),
        "{outcome}"
    );
    assert!(!whole.stdout.contains("at least"), "{whole}");
}

#[test]
fn a_stack_past_the_stated_depth_is_cut() {
    let frames: String = (0..10_000).map(|depth| format!("    #{depth} /srv/shop+{depth:#x}\n")).collect();
    let [fault] = &faults(&[format!("{}\n  noticed at:\n{frames}", PLAIN.lines().next().unwrap())])[..] else {
        panic!()
    };
    assert_eq!((fault["noticed"].as_array().unwrap().len(), &fault["cut"]), (300, &json!(["noticed"])));
}

#[test]
fn memory_does_not_grow_with_the_log() {
    let log = tempfile::NamedTempFile::new().unwrap();
    // The machine may have the debug file of that libc, which takes memory of its own.
    fs::write(&log, PLAIN.replace("build ID f87f", "build ID 0000").repeat(2000)).unwrap();
    let script = r#"ulimit -d 24000; exec "$0" symbolize "$1""#;
    let outcome = Run::plain("sh").args(["-c", script, env!("CARGO_BIN_EXE_s2alloc")]).args([log.path()]).run();
    assert!(outcome.stdout.ends_with("2 distinct faults, 254000 in all\n"), "{outcome}");
}
