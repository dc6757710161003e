//! The C header is what cbindgen makes of the library's source.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_up_to_date() {
    let ffi = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(ffi.join("cbindgen.toml")).unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(ffi.join("src/api.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);

    let header = ffi.join("include/s2alloc.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(
        fs::read(&header).unwrap() == generated,
        "s2alloc.h is stale: run `UPDATE_HEADER=1 cargo test --test header`"
    );
}
