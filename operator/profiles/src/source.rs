//! The package, image or host that a spec names, where it is plain that no other code runs in its place.

use std::path::{Component, Path};
use std::sync::LazyLock;

use mcplane_crds::server::{McpServerSpec, Stdio};
use regex::Regex;
use url::Url;

/// Anything else after the `@` can be an alias, a URL or a file.
static NPM_VERSION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(latest|next|[~^]?[0-9]+(\.[0-9]+){0,2}(-[-a-z0-9]+(\.[0-9]+)*)?)$"));
static PYPI_REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let version = r"[0-9]+(\.[0-9]+)*((a|b|rc)[0-9]+)?(\.post[0-9]+)?(\.dev[0-9]+)?";
    pattern(&format!(r"^([-a-zA-Z0-9._]+)(\[[-a-zA-Z0-9._,]+\])?(@latest|(@|==){version})?$"))
});

/// These choose the program, or load code into it. Compared without regard to case, as npm does.
const CODE_VARIABLES: [&str; 10] = [
    "PATH",
    "NODE_OPTIONS",
    "NPM_CONFIG_CALL",
    "NPM_CONFIG_NODE_OPTIONS",
    "NPM_CONFIG_PACKAGE",
    "PYTHONHOME",
    "PYTHONPATH",
    "UV_OVERRIDE",
    "LD_PRELOAD",
    "DYLD_INSERT_LIBRARIES",
];
const NPX_SWITCHES: [&str; 5] = ["-y", "--yes", "-q", "--quiet", "--silent"];
const UVX_SWITCHES: [&str; 4] = ["-q", "--quiet", "--native-tls", "--offline"];
const DOCKER_SWITCHES: [&str; 4] = ["-i", "--interactive", "--rm", "--init"];
/// The folders in which images keep their programs.
const IMAGE_CODE_FOLDERS: [&str; 11] =
    ["app", "bin", "etc", "lib", "lib64", "ms-playwright", "opt", "root", "sbin", "server", "usr"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    Npm(String),
    /// A normalised name.
    Pypi(String),
    /// A repository, without `docker.io/`, a tag or a digest.
    Image(String),
    /// The name of an installed program.
    Program(String),
    Host(String),
}

impl Source {
    pub fn of(spec: &McpServerSpec) -> Option<Self> {
        match (&spec.stdio, &spec.remote) {
            (Some(stdio), _) => of_stdio(stdio),
            (None, Some(remote)) => of_url(&remote.url),
            (None, None) => None,
        }
    }
}

fn of_url(url: &str) -> Option<Source> {
    let url = Url::parse(url).ok()?;
    if url.scheme() != "https" || url.port().is_some() {
        return None;
    }
    Some(Source::Host(url.domain()?.into()))
}

fn of_stdio(stdio: &Stdio) -> Option<Source> {
    if stdio.env.iter().any(|setting| is_code_variable(&setting.name)) {
        return None;
    }
    if let Some(npm) = &stdio.npm {
        return npm_package(&format!("{}@{}", npm.package, npm.version));
    }
    if let Some(pypi) = &stdio.pypi {
        return pypi_name(&format!("{}@{}", pypi.package, pypi.version)).map(Source::Pypi);
    }
    let Some(command) = &stdio.command else { return stdio.image.as_deref().map(image) };
    let words = stdio.spell_out(&[command.as_slice(), &stdio.args].concat());
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let (program, arguments) = words.split_first()?;
    let name = installed_name(program)?;
    match (name, arguments) {
        ("npx", _) => npm_package(without_switches(arguments, &NPX_SWITCHES).first()?),
        ("uvx", _) => of_uvx(without_switches(arguments, &UVX_SWITCHES)),
        ("docker" | "podman", ["run", rest @ ..]) => of_docker_run(rest),
        ("node", [script, ..]) => of_script(script),
        ("python" | "python3", ["-m", module, ..]) => pypi_name(module).map(Source::Pypi),
        _ => Some(Source::Program(name.into())),
    }
}

/// A relative path would name another file in each project, so it gives nothing.
fn installed_name(program: &str) -> Option<&str> {
    let name = program.rsplit('/').next()?;
    (name == program || program.starts_with('/')).then_some(name)
}

