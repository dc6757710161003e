// A callback's context is a pointer into a box that has been dropped.
use std::ffi::c_void;

#[derive(Default)]
struct Totals {
    events: u64,
    bytes: u64,
}

extern "C" fn on_data(context: *mut c_void, bytes: u64) {
    let totals = unsafe { &mut *context.cast::<Totals>() };
    totals.events += 1; // BUG
    totals.bytes += bytes; // BUG
    println!("{} bytes in {} events", totals.bytes, totals.events);
}

fn new_context() -> *mut c_void {
    #[cfg(fixed)]
    let totals = Box::leak(Box::<Totals>::default());
    #[cfg(not(fixed))]
    let mut totals = Box::<Totals>::default();
    (&raw mut *totals).cast()
}

fn main() {
    let context = new_context();
    on_data(context, 512);
    #[cfg(fixed)]
    drop(unsafe { Box::from_raw(context.cast::<Totals>()) });
}
