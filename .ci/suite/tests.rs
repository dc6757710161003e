#[test]
fn writes_past_the_end() {
    let mut bytes = Vec::<u8>::with_capacity(24);
    unsafe { bytes.as_mut_ptr().add(24).write_volatile(1) };
}
