//! Which thread this is.

/// A non-zero number that no other live thread has, and that survives `fork`.
#[inline]
pub fn thread_id() -> usize {
    #[cfg(all(test, model))]
    if crate::shuttle::is_racing() {
        return crate::shuttle::thread_id();
    }
    s2alloc_linux::process::thread_pointer()
}
