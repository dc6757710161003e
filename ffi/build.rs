//! Linker flags for the shared library.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libs2alloc.so.0");
    // Fork handlers that are registered first take their locks last, after those of any library
    // whose threads may allocate while they hold its own.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    // Blocks outlive any `dlclose`, so the code that frees them must too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
