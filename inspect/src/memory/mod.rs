//! Listing and reading the memory of the process.
//!
//! All of it is plain system calls. Nothing here locks, allocates or uses TLS once it is set up, so
//! it can run on a thread that libc does not know, while every other thread is stopped.

mod ended;
mod gaps;
mod maps;
mod pagemap;
pub mod pass;
mod reader;
pub mod scanner;
mod tracker;
