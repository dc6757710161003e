//! One function on a stack, and what its name and file say of it.

use std::fmt::{self, Display};

use serde::Serialize;

/// The crates whose frames stand between a task and the thread that runs it.
const RUNTIMES: [&str; 9] =
    ["tokio", "futures", "async_std", "async_executor", "async_task", "async_io", "smol", "glommio", "actix_rt"];

fn is_rust_symbol(name: &str) -> bool {
    name.starts_with("_R") || name.starts_with("_ZN") && name.contains("17h")
}

/// One function on a stack. Functions that were inlined into each other share a module and an offset.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: String,
    pub offset: u64,
    pub build_id: Option<String>,
    /// The function as the symbol table and the debug information spell it.
    #[serde(skip)]
    pub symbols: Vec<String>,
}

impl Frame {
    fn is_in(&self, prefixes: &[&str]) -> bool {
        let name = self.function.as_deref().unwrap_or("").trim_start_matches('<');
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn is_in_module(&self, prefixes: &[&str]) -> bool {
        let name = self.module.rsplit('/').next().unwrap_or_default();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// A Rust program's copy of the allocator is in its own module, so only names tell its frames.
    pub fn is_allocator(&self) -> bool {
        self.is_in(&["s2alloc::", "__rustc::", "__rust_alloc", "__rust_dealloc", "__rust_realloc", "__rdl_"])
            || self.is_in_module(&["libs2alloc.so"])
    }

    pub fn is_libc(&self) -> bool {
        self.is_in_module(&["libc.so", "libc-2.", "libpthread", "ld-musl-"])
    }

    /// Whether the frame is in a shared library that comes with C or C++.
    pub fn is_system(&self) -> bool {
        self.is_libc() || self.is_in_module(&["libstdc++.so", "libc++.so", "libc++abi.so", "libgcc_s.so"])
    }

    /// Whether the frame is in Rust's or C++'s standard library.
    pub fn is_standard(&self) -> bool {
        let folders = ["/library/core/", "/library/alloc/", "/library/std/", "/rust/deps/", "/include/c++/"];
        match &self.file {
            Some(file) => folders.iter().any(|folder| file.contains(folder)),
            None => self.is_in(&["core::", "alloc::", "std::", "operator new", "operator delete"]),
        }
    }

    /// The name of Rust's standard library or of an async runtime, if the frame is in one.
    pub fn runtime(&self) -> Option<&'static str> {
        let is_of = |name: &str| match &self.file {
            // A generic function has the name of its caller's crate, but its own file.
            Some(file) => {
                file.ends_with(".rs")
                    && file.contains(&format!("/{}-", name.replace('_', "-")))
                    && file.contains("/registry/")
            }
            None => self.is_in(&[&format!("{name}::")]),
        };
        let is_rust = self
            .file
            .as_ref()
            .map_or_else(|| self.symbols.iter().any(|name| is_rust_symbol(name)), |file| file.ends_with(".rs"));
        (is_rust && self.is_standard()).then_some("std").or_else(|| RUNTIMES.into_iter().find(|name| is_of(name)))
    }

    pub fn is_below_main(&self) -> bool {
        let rust = |name: &str| name.contains("__rust_begin_short_backtrace");
        self.is_in(&["__libc_start_", "start_thread"]) || self.function.as_deref().is_some_and(rust)
    }

    /// Its function, or without one its offset, since a flame graph would otherwise merge all of a stripped module.
    pub fn name(&self) -> String {
        let by_offset = || format!("{}+{:#x}", self.module.rsplit('/').next().unwrap_or(""), self.offset);
        self.function.clone().unwrap_or_else(by_offset)
    }

    /// The same for the copies that a compiler makes of one line.
    pub fn identity(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => format!("{}+{}", self.module, self.offset),
        }
    }
}

impl Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = &self.function {
            write!(out, "{function} at ")?;
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(out, "{file}:{line}"),
            _ => write!(out, "{}+{:#x}", self.module, self.offset),
        }
    }
}
