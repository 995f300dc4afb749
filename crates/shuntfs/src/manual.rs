//! Man pages and shell completions, made from the command line's definition.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completions for this command
    #[command(after_help = "Examples:
  shunt completions bash > ~/.local/share/bash-completion/completions/shunt
  shunt completions fish > ~/.config/fish/completions/shunt.fish")]
    Completions {
        /// The shell that is to read them
        shell: clap_complete::Shell,
    },

    /// Write a man page for each command
    #[command(after_help = "Example:\n  shunt man-pages ~/.local/share/man/man1")]
    ManPages {
        /// Where to put them; it is created if need be
        directory: PathBuf,
    },
}

pub fn run(command: Command, definition: clap::Command) -> Result<ExitCode> {
    let mut definition = without_hidden(&definition);
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition, "shunt", &mut script);
            std::io::stdout().write_all(&script).context("cannot print the completions")?;
        }
        Command::ManPages { directory } => {
            definition.build();
            std::fs::create_dir_all(&directory)
                .and_then(|()| write_pages(&definition, &directory))
                .with_context(|| format!("cannot write man pages in {}", directory.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Completions would offer hidden commands, and clap cannot remove one.
fn without_hidden(command: &clap::Command) -> clap::Command {
    if !command.has_subcommands() {
        return command.clone();
    }
    clap::Command::new(&*command.get_name().to_owned().leak())
        .version(command.get_version().map(|_| env!("CARGO_PKG_VERSION")))
        .about(command.get_about().cloned().unwrap_or_default())
        .after_help(command.get_after_help().cloned().unwrap_or_default())
        .subcommands(command.get_subcommands().filter(|each| !each.is_hide_set()).map(without_hidden))
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

fn write_pages(command: &clap::Command, directory: &Path) -> std::io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    let man = Man::new(command.clone()).title(name.to_uppercase()).source(concat!("Shunt ", env!("CARGO_PKG_VERSION")));
    let (man, mut page) = (man.date("\"\"").manual("Shunt Manual"), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    closing_sections(command).to_writer(&mut page)?;
    std::fs::write(directory.join(man.get_filename()), page)?;
    command.get_subcommands().try_for_each(|each| write_pages(each, directory))
}

/// What follows the options in `--help`, with its lines kept as they are.
fn closing_sections(command: &clap::Command) -> Roff {
    let (text, mut roff) = (command.get_after_help().map(ToString::to_string).unwrap_or_default(), Roff::new());
    let (notes, examples) = split_at_examples(&text);
    let sections =
        [("NOTES", notes.lines().collect()), ("EXAMPLES", examples.lines().map(str::trim).collect::<Vec<_>>())];
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        roff.control("SH", [*title]).control("nf", []);
        for line in lines {
            roff.text([roman(*line)]);
        }
        roff.control("fi", []);
    }
    if command.get_name() != "shunt" {
        roff.control("SH", ["SEE ALSO"]).control("BR", ["shunt", "(1)"]);
    }
    roff
}

fn split_at_examples(text: &str) -> (&str, &str) {
    let parts = ["Example:\n", "Examples:\n"].iter().find_map(|heading| text.split_once(heading));
    parts.map_or((text, ""), |(notes, examples)| (notes.trim_end(), examples))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    /// Every command that users see, from `shunt` itself down.
    fn commands() -> Vec<clap::Command> {
        let mut definition = without_hidden(&Cli::command());
        definition.build();
        let (mut all, mut done) = (vec![definition], 0);
        while let Some(command) = all.get(done).cloned() {
            all.extend(command.get_subcommands().cloned());
            done += 1;
        }
        all
    }

    #[test]
    fn every_command_has_an_example_and_every_example_is_accepted() {
        for command in commands() {
            let name = command.get_bin_name().unwrap_or("shunt");
            let help = Cli::command().try_get_matches_from(name.split(' ').chain(["--help"])).unwrap_err().to_string();
            let examples = split_at_examples(&help).1;
            assert!(examples.contains(name), "`{name} --help` has no example of it");
            for line in examples.lines() {
                let words = shlex::split(line).unwrap().into_iter().skip_while(|word| word != "shunt");
                let words = words.take_while(|word| !["|", ">", "&"].contains(&word.as_str()));
                Cli::command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
            }
        }
    }

    #[test]
    fn every_command_and_argument_is_described() {
        for command in commands() {
            assert!(command.get_about().is_some_and(|about| !about.to_string().is_empty()), "{command}");
            for argument in command.get_arguments().filter(|each| !each.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{} of `{command}` has no help", argument.get_id());
            }
        }
    }

    #[test]
    fn each_command_has_a_page_with_its_examples() {
        let (directory, commands) = (tempfile::tempdir().unwrap(), commands());
        run(Command::ManPages { directory: directory.path().into() }, Cli::command()).unwrap();
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), commands.len());
        assert!(!directory.path().join("shunt-sites.1").exists());
        for name in commands.iter().map(|command| command.get_bin_name().unwrap_or("shunt")) {
            let page = std::fs::read_to_string(directory.path().join(name.replace(' ', "-") + ".1")).unwrap();
            assert!(page.split_once(".SH EXAMPLES").unwrap().1.replace("\\-", "-").contains(name), "{name}");
        }
    }
}
