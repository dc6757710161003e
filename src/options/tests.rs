use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use proptest::prelude::*;

use super::*;

fn parse(list: &str) -> (Options, Vec<String>) {
    let (mut options, mut complaints) = (Options::default(), Vec::new());
    apply(&mut options, list.as_bytes(), |mistake| complaints.push(mistake.to_string()));
    (options, complaints)
}

#[test]
fn a_word_that_means_no_file_is_refused_as_a_log() {
    for word in ["off", "None", "0", "console", "-"] {
        let (options, complaints) = parse(&format!("log={word}"));
        assert!(options == Options::default() && complaints[0].ends_with(&format!("is `./{word}`")), "{complaints:?}");
    }
}

#[test]
fn every_spelling_means_the_same() {
    let strict = Options::new(Profile::Strict);
    let plain = Options::default();
    let cases: &[(Options, &[&str])] = &[
        (plain, &["", " ,;: ", "default", "strict default", "# strict", "default # was strict", "#a\r\n # strict"]),
        (
            strict.entropy(4),
            &[
                "strict,entropy=4",
                "entropy=4:strict",
                "entropy=4# was 8, fast\nstrict#fast",
                "entropy = 4;STRICT",
                " Entropy =4\tstrict\r\n",
                "profile=strict entropy= 4",
                "\"strict,entropy=4\"",
            ],
        ),
        (plain.neighbours(3), &["neighbours=3", "neighbors=3", "NEIGHBORS = 3"]),
        (plain.guard_rate(25), &["guard_rate=25", "guard-rate=25%", "Guard-Rate = 25 %"]),
        (plain.guard_method(GuardMethod::Markers), &["guard_method=markers", "Guard-Method = MARKERS"]),
        (plain.window(65536), &["window=65536", "window=64k", "window=64kb", "window=64KiB", "window=64 K"]),
        (plain.limit(3 << 30), &["limit=3g", "limit=3072M", "limit=3GiB", "limit=3Gi", "limit=3 Gi # of 4"]),
        (plain.wipe_limit(usize::MAX), &["wipe_limit=all", "wipe-limit=ALL"]),
        (plain.wipe_limit(0), &["wipe_limit=0", "wipe_limit=none"]),
        (
            plain.sized_delete(true),
            &["sized_delete", "sized-delete=1", "sized_delete=On", "sized_delete=true", "sized_delete=YES"],
        ),
        (
            strict.sized_delete(false),
            &[
                "sized_delete=0 strict",
                "strict,sized_delete=off",
                "strict sized_delete=no",
                "strict sized_delete=False",
            ],
        ),
        (plain.sample(0), &["sample=0", "sample=off"]),
        (
            plain.heap_profile(512 << 10),
            &["heap_profile", "heap_profile=on", "heap-profile=yes", "heap_profile=512 KiB"],
        ),
        (plain.heap_profile(0), &["heap_profile=off", "heap_profile=0"]),
        (plain.log_format(LogFormat::Plain), &["log_format=plain", "log-format=TEXT"]),
        (
            parse("only=a|b-*,trace").0,
            &["only=a,b-*,trace", "trace only = a, b-*", "only='a, b-*' trace", "only=a,trace,only=b-*"],
        ),
        (plain.log("logs/#1"), &["log=logs/#1", "log=logs/#1 # fast"]),
        (plain.redact(false), &["redact=off", "redact=0"]),
        (plain.on_error(OnError::Log), &["on_error=log", "ON-ERROR=Log"]),
        (plain.log("/Tmp/a b:%p").trace(true), &["log=\"/Tmp/a b:%p\",trace", "trace log = '/Tmp/a b:%p'"]),
    ];
    for (expected, spellings) in cases {
        for spelling in *spellings {
            assert_eq!(parse(spelling), (*expected, Vec::new()), "{spelling:?}");
        }
    }
}

#[test]
fn a_bad_item_is_named_with_the_nearest_good_one_and_the_rest_applies() {
    for (item, named, suggested) in [
        ("entrpy=4", "`entrpy`", "`entropy`"),
        ("strikt", "`strikt`", "`strict`"),
        ("profile=fats", "`fats`", "`fast`"),
        ("guard=5", "`guard`", "`guard_rate`"),
        ("entropy=13", "`13`", "`entropy=12`"),
        ("entropy=-1", "`-1`", "0 to 12"),
        ("entropy", "`entropy`", "0 to 12"),
        ("window=", "`window`", "64k"),
        ("window=16kk", "`16kk`", "`window=16k`"),
        ("window=99999999999999g", "`99999999999999g`", "64k"),
        ("on_error=lgo", "`lgo`", "`on_error=log`"),
        ("trace=ture", "`ture`", "`trace=true`"),
        ("quarantine=all", "`all`", "up to 64m"),
    ] {
        let (options, complaints) = parse(&format!("spare=5,{item} verify=on"));
        assert_eq!(options, Options::default().spare(5).verify(true), "{item}");
        assert!(
            matches!(&complaints[..], [line] if line.contains(named) && line.contains(suggested)),
            "{complaints:?}"
        );
    }
}

#[test]
fn the_options_in_force_parse_back() {
    for (_, profile) in PROFILES {
        let shown = format!("{:?}", Options::new(profile).log("/a b").limit(1536));
        let (again, complaints) = parse(&shown);
        assert_eq!((format!("{again:?}"), complaints), (shown, Vec::new()));
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn any_text_leaves_values_in_range_and_complaints_on_one_line(list in "(entropy|log|window|[=,:\"' \n%]|[0-9]{1,20}|k|.){0,12}") {
        let (options, complaints) = parse(&list);
        prop_assert!(KEYS.iter().all(|about| options.get(about.key) <= about.kind.most()));
        prop_assert!(complaints.iter().all(|line| !line.contains('\n')));
    }
}
