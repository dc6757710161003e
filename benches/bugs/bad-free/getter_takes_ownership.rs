// A getter for C rebuilds the box of its handle, and so frees it.

struct Parser {
    line: u32,
}

extern "C" fn parser_line(parser: *mut Parser) -> u32 {
    #[cfg(fixed)]
    let parser = unsafe { &*parser };
    #[cfg(not(fixed))]
    let parser = unsafe { Box::from_raw(parser) };
    parser.line
}

extern "C" fn parser_free(parser: *mut Parser) {
    drop(unsafe { Box::from_raw(parser) }); // BUG
}

fn main() {
    let parser = Box::into_raw(Box::new(Parser { line: 1 }));
    println!("line {}", parser_line(parser));
    parser_free(parser);
}
