//! Finds the file that describes a module. One from any other build would name the wrong lines, so none is taken.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::env;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{self, Path, PathBuf};

use addr2line::Loader;
use object::{Object, ReadCache};
use s2alloc_inspect::image::Edition;
use walkdir::WalkDir;

/// Where distributions install debug information.
const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The parts of `/proc/PID/root`, with the first slash.
const ROOT_DEPTH: usize = 4;

pub struct Module {
    pub loader: Loader,
    pub has_lines: bool,
}

pub struct Finder {
    folders: Vec<PathBuf>,
    /// Every ELF file under the folders, by build ID. It is made only once a file is not at a usual path.
    index: OnceCell<HashMap<String, Vec<PathBuf>>>,
}

impl Finder {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, index: OnceCell::new() }
    }

    /// Opens the module that `ran`, or the file that its debug information was moved to. Failing those, any copy of
    /// the module may still have symbols.
    pub fn open(&self, module: &Path, ran: Option<&str>) -> Option<Module> {
        let module =
            Some(module).filter(|module| module.is_file() && (ran.is_none() || edition(module).as_deref() == ran));
        let id = ran.map(String::from).or_else(|| build_id(module?));
        let copies = || module.map(PathBuf::from).into_iter().chain(id.iter().flat_map(|id| self.with_id(id)));
        let complete = copies().filter(|file| has_lines(file)).chain(module.into_iter().filter_map(linked));
        let mut complete = complete.filter_map(|file| self.load(&file, module));
        complete.next().map(|loader| Module { loader, has_lines: true }).or_else(|| {
            let file = copies().find(|file| has_symbols(file)).or_else(|| copies().next())?;
            Some(Module { loader: Loader::new(file).ok()?, has_lines: false })
        })
    }

    /// Loads a debug file. The package of split debug information may lie beside the `module` and not beside that. The loader
    /// looks for it in one place only, so both are then linked into a folder for a moment.
    fn load(&self, file: &Path, module: Option<&Path>) -> Option<Loader> {
        let package_of = |file: &Path| PathBuf::from([file.as_os_str(), ".dwp".as_ref()].join(OsStr::new("")));
        let with_package = |package: PathBuf| {
            let folder = env::temp_dir().join(format!("s2alloc-{:016x}", RandomState::new().hash_one(file)));
            DirBuilder::new().mode(0o700).create(&folder).ok()?;
            let link = |target: &Path, name| symlink(path::absolute(target)?, folder.join(name));
            let are_linked = link(file, "debug").and_then(|()| link(&package, "debug.dwp")).is_ok();
            let loader = are_linked.then(|| Loader::new_with_sup(folder.join("debug"), self.supplement(file)).ok());
            let _ = fs::remove_dir_all(folder);
            loader.flatten()
        };
        let package = module.map(package_of).filter(|package| package.is_file() && !package_of(file).is_file());
        package.and_then(with_package).or_else(|| Loader::new_with_sup(file, self.supplement(file)).ok())
    }

    /// The files with a build ID: first where distributions and debuginfod keep them, and then anywhere in the folders.
    fn with_id<'a>(&'a self, id: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
        let halves = id.split_at_checked(2).filter(|_| id.bytes().all(|digit| digit.is_ascii_hexdigit()));
        halves.into_iter().flat_map(move |(first, rest)| {
            let roots = self.folders.iter().map(PathBuf::as_path).chain([Path::new(DEBUG_ROOT)]);
            let usual = roots.flat_map(move |root| {
                [root.join(format!(".build-id/{first}/{rest}.debug")), root.join(id).join("debuginfo")]
            });
            let indexed = [id].into_iter().filter_map(|id| self.index.get_or_init(|| index(&self.folders)).get(id));
            usual.filter(move |path| build_id(path).as_deref() == Some(id)).chain(indexed.flatten().cloned())
        })
    }

    /// The file with the debug information that `file` shares with others.
    fn supplement(&self, file: &Path) -> Option<PathBuf> {
        let file = file.canonicalize().ok()?;
        with_object(&file, |object| {
            let (name, id) = object.gnu_debugaltlink().ok()??;
            let (path, id) = (file.parent()?.join(OsStr::from_bytes(name)), Edition::BuildId(id).to_string());
            if build_id(&path).as_ref() == Some(&id) { Some(path) } else { self.with_id(&id).next() }
        })
    }
}

fn index(folders: &[PathBuf]) -> HashMap<String, Vec<PathBuf>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    let entries = folders.iter().flat_map(|folder| WalkDir::new(folder).follow_links(true).sort_by_file_name());
    for path in entries.flatten().map(walkdir::DirEntry::into_path) {
        if let Some(id) = build_id(&path) {
            index.entry(id).or_default().push(path);
        }
    }
    index
}

fn has_lines(path: &Path) -> bool {
    with_object(path, |object| Some(object.has_debug_symbols())) == Some(true)
}

fn has_symbols(path: &Path) -> bool {
    with_object(path, |object| Some(object.symbols().next().is_some())) == Some(true)
}

pub fn with_object<R>(path: &Path, read: impl FnOnce(&object::File<&ReadCache<File>>) -> Option<R>) -> Option<R> {
    let contents = ReadCache::new(path.is_file().then(|| File::open(path))?.ok()?);
    read(&object::File::parse(&contents).ok()?)
}

fn build_id(path: &Path) -> Option<String> {
    with_object(path, |object| Some(Edition::BuildId(object.build_id().ok()??).to_string())).filter(|id| !id.is_empty())
}

/// What a process that loaded the file now would say of it.
pub fn edition(path: &Path) -> Option<String> {
    build_id(path).or_else(|| {
        let status = fs::metadata(path).ok()?;
        let stamp: Edition = Edition::Stamp { size: status.len(), modified: (status.mtime(), status.mtime_nsec()) };
        Some(stamp.to_string())
    })
}

/// The debug file that `.gnu_debuglink` names, from where debuggers look.
fn linked(module: &Path) -> Option<PathBuf> {
    // Under another process's root, a path must not be resolved as it would be under ours.
    let is_inside = module.starts_with("/proc") && module.iter().nth(ROOT_DEPTH - 1).is_some_and(|name| name == "root");
    let module = if is_inside { module.into() } else { module.canonicalize().ok()? };
    let root: PathBuf = module.iter().take(if is_inside { ROOT_DEPTH } else { 1 }).collect();
    let (name, checksum) = with_object(&module, |object| {
        let (name, checksum) = object.gnu_debuglink().ok()??;
        Some((OsStr::from_bytes(name).to_owned(), checksum))
    })?;
    let (folder, id) = (module.parent()?, build_id(&module));
    let matches = |path: &PathBuf| match (&id, build_id(path)) {
        (Some(id), Some(other)) => *id == other,
        _ => fs::read(path).is_ok_and(|bytes| crc32fast::hash(&bytes) == checksum),
    };
    let installed = root.join(&DEBUG_ROOT[1..]).join(folder.strip_prefix(&root).ok()?);
    let folders = [folder, &folder.join(".debug"), &installed];
    folders.map(|at| at.join(&name)).into_iter().filter(|path| *path != module && path.is_file()).find(matches)
}
