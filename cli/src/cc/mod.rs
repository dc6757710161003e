//! `s2alloc cc` and `s2alloc c++`: clang, with the plugin where it compiles and the library where it links.

mod arguments;
mod clang;
mod link;
mod response;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand, ValueHint};

use crate::failure::{Cause, Failure};
use crate::library;
use arguments::{Arguments, Passes};
use clang::Clang;

const HELP: &str = "All arguments go to clang 19, --help too, but for this one:\n\
                    \n  \
                    --s2alloc=PASSES  paths, uses, or paths,uses (the default)\n\
                    \n\
                    With paths, a slot is reused only by the call path that first had it. With uses, a read\n\
                    or write through a stale pointer is reported. S2ALLOC_CLANG names the compiler, and\n\
                    S2ALLOC_LIBRARY the library to link. s2alloc-cc and s2alloc-c++ are these commands too.";

const PLUGIN: &str = "libs2alloc_llvm.so";

/// The two subcommands.
#[derive(Subcommand)]
pub enum Compile {
    /// Compile and link C with clang, adding call paths and checks of each use
    #[command(after_help = HELP, disable_help_flag = true)]
    Cc(Words),
    /// The same for C++
    #[command(name = "c++", after_help = HELP, disable_help_flag = true)]
    Cxx(Words),
}

/// The rest of the command line.
#[derive(Args)]
pub struct Words {
    /// clang's arguments
    #[arg(value_name = "ARGUMENT", allow_hyphen_values = true, value_hint = ValueHint::FilePath)]
    words: Vec<OsString>,
}

impl Compile {
    /// The command line, if it is the compiler's. clap does not get to read that, since it would take a `--` for itself.
    pub fn invoked() -> Option<Self> {
        let mut words = env::args_os();
        let name = PathBuf::from(words.next()?);
        let suffix = name.file_name().and_then(|name| name.to_str()?.strip_prefix("s2alloc-"));
        let action = suffix.filter(|suffix| ["cc", "c++"].contains(suffix)).map(Into::into).or_else(|| words.next())?;
        let words = Words { words: words.collect() };
        match action.to_str()? {
            "cc" => Some(Self::Cc(words)),
            "c++" => Some(Self::Cxx(words)),
            _ => None,
        }
    }

    /// Becomes clang, unless something is wrong.
    pub fn perform(self) -> Result<ExitCode, Failure> {
        let (mode, Words { words }) = match self {
            Self::Cc(words) => ("--driver-mode=gcc", words),
            Self::Cxx(words) => ("--driver-mode=g++", words),
        };
        let arguments = Arguments::read(words)?;
        let clang = Clang::find(mode)?;
        let jobs = clang.jobs(arguments.all())?;
        if let Some(flag) = jobs.rival_flag() {
            let message = format!("{flag} brings an allocator of its own, so it cannot go with s2alloc");
            return Err(Failure::new(Cause::Usage, message));
        }
        let compiling = compiling(&plugin()?, arguments.passes);
        let linking = link::flags(&jobs)?;
        let before = compiling.iter().chain(&linking.first);
        Err(clang.exec(before.chain(&arguments.options).chain(&linking.last).chain(&arguments.inputs)))
    }
}

fn plugin() -> Result<PathBuf, Failure> {
    let installed = format!("s2alloc/{PLUGIN}");
    let by_library = || Some(library::find().ok()?.with_file_name(&installed)).filter(|path| path.is_file());
    library::search(PLUGIN, &installed).or_else(by_library).ok_or_else(|| {
        let advice = "build it with `make compiler`, before any `make install`";
        Failure::new(Cause::Setup, format!("cannot find the compiler plugin {PLUGIN}: {advice}"))
    })
}

/// The flags that load the plugin. `-Xclang` keeps them from the assembler and the linker.
fn compiling(plugin: &Path, passes: Passes) -> Vec<OsString> {
    let mut as_pass = OsString::from("-fpass-plugin=");
    as_pass.push(plugin);
    // Its options are known only if it is loaded early too.
    let mut flags = vec!["-load".into(), plugin.into(), as_pass];
    for (name, is_on) in [("paths", passes.paths), ("uses", passes.uses)] {
        if is_on {
            flags.push(format!("-D__S2ALLOC_{}__=1", name.to_uppercase()).into());
        } else {
            flags.extend(["-mllvm".into(), format!("-s2alloc-{name}=0").into()]);
        }
    }
    if passes.uses {
        // Otherwise LLVM takes a new block to be readable for good, and hoists loads from it past its `free`.
        flags.extend(["-mllvm".into(), "-use-dereferenceable-at-point-semantics=1".into()]);
    }
    let flags = flags.into_iter().flat_map(|flag| ["-Xclang".into(), flag]);
    ["--start-no-unused-arguments".into()]
        .into_iter()
        .chain(flags)
        .chain(["--end-no-unused-arguments".into()])
        .collect()
}
