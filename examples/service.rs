//! A service that exports its heap's metrics and profile, and learns of each fault.
//!
//! Run it with `cargo run --release --example service --features symbols`. It prints its address, on loopback.
//!
//! | Path | Answer |
//! | --- | --- |
//! | `/metrics` | The heap's figures, for Prometheus |
//! | `/profile/start`, `/profile/stop` | Switches the sampling |
//! | `/debug/pprof/heap` | The profile, for `go tool pprof` |
//! | `/trim` | Gives free memory back |
//! | `/work`, `/overflow` | A request that leaks, and one that writes past its buffer |

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::thread;

use s2alloc::{OnError, Options, Profile, Report, S2Alloc};

#[global_allocator]
static ALLOC: S2Alloc = S2Alloc::with(Options::new(Profile::Default).on_error(OnError::Log));

const WORKERS: usize = 4;

static SESSIONS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// A real service would hand these fields to `tracing` or Sentry.
fn on_report(report: &Report) {
    let line = format!("hook: {} ({:016x}), seen {} times\n", report.kind, report.signature, report.count);
    let _ = io::stdout().write_all(line.as_bytes());
}

fn metrics() -> String {
    let stats = s2alloc::stats();
    let rows = [
        ("live_bytes", "gauge", stats.live_bytes),
        ("resident_bytes", "gauge", stats.resident_bytes),
        ("faults_total", "counter", stats.faults),
    ];
    rows.map(|(name, kind, value)| format!("# TYPE s2alloc_{name} {kind}\ns2alloc_{name} {value}\n")).concat()
}

fn work() {
    let session = vec![1; 4096]; // Nothing ever takes it out again.
    SESSIONS.lock().unwrap().push(session);
}

fn overflow() {
    let mut buffer = Vec::<u8>::with_capacity(24);
    // SAFETY: none. This is the planted bug.
    unsafe { buffer.as_mut_ptr().add(24).write_volatile(0) };
    black_box(buffer);
}

fn answer(path: &str) -> Option<Vec<u8>> {
    match path {
        "/metrics" => return Some(metrics().into()),
        "/debug/pprof/heap" => return s2alloc::heap_profile(),
        "/profile/start" => s2alloc::start_heap_profile(64 << 10).then_some(())?,
        "/profile/stop" => s2alloc::stop_heap_profile(),
        "/trim" => _ = s2alloc::trim(),
        "/work" => work(),
        "/overflow" => overflow(),
        _ => return None,
    }
    Some("done\n".into())
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    let head = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let body = head.first().and_then(|line| answer(line.split([' ', '?']).nth(1)?));
    let (status, body) = body.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.into_bytes(), body].concat())
}

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    s2alloc::set_report_hook(on_report);
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| listener.incoming().flatten().for_each(|stream| _ = serve(&stream)));
        }
    });
    Ok(())
}
