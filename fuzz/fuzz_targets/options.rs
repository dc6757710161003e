//! Any bytes parse, each complaint is one line, and the options that result parse back.
#![no_main]

use s2alloc::Options;
use s2alloc::internal::{KEYS, apply, value_of};

libfuzzer_sys::fuzz_target!(|list: &[u8]| {
    let mut options = Options::default();
    apply(&mut options, list, |mistake| {
        let line = mistake.to_string();
        assert!(!line.is_empty() && !line.contains(['\n', '\r', '\0', '\x1b']), "{line:?}");
    });

    let mut twice = options;
    apply(&mut twice, list, |_| {});
    assert_eq!(twice, options);

    // A path is shown with its unprintable bytes replaced, so it need not come back the same.
    for about in KEYS.iter().filter(|about| about.name != "log") {
        let (shown, mut again) = (value_of(about, &options).to_string(), Options::default());
        apply(&mut again, format!("{}={shown}", about.name).as_bytes(), |mistake| panic!("{mistake}"));
        assert_eq!(value_of(about, &again).to_string(), shown);
    }
});
