//! The manual page and the shells' completions, for `make install`.

use std::fs;
use std::io;
use std::path::Path;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

/// Writes them all into `folder`.
pub fn write(definition: &Command, folder: &Path) -> io::Result<()> {
    // The completions would offer hidden subcommands too.
    let mut command = Command::new("s2alloc")
        .version(env!("CARGO_PKG_VERSION"))
        .about(definition.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands(definition.get_subcommands().filter(|action| !action.is_hide_set()).cloned());
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "s2alloc", folder)?;
    }
    fs::write(folder.join("s2alloc.1"), manual(&command)?)
}

/// One page, with a section for each subcommand.
fn manual(command: &Command) -> io::Result<Vec<u8>> {
    let (mut page, whole) = (Vec::new(), Man::new(command.clone()));
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    for action in command.get_subcommands() {
        let (mut sections, part) = (Vec::new(), Man::new(action.clone()));
        part.render_synopsis_section(&mut sections)?;
        part.render_description_section(&mut sections)?;
        part.render_options_section(&mut sections)?;
        Roff::new().control("SH", ["S2ALLOC", &action.get_name().to_uppercase()]).to_writer(&mut page)?;
        page.extend(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").bytes());
        if let Some(notes) = action.get_after_long_help().or(action.get_after_help()) {
            // They hold tables, so their lines are kept as they are.
            let mut roff = Roff::new();
            roff.control("SS", ["NOTES"]).control("nf", []).text([roman(notes.to_string())]).control("fi", []);
            roff.to_writer(&mut page)?;
        }
    }
    Ok(page)
}
