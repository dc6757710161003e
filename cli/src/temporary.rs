//! A folder among the temporary files, which others cannot list.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use rustix::rand::{GetRandomFlags, getrandom};

/// It is removed when it is dropped.
pub struct Temporary(PathBuf);

/// Bits for a name that cannot be guessed.
pub fn random() -> io::Result<u128> {
    let mut bits = [0; 16];
    getrandom(&mut bits, GetRandomFlags::empty())
        .map_err(|error| io::Error::from_raw_os_error(error.raw_os_error()))?;
    Ok(u128::from_le_bytes(bits))
}

impl Temporary {
    pub fn new() -> io::Result<Self> {
        let path = path::absolute(env::temp_dir())?.join(format!("s2alloc-{:032x}", random()?));
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Lets other users reach what is in it, if they know its name.
    pub fn let_others_through(&self) -> io::Result<()> {
        fs::set_permissions(&self.0, Permissions::from_mode(0o711))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // At worst, a folder is left among the temporary files.
        let _ = fs::remove_dir_all(&self.0);
    }
}
