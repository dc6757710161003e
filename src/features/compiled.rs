//! Finding code from `s2alloc cc` at the start. Each object of its has a note for each pass that it has been through.

use s2alloc_inspect::image;

use crate::options::{Key, Options};
use crate::sys::atomic::{AtomicUsize, Relaxed};

const OWNER: &[u8] = b"s2alloc\0";
/// The types of note.
const PATHS: usize = 1;
const USES: usize = 2;

/// The start and the length of the first few files whose code keeps the path word.
static WITH_PATHS: [[AtomicUsize; 2]; 8] = [const { [const { AtomicUsize::new(0) }; 2] }; 8];

/// Turns on the options that the loaded files need, unless they have been set outright.
pub fn imply_options(options: &mut Options) {
    let mut places = WITH_PATHS.iter();
    image::each(&mut |image| {
        let has = |pass| image.notes(OWNER).any(|(kind, _)| kind == pass);
        if has(USES) {
            options.imply(Key::Uses, 1);
        }
        if has(PATHS) {
            options.imply(Key::Contexts, 1);
            if let Some([start, len]) = places.next() {
                start.store(image.extent().start, Relaxed);
                len.store(image.extent().len(), Relaxed);
            }
        }
        false
    });
}

/// Whether the code at `site` is known to keep the path word.
#[inline(always)]
pub fn keeps_path(site: usize) -> bool {
    WITH_PATHS.iter().any(|[start, len]| site.wrapping_sub(start.load(Relaxed)) < len.load(Relaxed))
}
