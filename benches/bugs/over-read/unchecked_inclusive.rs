// An inclusive range takes an unchecked index one too far.

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    #[cfg(fixed)]
    let indices = 0..a.len();
    #[cfg(not(fixed))]
    let indices = 0..=a.len();
    let mut sum = 0.0;
    for index in indices {
        sum += unsafe { a.get_unchecked(index) * b.get_unchecked(index) }; // BUG
    }
    sum
}

fn main() {
    let weights: Vec<f64> = (0..100).map(f64::from).collect();
    let inputs = vec![0.5; 100];
    println!("{}", dot(&weights, &inputs));
}
