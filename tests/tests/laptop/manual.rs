//! The README and the manual, held against the product.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcplane_tests::{binary, repository};
use regex::Regex;

fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = manual.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    paths.chain([repository("README.md")]).map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The first group of each match.
fn find<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn errors(command: &mut Command) -> Option<String> {
    let output = command.output().unwrap();
    (!output.status.success()).then(|| format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn every_yaml_example_is_a_valid_manifest_or_values_for_the_chart() {
    let mut checked = 0;
    // That page's example is Argo CD's own configuration.
    for (path, text) in pages().iter().filter(|(path, _)| !path.ends_with("gitops.md")) {
        for example in find(r"(?s)```yaml\n(.*?)```", text) {
            let fault = if example.starts_with("apiVersion: mcplane.dev") {
                mcplane_crds::manifest::parse(example).err().map(|faults| format!("{faults:?}"))
            } else if example.starts_with("volumes:") {
                continue; // Part of the reader's own pod.
            } else {
                let values = tempfile::NamedTempFile::new().unwrap();
                fs::write(&values, example).unwrap();
                errors(
                    Command::new("helm").arg("template").arg(repository("charts/mcplane")).arg("-f").arg(values.path()),
                )
            };
            assert_eq!(fault, None, "{}:\n{example}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 10);
}

#[test]
fn every_command_line_has_a_command_and_options_that_exist() {
    // A synopsis counts with all that is optional, and with the first of each choice.
    let notation = Regex::new(r"\[(--|-f)|\]\.*( |$)|\\?\|\S*").unwrap();
    let (mut faults, mut checked) = (Vec::new(), 0);
    for (path, text) in pages() {
        let blocks = find(r"(?s)```sh\n(.*?)```", &text).concat();
        let mut lines = [find(r"(?m)^mcplane ([^<\n]*)", &blocks), find("`mcplane ([a-z][^`]*)`", &text)].concat();
        if path.ends_with("cli.md") {
            lines.extend(find(r"(?m)^\| `([a-z][^`]*)`", &text));
        }
        for line in lines {
            let line = notation.replace_all(line, "$1$2");
            // Arguments are read in order, so this stops before anything is done and after all are understood.
            let words = shell_words::split(line.trim_end_matches(" -f")).unwrap();
            faults.extend(errors(Command::new(binary("mcplane")).args(words).arg("--help")));
            checked += 1;
        }
    }
    assert!(faults.is_empty() && checked > 80, "of {checked}:\n{}", faults.join("\n"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let has_heading = |file: &Path, anchor: &str| {
        let slug = |heading: &str| {
            let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
            kept.collect::<String>().to_lowercase().replace(' ', "-")
        };
        find("(?m)^#+ (.*)", &fs::read_to_string(file).unwrap()).into_iter().any(|heading| slug(heading) == anchor)
    };
    let (mut broken, mut checked) = (Vec::new(), 0);
    for (path, text) in pages() {
        for link in find(r"\]\(([^):]+)\)", &text) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !file.exists() || !(anchor.is_empty() || has_heading(&file, anchor)) {
                broken.push(format!("{}: {link}", path.display()));
            }
            checked += 1;
        }
    }
    assert!(broken.is_empty() && checked > 50, "of {checked}: {broken:#?}");
}
