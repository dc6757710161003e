//! Another process's memory and mappings, through `/proc`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::trouble::Trouble;
use crate::text::one_line;

/// `PF_KTHREAD`, among a task's flags.
const KERNEL_THREAD: u64 = 0x20_0000;

/// A process ID on the command line.
pub fn parse_id(text: &str) -> Result<u32, &'static str> {
    let id = text.trim().parse::<i32>().ok().filter(|&id| id > 0);
    id.map(i32::cast_unsigned).ok_or("a process ID is a number from 1 up, such as `pidof NAME` prints")
}

/// A part of a file in a process's memory.
pub struct Mapping {
    pub range: Range<u64>,
    pub is_executable: bool,
    /// Whether it is writable and private, as a module's data is.
    pub is_data: bool,
    pub inode: u64,
    /// The path that the file has, or had until it was deleted.
    pub path: PathBuf,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let ((start, end), rights) = (field()?.split_once('-')?, field()?);
        let (_offset, _device, inode) = (field()?, field()?, field()?.parse().ok().filter(|&inode| inode != 0)?);
        let path = fields.next()?.trim_ascii_start();
        Some(Self {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_executable: rights.contains('x'),
            is_data: rights.contains('w') && rights.contains('p'),
            inode,
            path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
        })
    }
}

/// One run of one program. Once that is over every read fails, whatever has its ID by then.
pub struct Process {
    pub id: u32,
    /// Its name, as `ps` shows it.
    pub name: String,
    /// The folder in `/proc` of one of its threads.
    pub folder: PathBuf,
    /// The mappings that its program and libraries had when it was opened.
    pub modules: Vec<Mapping>,
    memory: File,
}

impl Process {
    pub fn open(id: u32) -> Result<Self, Trouble> {
        let group = status(&folder(id), "Tgid").ok_or_else(|| absence(id))?;
        if group != u64::from(id) {
            return Err(Trouble::Thread(group as u32));
        }
        if flags(id).is_some_and(|flags| flags & KERNEL_THREAD != 0) {
            return Err(Trouble::KernelThread);
        }
        let mut attempts = live_threads(id).map(|thread| Self::open_through(id, thread));
        attempts.find(|attempt| !matches!(attempt, Err(Trouble::Ended))).unwrap_or(Err(Trouble::Ended))
    }

    fn open_through(id: u32, thread: PathBuf) -> Result<Self, Trouble> {
        // This comes first, so that a read that succeeds shows the rest to be of the same program.
        let memory = File::open(thread.join("mem"))?;
        let maps = fs::read(thread.join("maps"))?;
        let name = fs::read(folder(id).join("comm"))?;
        // A thread that ends cuts its list short.
        status(&thread, "VmSize").ok_or(Trouble::Ended)?;

        let mut modules: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect();
        // Some programs move their code to huge pages, which have no file.
        let program = fs::read_link(thread.join("exe")).unwrap_or_default();
        let code = modules.iter().filter(|mapping| mapping.is_executable || mapping.path == program);
        let code: HashSet<_> = code.map(|mapping| (mapping.inode, mapping.path.clone())).collect();
        modules.retain(|mapping| code.contains(&(mapping.inode, mapping.path.clone())));
        Ok(Self { id, name: one_line(name.strip_suffix(b"\n").unwrap_or(&name)), folder: thread, modules, memory })
    }

    /// The number of its threads.
    pub fn threads(&self) -> u64 {
        status(&folder(self.id), "Threads").unwrap_or(0)
    }

    /// Fails if the program has ended, or given way to another.
    pub fn check_running(&self) -> Result<(), Trouble> {
        // Where nothing is mapped a read fails. Only memory that is gone has an end.
        match self.memory.read_at(&mut [0], 0) {
            Ok(0) if live_threads(self.id).next().is_some() => Err(Trouble::Replaced),
            Ok(0) => Err(Trouble::Ended),
            _ => Ok(()),
        }
    }

    /// Fills `bytes` from `address` on.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Trouble> {
        self.memory.read_exact_at(bytes, address).or_else(|_| {
            self.check_running()?;
            Err(Trouble::Damaged(format!("they lead to {address:#x}, which cannot be read")))
        })
    }

    /// `len` bytes, of which a sound process has at most `most`.
    pub fn bytes(&self, address: u64, len: u64, most: usize) -> Result<Vec<u8>, Trouble> {
        if len > most as u64 {
            return Err(Trouble::Damaged(format!("they give a length of {len}, where {most} is the most")));
        }
        let mut bytes = vec![0; len as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// `count` words, of which a sound process has at most `most`.
    pub fn words(&self, address: u64, count: u64, most: usize) -> Result<Vec<u64>, Trouble> {
        let bytes = self.bytes(address, count.saturating_mul(8), most * 8)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// `N` words, in one read.
    pub fn array<const N: usize>(&self, address: u64) -> Result<[u64; N], Trouble> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
    }

    pub fn word(&self, address: u64) -> Result<u64, Trouble> {
        self.array(address).map(|[word]| word)
    }

    /// Follows a list of at most `most` members from `first`. `visit` answers with the next address, or 0.
    pub fn walk(first: u64, most: u64, mut visit: impl FnMut(u64) -> Result<u64, Trouble>) -> Result<(), Trouble> {
        let (mut address, mut landmark) = (first, 0);
        for step in 1..=most {
            if address == 0 || address == landmark {
                break;
            }
            // Brent's way to find a circle.
            if step.is_power_of_two() {
                landmark = address;
            }
            address = visit(address)?;
        }
        if address == 0 { Ok(()) } else { Err(Trouble::Damaged("one of their lists has no end".into())) }
    }
}

fn folder(id: impl ToString) -> PathBuf {
    Path::new("/proc").join(id.to_string())
}

/// Why a process has no status to be read. `hidepid` hides those of other users.
fn absence(id: u32) -> Trouble {
    match Pid::from_raw(id.cast_signed()).map(test_kill_process) {
        Some(Err(Errno::SRCH)) | None => Trouble::Missing,
        _ if !Path::new("/proc/mounts").exists() => {
            Trouble::System(std::io::Error::new(ErrorKind::NotFound, "/proc is not mounted"))
        }
        _ => Trouble::Denied,
    }
}

/// The number that a line of a thread's status starts with.
fn status(thread: &Path, key: &str) -> Option<u64> {
    let status = fs::read(thread.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

fn flags(id: u32) -> Option<u64> {
    let stat = fs::read(folder(id).join("stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(6)?.parse().ok()
}

/// The folders of the threads that have memory. The first thread may end long before the others.
fn live_threads(id: u32) -> impl Iterator<Item = PathBuf> {
    let threads = fs::read_dir(folder(id).join("task")).into_iter().flatten().flatten();
    threads.map(|thread| folder(thread.file_name().display())).filter(|thread| status(thread, "VmSize").is_some())
}
