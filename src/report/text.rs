//! Text that is formatted without allocating.

use core::fmt;

/// Up to `N` bytes of text. What does not fit is dropped.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Text<N> {
    /// No text.
    pub const fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    /// The text so far.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Erases the text.
    pub fn clear(&mut self) {
        self.bytes[..self.len].fill(0);
        self.len = 0;
    }

    /// Adds bytes, which need not be UTF-8.
    pub fn push(&mut self, bytes: &[u8]) {
        let count = bytes.len().min(N - self.len);
        self.bytes[self.len..][..count].copy_from_slice(&bytes[..count]);
        self.len += count;
    }

    /// Adds `ending` whole, cutting the text before it if need be.
    pub fn end_with(&mut self, ending: &[u8]) {
        self.len = self.len.min(N.saturating_sub(ending.len()));
        self.push(ending);
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
