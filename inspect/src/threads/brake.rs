//! What the ways of stopping a thread have in common.
#![allow(unsafe_code)]

use super::position::ThreadPosition;
use crate::os::workspace::ValidAsZero;

/// The most threads that can be stopped.
pub const MOST_THREADS: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum StopState {
    /// It has ended, or never runs the program's code.
    Absent = 0,
    /// It has been asked to stop.
    Asked,
    /// A brake holds it.
    Stopped,
    /// It waits of its own accord.
    Seated,
}

/// One thread in a stop.
#[derive(Clone, Copy)]
pub struct ThreadEntry {
    pub id: usize,
    pub position: ThreadPosition,
    pub state: StopState,
    /// The signal that it was about to take when `ptrace` stopped it.
    pub signal: u8,
}

// SAFETY: numbers, and an enum with a variant of zero.
unsafe impl ValidAsZero for ThreadEntry {}

/// A way to stop threads. `index` is a thread's position in the roll.
pub trait Brake {
    /// Asks a thread to stop, and tells whether that was allowed.
    fn ask(&mut self, index: usize, id: usize) -> bool;
    /// Updates a thread that has been asked.
    fn check(&mut self, index: usize, thread: &mut ThreadEntry);
    /// Whether a thread has stopped whose registers could not be read.
    fn has_missed_registers(&self) -> bool {
        false
    }
}
