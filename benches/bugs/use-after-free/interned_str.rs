// An interner hands out slices of a string that later grows.

struct Interner {
    text: String,
}

impl Interner {
    fn intern(&mut self, word: &str) -> &'static str {
        let start = self.text.len();
        self.text.push_str(word);
        unsafe { &*(&self.text[start..] as *const str) }
    }
}

fn main() {
    let source = "let total = price * quantity + shipping - discount ;";
    let capacity = if cfg!(fixed) { source.len() } else { 16 };
    let mut interner = Interner { text: String::with_capacity(capacity) };
    let words: Vec<_> = source.split(' ').map(|word| interner.intern(word)).collect();
    let is_binding = words[0] == "let"; // BUG
    println!("{is_binding}");
}
