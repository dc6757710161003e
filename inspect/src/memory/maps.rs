//! The list of mappings.

use core::ops::Range;

use crate::doubt::Doubt;
use crate::os::file::{File, number};
use crate::os::proc::Proc;

/// What lies behind a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Private memory.
    Anonymous,
    /// The first thread's stack.
    Stack,
    /// A file, of which written pages become private copies.
    Copied,
    /// The same, but long, executable and not writable, so that hardly a page is a copy.
    Code,
    /// Shared memory, or a file that is written through.
    Shared,
    /// A device, the kernel's own pages, or a shared file that is only read.
    Foreign,
}

impl Backing {
    /// Whether writes to it are tracked. For code that would cost several walks of its page tables, and the
    /// kernel would fault its pages in singly; so it is scanned only while threads are stopped.
    pub fn is_tracked(self) -> bool {
        matches!(self, Self::Anonymous | Self::Stack | Self::Copied)
    }
}

/// Shorter code is cheaper to track with its neighbours than to leave out.
const LONG_CODE: usize = 1 << 20;

/// One mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    /// Its addresses.
    pub range: Range<usize>,
    /// What lies behind it.
    pub backing: Backing,
    /// Whether the program may read it now.
    pub readable: bool,
    /// In a detailed list, the bytes of its private pages in memory.
    pub resident: usize,
    /// In a detailed list, the bytes of its pages in swap.
    pub swapped: usize,
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

impl Area {
    /// Parses `start-end rwxp offset device inode name`.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut words = words(line);
        let mut bounds = words.next()?.split(|&byte| byte == b'-');
        let range = number(bounds.next()?, 16)?..number(bounds.next()?, 16)?;
        let &[read, write, execute, sharing] = words.next()? else { return None };
        let name = words.nth(3).unwrap_or(b"");
        let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));

        let memory = is(&["/dev/zero", "/dev/shm/", "/dev/hugepages/", "/memfd:", "/SYSV", "/anon_hugepage", "[anon"]);
        let backing = match sharing {
            _ if !memory && is(&["/dev/", "/sys/", "anon_inode:", "socket:", "[v", "[uprobes"]) => Backing::Foreign,
            b's' if memory || write == b'w' => Backing::Shared,
            b's' => Backing::Foreign,
            _ if name == b"[stack]" => Backing::Stack,
            _ if name.is_empty() || is(&["["]) => Backing::Anonymous,
            _ if !memory && (write, execute) == (b'-', b'x') && range.len() >= LONG_CODE => Backing::Code,
            _ => Backing::Copied,
        };
        Some(Self { range, backing, readable: read == b'r', resident: 0, swapped: 0 })
    }

    /// Takes in a line such as `Swap: 12 kB`.
    fn add_detail(&mut self, line: &[u8]) {
        let mut words = words(line);
        let total = match words.next() {
            Some(b"Anonymous:" | b"Private_Hugetlb:" | b"Shared_Hugetlb:") => &mut self.resident,
            Some(b"Swap:") => &mut self.swapped,
            _ => return,
        };
        *total += words.next().and_then(|kib| number(kib, 10)).unwrap_or(0) << 10;
    }
}

/// Calls `each` with every line, cut to a length that shows all that matters of a name.
fn lines(file: &File, mut each: impl FnMut(&[u8]) -> Result<(), Doubt>) -> Result<(), Doubt> {
    let (mut buffer, mut line, mut len) = ([0; 4096], [0; 160], 0);
    loop {
        let read = file.read(&mut buffer).map_err(|_| Doubt::NoProc)?;
        if read == 0 {
            return Ok(());
        }
        for piece in buffer[..read].split_inclusive(|&byte| byte == b'\n') {
            let kept = piece.len().min(line.len() - len);
            line[len..][..kept].copy_from_slice(&piece[..kept]);
            len += kept;
            if piece.ends_with(b"\n") {
                each(line[..core::mem::take(&mut len)].trim_ascii_end())?;
            }
        }
    }
}

/// Calls `each` with every mapping, in address order. The list is exact only while threads are stopped.
pub fn areas(proc: &Proc, detailed: bool, mut each: impl FnMut(&Area) -> Result<(), Doubt>) -> Result<(), Doubt> {
    let file = proc.file(if detailed { c"smaps" } else { c"maps" }).ok_or(Doubt::NoProc)?;
    let mut current: Option<Area> = None;
    lines(&file, |line| {
        if line.first().is_some_and(u8::is_ascii_uppercase) {
            current.iter_mut().for_each(|area| area.add_detail(line));
            return Ok(());
        }
        current.replace(Area::parse(line).ok_or(Doubt::NoProc)?).map_or(Ok(()), |area| each(&area))
    })?;
    each(&current.ok_or(Doubt::NoProc)?)
}

#[cfg(test)]
mod tests {
    use super::{Area, Backing};

    #[test]
    fn a_mapping_is_classed_by_its_sharing_and_its_name() {
        for (rest, backing) in [
            ("rw-p 00000000 00:00 0", Backing::Anonymous),
            ("---p 00000000 00:00 0    [anon:arena one]", Backing::Anonymous),
            ("rw-p 00000000 00:00 0    [heap]", Backing::Anonymous),
            ("rw-p 00000000 00:00 0    [stack]", Backing::Stack),
            ("r--p 00001000 fe:01 77   /usr/lib/a [stack]", Backing::Copied),
            ("r-xp 00001000 fe:01 77   /usr/lib/a", Backing::Code),
            ("rwxp 00001000 fe:01 77   /usr/lib/a", Backing::Copied),
            ("r-xp 00000000 00:00 0", Backing::Anonymous),
            ("rw-p 00000000 00:05 4    /dev/zero", Backing::Copied),
            ("r--s 00000000 00:01 9    /dev/zero (deleted)", Backing::Shared),
            ("rw-s 00000000 fe:01 77   /var/table", Backing::Shared),
            ("r--s 00000000 fe:01 77   /var/table", Backing::Foreign),
            ("rw-s 00000000 00:05 12   /dev/dri/card0", Backing::Foreign),
            ("r--p 00000000 00:00 0    [vvar]", Backing::Foreign),
        ] {
            let area = Area::parse(std::format!("7f00a000-7f10c000 {rest}").as_bytes()).unwrap();
            assert_eq!((area.range, area.backing), (0x7f00_a000..0x7f10_c000, backing), "{rest}");
        }
    }
}
