//! The examples at the end of each command's `--help`. A test parses every one.

use clap::Command;

/// Each starts with the words that name its command.
const EXAMPLES: [&str; 47] = [
    "demo --kb names.csv --text posts.jsonl",
    "demo --seconds 600",
    "run --brokers localhost:9092 --input articles --kb names.xlsx",
    "run --config spanstream.toml --role tagger --log-format json",
    "run --config spanstream.toml --name tickets --input hr-tickets",
    "check --config spanstream.toml",
    "check --brokers localhost:9092 --input articles --kb names.xlsx --json",
    "tag --kb names.csv --model data/models posts.jsonl",
    "tag --kb people.txt --type PER --kb places.txt --type LOC posts.txt",
    "tag --kb names.csv --text-column body --time-column created --out archive 2024.csv.gz 2025.csv.gz",
    "kb check names.xlsx --text sample.txt",
    "kb check issuers.csv --name-column Security --id-column Symbol --type ORG",
    "kb suggest --config spanstream.toml --min-mentions 5",
    "train --out models --kb names.csv --text posts.jsonl",
    "train --out student --encoder light --teacher models --text posts.jsonl",
    "eval --kb names.csv --model models test.conll",
    "eval --kb diseases.tsv --only-type Disease --mistakes gold.jsonl",
    "audit --config spanstream.toml",
    "audit list 7 9 --config spanstream.toml --json",
    "simulate --train train.conll --test dev.conll --encoder light --top-k 2",
    "simulate --train train.conll --test dev.conll --kb names.csv --model models --user hostile --user honest",
    "bench --model models --limit 200 --json posts.jsonl",
    "model list --config spanstream.toml",
    "model show 7 --store data/models",
    "model diff 7 9 posts.jsonl --config spanstream.toml",
    "model diff names.csv names-new.csv posts.jsonl",
    "model pin 7 --config spanstream.toml",
    "model unpin --config spanstream.toml",
    "model rollback --config spanstream.toml",
    "model import models --config spanstream.toml",
    "users list --config spanstream.toml",
    "users set-aside ana --config spanstream.toml",
    "users restore ana bo --config spanstream.toml",
    "users trust ana --store data/models",
    "archive compact --config spanstream.toml --from 2026-03-01",
    "archive forget --config spanstream.toml --user ana",
    "archive export --archive data/archive --answered --out corrected.conll",
    "archive forget --config spanstream.toml --source-id 4711 --topic tickets --dry-run",
    "archive views --config spanstream.toml",
    "archive views --archive data/archive --files entities",
    "backfill --config spanstream.toml --from 2026-03-01 --to 2026-03-31",
    "backfill --archive data/archive --kb names.csv --model models",
    "dead-letters list --config spanstream.toml --reason invalid_json",
    "dead-letters replay --config spanstream.toml --letter 0:17 --value mended.json",
    "gpu-check",
    "completions bash",
    "completions zsh",
];
/// For the program's own help.
const FIRST_STEPS: [&str; 3] = ["demo", "check --brokers", "run --brokers"];

pub fn add(command: Command) -> Command {
    let first_steps = FIRST_STEPS.iter().flat_map(|start| starting_with(start));
    command.after_help(section(first_steps)).mut_subcommands(|command| add_within("", command))
}

fn add_within(parents: &str, command: Command) -> Command {
    let words = format!("{parents}{}", command.get_name());
    command.after_help(section(starting_with(&words))).mut_subcommands(|inner| add_within(&format!("{words} "), inner))
}

fn starting_with(words: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES
        .into_iter()
        .filter(move |line| line.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with(' ')))
}

fn section(examples: impl Iterator<Item = &'static str>) -> String {
    examples.fold("Examples:".into(), |section, line| format!("{section}\n  spanstream {line}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_is_valid() {
        fn check(command: &Command) {
            assert!(command.get_after_help().unwrap().to_string().contains("spanstream "), "{}", command.get_name());
            command.get_subcommands().for_each(check);
        }
        let command = crate::cli::command();
        check(&command);
        command.clone().debug_assert();
        for line in EXAMPLES {
            command.clone().try_get_matches_from(["spanstream"].into_iter().chain(line.split(' '))).expect(line);
        }
    }
}
