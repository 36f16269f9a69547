//! What `--help` says beyond the options.

use clap::{Command, CommandFactory};

const EXAMPLES: &str = include_str!("examples.txt");
const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 a person has to approve or log in.";

fn examples_of(command: &Command) -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().filter(move |example| example.split(' ').nth(1) == Some(command.get_name()))
}

pub fn command() -> Command {
    super::Command::command().after_help(EXIT_STATUS).mut_subcommands(|command| {
        let examples: String = examples_of(&command).flat_map(|example| ["\n  ", example]).collect();
        command.after_help(format!("Examples:{examples}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        for subcommand in command().get_subcommands() {
            assert!(examples_of(subcommand).next().is_some(), "{} has no example", subcommand.get_name());
        }
        for example in EXAMPLES.lines() {
            let parsed = command().try_get_matches_from(shell_words::split(example).unwrap());
            parsed.unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
