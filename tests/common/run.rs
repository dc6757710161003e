//! Runs a child process with a known environment, a time limit and no core dump.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use super::build::{emulated, hooked_library, library, runner};
use super::outcome::Outcome;

/// Only there to end a deadlock, so far above what any child needs on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(300);

const CASE_VARIABLE: &str = "TEST_CHILD_CASE";
const CASE_STARTED: &str = "the child has its case";

/// In a child started by [`Run::case`], the case to carry out. Elsewhere `None`.
pub fn case() -> Option<String> {
    let case = env::var(CASE_VARIABLE).ok()?;
    println!("{CASE_STARTED}");
    Some(case)
}

/// A child process, yet to be run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    preload_s2alloc: bool,
    other_preloads: Vec<PathBuf>,
    time_limit: Duration,
}

impl Run {
    /// A program built for the target, as it is.
    pub fn plain(program: impl AsRef<Path>) -> Self {
        Self {
            program: program.as_ref().into(),
            args: Vec::new(),
            env: Vec::new(),
            preload_s2alloc: false,
            other_preloads: Vec::new(),
            time_limit: TIME_LIMIT,
        }
    }

    /// A program built for the target, with the library in `LD_PRELOAD`.
    pub fn preloaded(program: impl AsRef<Path>) -> Self {
        Self { preload_s2alloc: true, ..Self::plain(program) }
    }

    /// This test binary, running only the test named `test`, in which [`case`] gives `case`.
    pub fn case(test: &str, case: &str) -> Self {
        Self::plain(env::current_exe().expect("the test binary has a path"))
            .args([test, "--exact", "--include-ignored", "--nocapture"])
            .args(["--quiet", "--test-threads=1"])
            .env(CASE_VARIABLE, case)
    }

    /// Adds an argument.
    pub fn arg(mut self, arg: impl ToString) -> Self {
        self.args.push(arg.to_string().into());
        self
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Sets `S2ALLOC_OPTIONS`.
    pub fn options(self, options: &str) -> Self {
        self.env("S2ALLOC_OPTIONS", options)
    }

    /// Adds `sample=0` to the options that have been set. A child that reads up to the guards of many blocks needs it,
    /// since that of a sampled one would rightly be reported.
    #[track_caller]
    pub fn unsampled(mut self) -> Self {
        let options = self.env.iter_mut().rfind(|(name, _)| name == "S2ALLOC_OPTIONS");
        options.expect("the options are set first").1.push(",sample=0");
        self
    }

    /// Sets `S2ALLOC_TEST` and preloads the build that obeys it, unless `hooks` is empty.
    pub fn hooks(self, hooks: &str) -> Self {
        if hooks.is_empty() {
            return self;
        }
        self.env("S2ALLOC_TEST", hooks)
    }

    /// Adds a library to `LD_PRELOAD`, after s2alloc.
    pub fn also_preload(mut self, library: impl AsRef<Path>) -> Self {
        self.other_preloads.push(library.as_ref().into());
        self
    }

    /// Sets the time after which the child is killed and the test fails.
    pub fn timeout(mut self, time_limit: Duration) -> Self {
        self.time_limit = time_limit;
        self
    }

    fn sets(&self, variable: &str) -> bool {
        self.env.iter().any(|(name, _)| name == variable)
    }

    fn preload(&self) -> OsString {
        let build = if self.sets("S2ALLOC_TEST") { hooked_library } else { library };
        let ours = self.preload_s2alloc.then(build);
        let others = self.other_preloads.iter().map(PathBuf::as_path);
        env::join_paths(ours.into_iter().chain(others)).expect("no path holds a colon")
    }

    /// The command, for a test that needs more control than [`Run::run`] gives.
    pub fn command(&self) -> Command {
        forbid_core_dumps();
        let mut words: Vec<OsString> = runner().into_iter().map(Into::into).collect();
        words.push(self.program.clone().into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(&self.args);
        for inherited in ["S2ALLOC_OPTIONS", "S2ALLOC_TEST", "LD_PRELOAD", CASE_VARIABLE] {
            command.env_remove(inherited);
        }
        command.envs(self.env.iter().cloned());

        let preload = self.preload();
        if !preload.is_empty() {
            if emulated() {
                // The library is for the guest, not for qemu itself.
                command.env("QEMU_SET_ENV", format!("LD_PRELOAD={}", preload.display()));
            } else {
                command.env("LD_PRELOAD", preload);
            }
        }
        command
    }

    /// Runs the child to its end.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        let mut command = self.command();
        command.stdin(Stdio::null()).process_group(0);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let group = child.id() as libc::pid_t;

        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait_with_output()));
        let in_time = receiver.recv_timeout(self.time_limit).ok();
        let timed_out = in_time.is_none();
        let output = in_time.unwrap_or_else(|| {
            // SAFETY: `kill` touches no memory, and the group is the child's own.
            unsafe { libc::kill(-group, libc::SIGKILL) };
            receiver.recv().expect("the waiting thread answers")
        });

        let output = output.expect("the child can be waited for");
        let outcome = Outcome::new(format!("{command:?}"), output);
        assert!(!timed_out, "killed after {:?}\n{outcome}", self.time_limit);
        // A misspelt name would run no test, and succeed.
        let ran = !self.sets(CASE_VARIABLE) || outcome.stdout.contains(CASE_STARTED);
        assert!(ran, "the child never asked for its case\n{outcome}");
        outcome
    }
}

/// Children inherit the limit.
fn forbid_core_dumps() {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &none) };
}