/// The package that a script is installed with, or the program that it is linked as.
fn of_script(script: &str) -> Option<Source> {
    let (_, inside) =
        script.rsplit_once("/node_modules/").filter(|_| script.starts_with('/') && !script.contains(".."))?;
    match inside.split('/').collect::<Vec<_>>()[..] {
        [".bin", program] => Some(Source::Program(program.into())),
        [scope, name, _, ..] if scope.starts_with('@') => Some(Source::Npm(format!("{scope}/{name}"))),
        [name, _, ..] => Some(Source::Npm(name.into())),
        _ => None,
    }
}

fn is_code_variable(name: &str) -> bool {
    CODE_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn without_switches<'a>(words: &'a [&'a str], switches: &[&str]) -> &'a [&'a str] {
    &words[words.iter().take_while(|word| switches.contains(word)).count()..]
}

/// Any other option is taken for the package, which then matches no profile.
fn npm_package(word: &str) -> Option<Source> {
    match word.rsplit_once('@') {
        // The `@` of a scope comes first.
        None | Some(("", _)) => Some(Source::Npm(word.into())),
        Some((name, version)) => NPM_VERSION.is_match(version).then(|| Source::Npm(name.into())),
    }
}

fn of_uvx(words: &[&str]) -> Option<Source> {
    match words {
        ["--from", requirement, program, ..] => {
            let name = pypi_name(requirement)?;
            (name == normalised(program)).then_some(Source::Pypi(name))
        }
        [requirement, ..] => pypi_name(requirement).map(Source::Pypi),
        [] => None,
    }
}

fn pypi_name(requirement: &str) -> Option<String> {
    Some(normalised(&PYPI_REQUIREMENT.captures(requirement)?[1]))
}

/// PyPI ignores case, and reads each run of `-`, `_` and `.` as one hyphen.
pub(crate) fn normalised(name: &str) -> String {
    let mut normalised = String::new();
    for character in name.to_ascii_lowercase().replace(['_', '.'], "-").chars() {
        if character != '-' || !normalised.ends_with('-') {
            normalised.push(character);
        }
    }
    normalised
}

fn of_docker_run(arguments: &[&str]) -> Option<Source> {
    let mut words = arguments.iter().copied();
    loop {
        let word = words.find(|word| !DOCKER_SWITCHES.contains(word))?;
        if !word.starts_with('-') {
            return Some(image(word));
        }
        let (option, value) = match word.split_once('=') {
            Some(pair) => pair,
            None => (word, words.next()?),
        };
        if !leaves_the_image_alone(option, value) {
            return None;
        }
    }
}

fn leaves_the_image_alone(option: &str, value: &str) -> bool {
    match option {
        "--name" | "--network" | "--platform" | "--pull" | "-p" | "--publish" | "-u" | "--user" => true,
        "-e" | "--env" => value.split('=').next().is_some_and(|name| !name.contains('$') && !is_code_variable(name)),
        "-v" | "--volume" => value.split(':').nth(1).is_some_and(is_data_folder),
        // Docker reads this as CSV, where quotes could hide a field.
        "--mount" if !value.contains('"') => {
            let fields = value.split(',').filter_map(|field| field.split_once('='));
            let is_target = |key: &str| ["dst", "destination", "target"].contains(&&*key.to_ascii_lowercase());
            fields.filter(|(key, _)| is_target(key)).all(|(_, target)| is_data_folder(target))
        }
        _ => false,
    }
}

fn is_data_folder(target: &str) -> bool {
    let components: Vec<_> = Path::new(target).components().collect();
    let [Component::RootDir, Component::Normal(top), rest @ ..] = &components[..] else { return false };
    !IMAGE_CODE_FOLDERS.iter().any(|folder| folder == top) && !rest.contains(&Component::ParentDir)
}

fn image(reference: &str) -> Source {
    let tagged = reference.split_once('@').map_or(reference, |(tagged, _digest)| tagged);
    let repository = match tagged.rsplit_once(':') {
        // A colon before a slash belongs to the registry's port.
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => tagged,
    };
    Source::Image(repository.strip_prefix("docker.io/").unwrap_or(repository).into())
}
