//! CMAC-AES-128 of one block: inline on the CPU's AES instructions, else through the `cmac` crate.
//!
//! The CMAC of one full block is `AES(message ^ K1)`. K1 is folded into the first round key, so a
//! MAC is a single encryption.

use aes::Aes128Enc;
use cmac::{Cmac, KeyInit, Mac};

use crate::sys::{Isa, cpu, meta, process};

const ROUNDS: usize = 10;

/// A secret key.
pub struct Key {
    rounds: [u128; ROUNDS + 1],
    /// Present exactly when the CPU lacks AES instructions.
    software: Option<&'static Cmac<Aes128Enc>>,
}

impl Key {
    /// Expands a key. Fails if the software cipher is needed and there is no memory for it.
    pub fn new(secret: [u8; 16]) -> Option<Self> {
        process::facts();
        if !cpu::has_aes() {
            return Self::in_software(secret);
        }
        // SAFETY: the CPU has AES instructions.
        let mut rounds = unsafe { expand(secret) };
        // SAFETY: likewise.
        let zero = unsafe { hardware::encrypt_outlined(&rounds, 0) }.swap_bytes();
        let k1 = (zero << 1) ^ ((zero >> 127) * 0x87);
        rounds[0] ^= k1.swap_bytes();
        Some(Self { rounds, software: None })
    }

    fn in_software(secret: [u8; 16]) -> Option<Self> {
        Some(Self { rounds: [0; ROUNDS + 1], software: Some(meta::place(Cmac::new(&secret.into()))?) })
    }

    /// The MAC of two little-endian words, as two little-endian words.
    #[inline(always)]
    pub fn mac<I: Isa>(&self, _: I, first: u64, second: u64) -> [u64; 2] {
        let message = u128::from(first) | u128::from(second) << 64;
        let mac = match self.software {
            // SAFETY: the `Isa` vouches for the CPU.
            _ if I::HAS_AES => unsafe { hardware::encrypt(&self.rounds, message) },
            // SAFETY: there is no software cipher, so the CPU has the instructions.
            None => unsafe { hardware::encrypt_outlined(&self.rounds, message) },
            Some(cipher) => software_mac(cipher, message),
        };
        [mac as u64, (mac >> 64) as u64]
    }
}

#[cold]
fn software_mac(cipher: &Cmac<Aes128Enc>, message: u128) -> u128 {
    u128::from_le_bytes(cipher.clone().chain_update(message.to_le_bytes()).finalize().into_bytes().into())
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

    #[inline(always)]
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
    use proptest::prelude::*;

    use super::*;
    use crate::sys::{Baseline, Tuned};

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn every_cipher_equals_the_cmac_crate(secret: [u8; 16], first: u64, second: u64) {
            let mut cmac = Cmac::<aes::Aes128>::new(&secret.into());
            cmac.update(&first.to_le_bytes());
            cmac.update(&second.to_le_bytes());
            let expected = u128::from_le_bytes(cmac.finalize().into_bytes().into());
            let expected = [expected as u64, (expected >> 64) as u64];

            let key = Key::new(secret).unwrap();
            prop_assert_eq!(key.mac(Baseline, first, second), expected);
            prop_assert_eq!(Key::in_software(secret).unwrap().mac(Baseline, first, second), expected);
            if let Some(tuned) = Tuned::get() {
                prop_assert_eq!(key.mac(tuned, first, second), expected);
            }
        }
    }
}
