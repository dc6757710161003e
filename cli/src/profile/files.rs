//! Finding the file that a running process has loaded, though it lies in a container or has since been replaced.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s2alloc_symbols::profile::Module;
use s2alloc_symbols::{Place, edition};

use crate::live::Process;

/// The start of `module`, in a file that is known to be of the same build. Failing that, it keeps the module's path, with
/// an edition that no other build has.
pub fn locate(process: &Process, module: &Module) -> Place {
    let (file, edition) = match &module.build_id {
        Some(id) => (by_build_id(process, &module.path, id), Some(id.clone())),
        None => match by_inode(process, &module.path) {
            Some(file) => (Some(file), None),
            None => (None, Some("unknown".into())),
        },
    };
    Place { module: file.unwrap_or_else(|| module.path.clone()), edition, offset: 0 }
}

fn by_build_id(process: &Process, path: &Path, id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at(2);
    let installed = inside(process, format!("/usr/lib/debug/.build-id/{first}/{rest}.debug").as_ref());
    let mapped = process.modules.iter().flat_map(|mapping| ways_to(process, &mapping.path));
    let mut files = [installed].into_iter().chain(ways_to(process, path)).chain(mapped);
    files.find(|file| edition(file).as_deref() == Some(id))
}

/// The loader's name for a module may be a link, where the kernel's is the file itself.
fn by_inode(process: &Process, path: &Path) -> Option<PathBuf> {
    let inode = |file: &Path| Some(file.metadata().ok()?.ino());
    let (linked, resolved) = (inode(&inside(process, path)), path.canonicalize().ok());
    let named = process.modules.iter().find(|mapping| mapping.path == path || Some(&mapping.path) == resolved.as_ref());
    let mapping = named.or_else(|| process.modules.iter().find(|mapping| Some(mapping.inode) == linked))?;
    ways_to(process, &mapping.path).find(|file| inode(file) == Some(mapping.inode))
}

/// Names that may lead to what the process loaded from `path`. The plain one is first, since debug files lie beside it.
fn ways_to<'a>(process: &'a Process, path: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let mappings = process.modules.iter().filter(move |mapping| mapping.path == path);
    let mapped = mappings.map(|mapping| format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end));
    let links = ["exe".into()].into_iter().chain(mapped).map(|link| process.folder.join(link));
    [path.into(), inside(process, path)].into_iter().chain(links)
}

/// `path` under the process's own root.
fn inside(process: &Process, path: &Path) -> PathBuf {
    process.folder.join("root").join(path.strip_prefix("/").unwrap_or(path))
}
