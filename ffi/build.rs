//! Linker flags for the shared library.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libs2alloc.so.0");
    // libc's functions are detoured before any other library can have started a thread.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    // Blocks outlive any `dlclose`, so the code that frees them must too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // One unmarked file turns shadow stacks off for the process, and Rust's own objects are unmarked. They suit all the same:
    // every call here, those in assembly too, returns to where it came from, and a borrowed stack changes only the data stack.
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,shstk");
    }
    // rustc refers to each export from an object of its own, as plain data, which GNU ld refuses for a thread-local one.
    // That reference, which nothing uses, is sent elsewhere.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__s2alloc_path_v1,--defsym=__wrap___s2alloc_path_v1=0");
}
