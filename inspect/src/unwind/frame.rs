//! The frames of the running thread.
//!
//! A [`Frame`] starts at its caller, and moves only as the unwind tables say for the very address that it is at. So it
//! reads only calls that have yet to return, whose stack cannot be unmapped nor their code unloaded, and no caller can
//! point it elsewhere. Like any unwinder it relies on the tables for that. Where one is wrong, an address that cannot be
//! read ends the walk, unless its page was readable earlier in that walk, or lay in a stack that an earlier walk checked.
#![allow(unsafe_code)]

use core::marker::PhantomData;

use super::eh_frame;
use super::rule::{self, Step};
use super::stack::{Registers, StackReader};
use crate::image::{self, Image};

const NULL_PAGE: usize = 4096;

/// Ties a value to one call of [`with_frame`], and to its thread.
type OneWalk<'walk> = PhantomData<*mut &'walk ()>;

/// A call on this thread's stack that has yet to return.
pub struct Frame<'walk> {
    registers: Registers,
    memory: StackReader,
    walk: OneWalk<'walk>,
}

/// The address at which a [`Frame`] stands. Its code stays loaded, so the value cannot outlive the walk:
///
/// ```compile_fail
/// let code = s2alloc_inspect::with_frame(|frame| frame.code());
/// ```
#[derive(Clone, Copy)]
pub struct LiveCode<'walk> {
    pc: usize,
    walk: OneWalk<'walk>,
}

/// How to leave a frame at one address. Finding it is slow, so it is worth keeping while that code stays loaded.
#[derive(Clone, Copy)]
pub struct UnwindRule {
    pc: usize,
    way_out: WayOut,
}

#[derive(Clone, Copy)]
enum WayOut {
    Caller(Step),
    /// A signal handler returns here.
    Signal,
    Unknown,
}

/// Lends `walk` the frame of the function that this is written in.
#[inline(always)]
pub fn with_frame<R>(walk: impl FnOnce(Frame) -> R) -> R {
    // SAFETY: the reader is asked only for the stack and the code of calls that outlast it, as the module explains.
    let memory = unsafe { StackReader::new() };
    let result = walk(Frame { registers: Registers::here(), memory, walk: PhantomData });
    // SAFETY: this does nothing. It keeps `walk` from becoming a tail call, which would end the first frame early.
    unsafe { core::arch::asm!("", options(nostack, preserves_flags)) };
    result
}

impl<'walk> Frame<'walk> {
    /// Where it stands.
    #[inline(always)]
    pub fn code(&self) -> LiveCode<'walk> {
        LiveCode { pc: self.registers.pc, walk: PhantomData }
    }

    /// Moves to the caller. It fails where `rule` knows of none, or is for another address.
    #[inline(always)]
    pub fn step(&mut self, rule: &UnwindRule) -> Option<()> {
        let WayOut::Caller(step) = &rule.way_out else { return None };
        if rule.pc != self.registers.pc {
            return None;
        }
        self.registers = step.apply(self.registers, &mut self.memory)?;
        Some(())
    }

    /// Moves to the frame that a signal interrupted, if this is where its handler returns. Under an emulator that
    /// lies in no image, and so has no `rule`.
    #[inline(always)]
    pub fn cross_signal(&mut self, rule: Option<&UnwindRule>) -> Option<()> {
        #[cold]
        fn interrupted(frame: Registers, is_known: bool) -> Option<Registers> {
            // SAFETY: these are the registers of a frame, whose code and stack outlast the reader.
            let mut memory = unsafe { StackReader::new() };
            (is_known || memory.is_signal_return(frame.pc.wrapping_add(1))).then_some(())?;
            let at = memory.interrupted(frame.sp)?;
            // A call through a null pointer has left nothing but its return address.
            match (at.pc < NULL_PAGE, cfg!(target_arch = "x86_64")) {
                (false, _) => Some(at),
                (true, true) => Some(Registers { pc: memory.word(at.sp)?.wrapping_sub(1), sp: at.sp + 8, ..at }),
                (true, false) => Some(Registers { pc: at.link.wrapping_sub(1), link: 0, ..at }),
            }
        }
        let is_known = rule.is_some_and(|rule| rule.pc == self.registers.pc && rule.is_signal_return());
        self.registers = interrupted(self.registers, is_known)?;
        Some(())
    }
}

impl LiveCode<'_> {
    /// An address within the instruction.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.pc
    }

    /// Lends `read` the image that holds the code, if one does.
    pub fn with_image<R>(self, read: impl FnMut(&Image) -> Option<R>) -> Option<R> {
        // SAFETY: this thread has yet to return to that code.
        unsafe { image::containing(self.pc, read) }
    }

    /// The rule here and the start of the function, by the tables of `image`. Another image's tables have neither.
    #[inline(never)]
    pub fn look_up(self, image: &Image) -> (UnwindRule, Option<usize>) {
        let pc = self.pc;
        let function =
            image.unwind_index().and_then(|index| eh_frame::find(|at| image.constant_segment(at), index, pc));
        // Reading the code takes a system call, which the middle of an ordinary function is spared.
        let next = pc.wrapping_add(1);
        let is_ordinary =
            function.as_ref().is_some_and(|it| it.entry.contains(next as u64) && !it.entry.is_signal_trampoline());
        // SAFETY: this thread has yet to return to that code.
        let way_out = if !is_ordinary && unsafe { StackReader::new() }.is_signal_return(next) {
            WayOut::Signal
        } else {
            function.as_ref().and_then(|function| rule::at(function, pc)).map_or(WayOut::Unknown, WayOut::Caller)
        };
        (UnwindRule { pc, way_out }, function.as_ref().map(|function| function.entry.initial_address() as usize))
    }
}

impl UnwindRule {
    /// One that leads nowhere, for an address that is only to be named.
    pub fn dead_end(pc: usize) -> Self {
        Self { pc, way_out: WayOut::Unknown }
    }

    /// The address that it is for.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.pc
    }

    /// Whether a signal handler returns there, so that the way on is [`Frame::cross_signal`].
    pub fn is_signal_return(&self) -> bool {
        matches!(self.way_out, WayOut::Signal)
    }
}
