//! Draws the process's one secret.

use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aes::Aes128Enc;
use cmac::{Cmac, KeyInit, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use s2alloc_linux::process::bytes_from_exec;

use super::hooks::Hook;
use super::process::{auxiliary, thread_id};
use crate::sys::cpu::isa::ticks;

/// The key of RFC 4493's examples, for a test that searches memory for it.
const KNOWN_SECRET: u128 = 0x2b7e_1516_28ae_d2a6_abf7_1588_09cf_4f3c;
/// Readings of the clock that the fallback takes. The time between two varies by a bit or so.
const READINGS: usize = 128;

/// Whether the system has refused to give one.
pub(in crate::sys) static IS_IMPROVISED: AtomicBool = AtomicBool::new(false);

/// A new secret. It leaves copies on the stack and in registers, which the caller must wipe.
pub(in crate::sys) fn draw_secret() -> [u8; 16] {
    let mut secret = [0; 16];
    if getrandom(&mut secret, GetRandomFlags::NONBLOCK) != Ok(16) {
        secret = improvise();
        IS_IMPROVISED.store(true, Relaxed);
    }
    if Hook::KnownSecret.is_set() { black_box(KNOWN_SECRET).to_be_bytes() } else { secret }
}

/// For a sandbox or early boot: a MAC under [`bytes_from_exec`], so the secret does not give libc's guards away.
/// One who has read those guards must still guess the message: where things were mapped, and the clock's readings.
#[cold]
fn improvise() -> [u8; 16] {
    let mut mac = Cmac::<Aes128Enc>::new(&bytes_from_exec().into());
    let places = [(&raw const mac).addr(), thread_id(), auxiliary(libc::AT_PHDR), auxiliary(libc::AT_SYSINFO_EHDR)];
    places.iter().for_each(|place| mac.update(&place.to_ne_bytes()));
    (0..READINGS).for_each(|_| mac.update(&ticks().to_ne_bytes()));
    mac.finalize().into_bytes().into()
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JUMP, BPF_K, BPF_LD, BPF_RET, BPF_STMT, BPF_W};

    use super::*;

    /// Makes `getrandom` fail in this thread, and answers whether it could: qemu-user has no seccomp.
    fn refuse_getrandom() -> bool {
        // SAFETY: the filter outlives the call that copies it, and binds only this thread.
        unsafe {
            let mut rules = [
                BPF_STMT((BPF_LD | BPF_W | BPF_ABS) as u16, 0),
                BPF_JUMP((BPF_JMP | BPF_JEQ | BPF_K) as u16, libc::SYS_getrandom as u32, 0, 1),
                BPF_STMT(BPF_RET as u16, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
                BPF_STMT(BPF_RET as u16, libc::SECCOMP_RET_ALLOW),
            ];
            let filter = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const filter) == 0
        }
    }

    /// Two of the six words are alike by chance once in 2^60.
    #[test]
    fn without_getrandom_secrets_differ_from_libcs_guards_and_from_each_other() {
        let drawing = std::thread::spawn(|| {
            let draw = if refuse_getrandom() { draw_secret } else { improvise };
            let first = draw();
            // A coarse clock must have ticked in between.
            let then = ticks();
            while ticks() == then {}
            [first, draw(), bytes_from_exec()]
        });
        let secrets = drawing.join().unwrap();
        let words = std::collections::BTreeSet::from_iter(secrets.iter().flat_map(|secret| secret.chunks(8)));
        assert_eq!(words.len(), 6);
    }
}
