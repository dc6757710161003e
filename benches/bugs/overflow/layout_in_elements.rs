// A layout's size is a number of elements, not of bytes.
use std::alloc::{Layout, alloc, dealloc};

fn main() {
    let count = 12;
    #[cfg(fixed)]
    let layout = Layout::array::<u16>(count).unwrap();
    #[cfg(not(fixed))]
    let layout = Layout::from_size_align(count, align_of::<u16>()).unwrap();
    unsafe {
        let samples = alloc(layout).cast::<u16>();
        for index in 0..count {
            samples.add(index).write(index as u16 * 100); // BUG
        }
        println!("{:?}", std::slice::from_raw_parts(samples, count));
        dealloc(samples.cast(), layout);
    }
}
