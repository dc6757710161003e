// `ptr::read` copies a string out of a vector that still owns it.

fn take_last(names: &mut Vec<String>) -> String {
    let last = names.len() - 1;
    #[cfg(fixed)]
    unsafe {
        names.set_len(last);
    }
    unsafe { names.as_ptr().add(last).read() }
}

fn main() {
    let mut names = vec!["Ada Lovelace".to_owned(), "Grace Hopper".to_owned()];
    println!("{}", take_last(&mut names));
    drop(names); // BUG
}
