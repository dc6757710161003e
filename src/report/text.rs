//! Text that is formatted without allocating.

use core::fmt;

use arrayvec::ArrayVec;

/// Up to `N` bytes of text. What does not fit is dropped.
pub struct Text<const N: usize>(ArrayVec<u8, N>);

impl<const N: usize> Text<N> {
    /// No text.
    pub const fn new() -> Self {
        Self(ArrayVec::new_const())
    }

    /// The text so far.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Erases the text.
    pub fn clear(&mut self) {
        self.0.fill(0);
        self.0.clear();
    }

    /// Adds bytes, which need not be UTF-8.
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes.iter().copied().take(self.0.remaining_capacity()));
    }

    /// Adds `ending` whole, cutting the text before it if need be.
    pub fn end_with(&mut self, ending: &[u8]) {
        self.0.truncate(N.saturating_sub(ending.len()));
        self.push(ending);
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
