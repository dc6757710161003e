//! Runs a program with its heap sampled, and gathers the profiles that its processes leave when they end.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use s2alloc::internal::Key;
use s2alloc::internal::at_end::{ENDING, VARIABLE};
use s2alloc_symbols::profile::Ledger;

use crate::failure::{Cause, Failure, cannot, warn};
use crate::launch::{Program, exit_code};
use crate::relay::Relay;
use crate::settings::Choices;
use crate::temporary::{Temporary, random};

/// Servers change their user, so anyone who knows its name may write in it.
fn make_folder() -> io::Result<(Temporary, PathBuf)> {
    let outer = Temporary::new()?;
    let inner = outer.path().join(format!("{:032x}", random()?));
    fs::create_dir(&inner)?;
    fs::set_permissions(&inner, Permissions::from_mode(0o1733))?;
    outer.let_others_through()?;
    Ok((outer, inner))
}

fn gather(folder: &Path) -> io::Result<Ledger> {
    let mut ledger = Ledger::default();
    for entry in fs::read_dir(folder)? {
        let (entry, bytes) = entry.and_then(|entry| fs::read(entry.path()).map(|bytes| (entry, bytes)))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.ends_with(ENDING) || ledger.add_bare(&bytes).is_none() {
            warn(format_args!("process {} left its profile unfinished", name.split('-').next().unwrap_or_default()));
        }
    }
    Ok(ledger)
}

/// Gives the accounts of all its processes, and the status to end with.
pub fn run(program: &Program, interval: Option<&str>) -> Result<(Ledger, ExitCode), Failure> {
    let mut settings = Choices::default().settle("");
    if interval.is_some() || !settings.is_set(Key::HeapProfile) {
        settings.add(format!("heap_profile={}", interval.unwrap_or("1")));
    }
    let (_outer, folder) = make_folder().map_err(cannot("make a folder for the profiles"))?;
    let mut command = program.command(&settings.checked()?)?;
    let mut relay = Relay::start(command.env(VARIABLE, &folder)).map_err(|error| program.did_not_start(&error))?;
    let status = relay.wait(&mut || ()).map_err(cannot("wait for the program"))?;
    for (process, _) in relay.wait_for_orphans(&mut || ()) {
        warn(format_args!("process {process} has not ended, so it is left out"));
    }
    let ledger = gather(&folder).map_err(cannot("read the profiles"))?;
    if ledger.interval == 0 {
        let cause = "a process leaves one if it runs on s2alloc, and ends by exit, _exit, SIGTERM or SIGINT";
        return Err(Failure::new(
            Cause::Setup,
            format!("the program ended with {status}, and left no profile: {cause}"),
        ));
    }
    if !matches!(status.signal(), None | Some(libc::SIGTERM | libc::SIGINT)) {
        warn(format_args!("the program ended with {status}, so the profile is only that of its children"));
    }
    Ok((ledger, exit_code(status)))
}
