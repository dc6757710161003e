//! CMAC-AES-128 of one block: inline on the CPU's AES instructions, else through the `aes` crate.
//!
//! The CMAC of one full block is `AES(message ^ K1)`. K1 is folded into the first round key, so a
//! MAC is a single encryption.
#![allow(unsafe_code)]

use aes::Aes128Enc;
use aes::cipher::{BlockCipherEncrypt, KeyInit};

use super::wipe::without_traces;
use crate::sys::os::entropy::{IS_IMPROVISED, draw_secret};
use crate::sys::{Baseline, Isa, Lock, cpu, meta, process};

const ROUNDS: usize = 10;

/// A secret key. It exists only in metadata, between guard pages, and cannot be moved or copied from there.
pub struct MacKey {
    /// With the software cipher, only the first is used, and it is K1.
    rounds: [u128; ROUNDS + 1],
    /// Present exactly when the CPU lacks AES instructions.
    software: Option<&'static Aes128Enc>,
}

impl MacKey {
    /// The process's key, drawn at the first call that finds memory for it. Drawing needs `getrandom`,
    /// so call this before the program can enter a sandbox.
    pub fn of_process() -> Option<&'static Self> {
        static KEY: Lock<Option<&MacKey>> = Lock::new(None);
        process::facts();
        let mut key = KEY.lock();
        *key = key.or_else(|| without_traces(|| Self::place(draw_secret(), true)));
        *key
    }

    /// Whether that key had to be made without `getrandom`.
    pub fn is_improvised() -> bool {
        IS_IMPROVISED.load(core::sync::atomic::Ordering::Relaxed)
    }

    /// A key for a test's private heap.
    #[cfg(any(test, feature = "shadow"))]
    pub fn from_secret(secret: [u8; 16]) -> Option<&'static Self> {
        process::facts();
        Self::place(secret, true)
    }

    /// Expands a secret into metadata.
    fn place(secret: [u8; 16], prefer_hardware: bool) -> Option<&'static Self> {
        let key = meta::place(Self { rounds: [0; ROUNDS + 1], software: None })?;
        if prefer_hardware && cpu::has_aes() {
            // SAFETY: the CPU has AES instructions.
            key.rounds = unsafe { expand(secret) };
        } else {
            key.software = Some(meta::place(Aes128Enc::new(&secret.into()))?);
        }
        // Until K1 is folded in, the MAC is the plain cipher.
        let [low, high] = key.mac(Baseline, 0, 0);
        let zero = (u128::from(low) | u128::from(high) << 64).swap_bytes();
        let k1 = (zero << 1) ^ ((zero >> 127) * 0x87);
        key.rounds[0] ^= k1.swap_bytes();
        Some(key)
    }

    /// The MAC of two little-endian words, as two little-endian words.
    #[inline(always)]
    pub fn mac<I: Isa>(&self, _: I, first: u64, second: u64) -> [u64; 2] {
        let message = u128::from(first) | u128::from(second) << 64;
        let mac = match self.software {
            // SAFETY: the `Isa` vouches for the CPU.
            _ if I::HAS_AES => unsafe { hardware::encrypt(&self.rounds, hardware::join(first, second)) },
            // SAFETY: there is no software cipher, so the CPU has the instructions.
            None => unsafe { hardware::encrypt_outlined(&self.rounds, message) },
            Some(cipher) => encrypt_in_software(cipher, message ^ self.rounds[0]),
        };
        [mac as u64, (mac >> 64) as u64]
    }
}

#[cold]
fn encrypt_in_software(cipher: &Aes128Enc, message: u128) -> u128 {
    let mut block = message.to_le_bytes().into();
    cipher.encrypt_block(&mut block);
    u128::from_le_bytes(block.into())
}

/// The AES-128 key schedule.
///
/// # Safety
/// The CPU has AES instructions.
unsafe fn expand(secret: [u8; 16]) -> [u128; ROUNDS + 1] {
    const CONSTANTS: [u32; ROUNDS] = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36];
    const EVERY_WORD: u128 = 1 | 1 << 32 | 1 << 64 | 1 << 96;
    let mut rounds = [u128::from_le_bytes(secret); ROUNDS + 1];
    for (round, constant) in CONSTANTS.into_iter().enumerate() {
        let key = rounds[round];
        // With four equal columns ShiftRows does nothing, which leaves the S-box.
        // SAFETY: the caller vouches for the CPU.
        let substituted = unsafe { hardware::substitute((key >> 96) * EVERY_WORD) } as u32;
        let mixed = u128::from(substituted.rotate_right(8) ^ constant) * EVERY_WORD;
        rounds[round + 1] = key ^ key << 32 ^ key << 64 ^ key << 96 ^ mixed;
    }
    rounds
}

/// Each function here needs a CPU with AES instructions.
mod hardware {
    #[cfg(target_arch = "x86_64")]
    use core::arch::x86_64::{__m128i as Block, _mm_aesenc_si128, _mm_aesenclast_si128, _mm_xor_si128};
    #[cfg(target_arch = "aarch64")]
    use core::arch::{
        aarch64::{uint8x16_t as Block, vaeseq_u8, veorq_u8},
        asm,
    };
    use core::mem::transmute;

    use super::ROUNDS;

