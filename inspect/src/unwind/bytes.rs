//! Reads the numbers and pointers that unwind tables are made of.

/// The rest of a table, and the address at which that rest lies.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub rest: &'a [u8],
    pub address: usize,
}

impl<'a> Bytes<'a> {
    /// Splits off the next `len` bytes.
    pub fn take(&mut self, len: usize) -> Option<Self> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        let taken = Self { rest: taken, address: self.address };
        *self = Self { rest, address: self.address.wrapping_add(len) };
        Some(taken)
    }

    /// Splits off bytes that follow their own count.
    pub fn block(&mut self) -> Option<Self> {
        let len = self.unsigned()?;
        self.take(len)
    }

    /// Splits off a string and drops its NUL.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.rest.iter().position(|&byte| byte == 0)?;
        self.take(len + 1)?.rest.get(..len)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.take(1)?.rest.first().copied()
    }

    /// A little-endian number of `len` bytes.
    pub fn fixed(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.rest.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// An LEB128 number, and how many bits it was given.
    fn variable(&mut self) -> Option<(usize, u32)> {
        let mut value = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    pub fn unsigned(&mut self) -> Option<usize> {
        Some(self.variable()?.0)
    }

    pub fn signed(&mut self) -> Option<isize> {
        let (value, bits) = self.variable()?;
        let spare = usize::BITS.saturating_sub(bits);
        Some((value << spare) as isize >> spare)
    }

    /// A number in the format that the low half of a `DW_EH_PE` encoding names.
    pub fn number(&mut self, encoding: u8) -> Option<usize> {
        Some(match encoding & 0x0f {
            0x0 | 0x4 | 0xc => self.fixed(8)?,
            0x1 => self.unsigned()?,
            0x2 => self.fixed(2)?,
            0x3 => self.fixed(4)?,
            0x9 => self.signed()? as usize,
            0xa => self.fixed(2)? as i16 as usize,
            0xb => self.fixed(4)? as i32 as usize,
            _ => return None,
        })
    }

    /// A pointer that is absolute, or relative to where it lies.
    pub fn pointer(&mut self, encoding: u8) -> Option<usize> {
        let base = match encoding & 0xf0 {
            0x00 => 0,
            0x10 => self.address,
            _ => return None,
        };
        Some(base.wrapping_add(self.number(encoding)?))
    }
}
