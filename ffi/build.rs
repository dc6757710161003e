//! Linker flags for the shared library.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libs2alloc.so.0");
    // Fork handlers that are registered first take their locks last, after those of any library
    // whose threads may allocate while they hold its own.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    // Blocks outlive any `dlclose`, so the code that frees them must too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // rustc refers to each export from an object of its own, as plain data, which GNU ld refuses for a thread-local one.
    // That reference, which nothing uses, is sent elsewhere.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__s2alloc_path_v1,--defsym=__wrap___s2alloc_path_v1=0");
}