    #[inline(always)]
    fn block(bits: u128) -> Block {
        // SAFETY: both are 16 plain bytes.
        unsafe { transmute::<u128, Block>(bits) }
    }

    /// Two words as a block, low one first. On x86-64 it needs AVX too, and takes one instruction less than the compiler's way.
    #[inline(always)]
    pub unsafe fn join(low: u64, high: u64) -> u128 {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the caller vouches for the CPU, and a block is 16 plain bytes.
        unsafe {
            let joined: Block;
            core::arch::asm!("vmovq {0}, {1}", "vpinsrq {0}, {0}, {2}, 1", out(xmm_reg) joined, in(reg) low, in(reg) high, options(pure, nomem, nostack, preserves_flags));
            transmute::<Block, u128>(joined)
        }
        #[cfg(target_arch = "aarch64")]
        {
            u128::from(low) | u128::from(high) << 64
        }
    }

    // Unoptimised, each copy would add to its caller's stack.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn encrypt(keys: &[u128; ROUNDS + 1], message: u128) -> u128 {
        // SAFETY: the caller vouches for the CPU, and a block is 16 plain bytes.
        unsafe {
            let keys = &*keys.as_ptr().cast::<[Block; ROUNDS + 1]>();
            #[cfg(target_arch = "x86_64")]
            let result = {
                let mut state = _mm_xor_si128(block(message), keys[0]);
                for &key in &keys[1..ROUNDS] {
                    state = _mm_aesenc_si128(state, key);
                }
                _mm_aesenclast_si128(state, keys[ROUNDS])
            };
            #[cfg(target_arch = "aarch64")]
            let result = {
                let mut state = block(message);
                // The intrinsics would not be inlined through callers that are compiled without them.
                for &key in &keys[..ROUNDS - 1] {
                    asm!(".arch_extension aes", "aese {0:v}.16b, {1:v}.16b", "aesmc {0:v}.16b, {0:v}.16b", inout(vreg) state, in(vreg) key, options(pure, nomem, nostack));
                }
                asm!(".arch_extension aes", "aese {0:v}.16b, {1:v}.16b", inout(vreg) state, in(vreg) keys[ROUNDS - 1], options(pure, nomem, nostack));
                veorq_u8(state, keys[ROUNDS])
            };
            transmute::<Block, u128>(result)
        }
    }

    #[target_feature(enable = "aes")]
    pub unsafe fn encrypt_outlined(keys: &[u128; ROUNDS + 1], message: u128) -> u128 {
        // SAFETY: the caller vouches for the CPU.
        unsafe { encrypt(keys, message) }
    }

    /// SubBytes and ShiftRows.
    #[target_feature(enable = "aes")]
    pub unsafe fn substitute(state: u128) -> u128 {
        #[cfg(target_arch = "x86_64")]
        let result = _mm_aesenclast_si128(block(state), block(0));
        #[cfg(target_arch = "aarch64")]
        let result = vaeseq_u8(block(state), block(0));
        // SAFETY: both are 16 plain bytes.
        unsafe { transmute::<Block, u128>(result) }
    }
}

#[cfg(test)]
mod tests {
    use core::hint::black_box;
    use std::os::unix::fs::FileExt;

    use cmac::{Cmac, Mac};
    use proptest::prelude::*;

    use super::*;
    use crate::sys::Tuned;

    /// Runs `work` far down the stack, where the search will not overwrite what it leaves, and answers where.
    #[inline(never)]
    fn far_down(work: &dyn Fn()) -> usize {
        let padding = [0u8; 64 << 10];
        let bottom = black_box(&padding).as_ptr().addr();
        work();
        black_box(bottom)
    }

    /// In a real process later calls overwrite most of these traces by luck, so the stack is searched at once.
    #[test]
    fn making_a_key_leaves_nothing_of_it_on_the_stack() {
        static SECRET: [u8; 16] = *b"not on the stack";
        let is_left_by = |work: &dyn Fn()| {
            let mut dead = std::vec![0; 64 << 10];
            let start = far_down(work) - dead.len();
            std::fs::File::open("/proc/self/mem").unwrap().read_exact_at(&mut dead, start as u64).unwrap();
            dead.windows(8).any(|bytes| SECRET.chunks(8).any(|half| half == bytes))
        };
        process::facts();
        for prefer_hardware in [true, false] {
            let make = || assert!(MacKey::place(black_box(SECRET), prefer_hardware).is_some());
            assert!(is_left_by(&make), "the search is blind");
            assert!(!is_left_by(&|| without_traces(make)));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn every_cipher_equals_the_cmac_crate(secret: [u8; 16], first: u64, second: u64) {
            let mut cmac = Cmac::<aes::Aes128>::new(&secret.into());
            cmac.update(&first.to_le_bytes());
            cmac.update(&second.to_le_bytes());
            let expected = u128::from_le_bytes(cmac.finalize().into_bytes().into());
            let expected = [expected as u64, (expected >> 64) as u64];

            let key = MacKey::from_secret(secret).unwrap();
            prop_assert_eq!(key.mac(Baseline, first, second), expected);
            prop_assert_eq!(MacKey::place(secret, false).unwrap().mac(Baseline, first, second), expected);
            if let Some(tuned) = Tuned::get() {
                prop_assert_eq!(key.mac(tuned, first, second), expected);
            }
        }
    }
}
