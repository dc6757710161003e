// `reserve` is given the bytes that are missing, though it counts from the length.

fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    #[cfg(fixed)]
    buffer.reserve(bytes.len());
    #[cfg(not(fixed))]
    buffer.reserve((buffer.len() + bytes.len()).saturating_sub(buffer.capacity()));
    unsafe {
        let end = buffer.as_mut_ptr().add(buffer.len());
        end.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()); // BUG
        buffer.set_len(buffer.len() + bytes.len());
    }
}

fn main() {
    let mut request = Vec::with_capacity(32);
    append(&mut request, b"GET / HTTP/1.1\r\n");
    append(&mut request, b"Host: example.org\r\n\r\n");
    println!("{}", String::from_utf8_lossy(&request));
}
