//! `mcplane import`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use mcplane_crds::server::SecretKeyRef;
use mcplane_crds::{McpPolicy, McpPolicySpec, McpServerSpec, Resource};
use mcplane_gateway::admin::{invocation, keep_admin_settings};
use mcplane_mcp::transport::is_loopback;
use mcplane_registry::import::{self, Imported, Outcome, Scope};
use mcplane_registry::names;
use serde_json::{Value, json};

use crate::client::{Client, Code, has_code};
use crate::files::read_text;
use crate::importing::{LocalContext, Pinning, RestApiOptions, document_url, is_api_document, variables};
use crate::options::{Options, assignments};
use crate::output::{self, Column, Format, text};
use crate::readiness;

const NEXT_STEP: &str = "The client's file is unchanged, so it still runs these servers itself. Next, add what \
    `mcplane connect --print CLIENT` prints to that file, and remove their entries. Or delete these servers, and let \
    `mcplane init` do the whole move.";

const DOCUMENT_IN_FILE: &str = "it describes a REST API. Give the URL at which it is served, since the instance reads it \
    from there";

const SECRETS_LEFT_OUT: &str =
    "The Secrets that these servers refer to are left out. With --show-secrets they are printed, with their values.";

const COLUMNS: &[Column] = &[
    ("SERVER", |row| text(&row["name"])),
    ("SECRETS", |row| text(&row["secretKeys"])),
    ("RUNS", |row| text(&row["runs"])),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A config file of a client, such as Claude Code, Codex, Cursor, Goose, VS Code or Zed, or - for standard input.
    /// Or the URL of a REST API's OpenAPI document.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The value of a placeholder. One like ${NAME} is otherwise taken from the environment.
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Start the servers. Otherwise new ones are disabled, so that they can be looked over first.
    #[arg(long)]
    enable: bool,
    /// Replace servers that have the same name and run something else.
    #[arg(long)]
    replace: bool,
    /// Let a server that is replaced lose the stored secret with this key.
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Do not ask npm or uv for the version of a package that is not pinned. It then stays a command.
    #[arg(long)]
    offline: bool,
    /// Change nothing, and need no instance. With -o yaml or -o json, print the resources.
    #[arg(long)]
    dry_run: bool,
    /// Have a dry run print the Secrets too, with their values.
    #[arg(long, requires = "dry_run")]
    show_secrets: bool,
    #[command(flatten)]
    rest_api: RestApiOptions,
}

fn read(path: &Path) -> Result<String> {
    let file: Box<dyn io::Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
    read_text(file, import::MAX_FILE_BYTES)
}

async fn convert(arguments: &Arguments) -> Result<Vec<Outcome>> {
    let pinning = if arguments.offline { Pinning::Offline } else { Pinning::Online };
    let mut context = LocalContext::new(Scope::Unknown(None), pinning);
    context.given = assignments(&arguments.set)?.into_iter().collect();
    let home = std::env::var_os("HOME").map(PathBuf::from);
    let mut taken = BTreeSet::new();
    let mut outcomes = Vec::new();
    let mut texts = String::new();
    arguments.rest_api.check(&arguments.files)?;
    for file in &arguments.files {
        if let Some(url) = document_url(file) {
            context.scope = Scope::Unknown(None);
            outcomes.extend(arguments.rest_api.read(url, &context, &mut taken).await?);
            continue;
        }
        let text = read(file).with_context(|| file.display().to_string())?;
        let path = std::path::absolute(file)?;
        context.scope = if file == "-" { Scope::Unknown(None) } else { Scope::of(&path, &text, home.as_deref()) };
        ensure!(!is_api_document(&text), "{}: {DOCUMENT_IN_FILE}", file.display());
        outcomes.extend(import::read(&path, &text, &context, &mut taken).with_context(|| file.display().to_string())?);
        texts += &text;
    }
    ensure!(!outcomes.is_empty(), "there are no servers to import");
    // An entry that is skipped may have placeholders that were never reached.
    let has_skips = outcomes.iter().any(|outcome| outcome.result.is_err());
    for name in context.given.keys() {
        let is_used = context.seen.borrow().contains(*name) || (has_skips && texts.contains(name));
        ensure!(is_used, "--set {name}: no placeholder takes this value");
    }
    Ok(outcomes)
}

/// Gives the server what it had of its client's environment.
fn add_environment(name: &str, entry: &mut Imported) {
    let carried = variables::carry_over(name, entry);
    let notes = variables::notes("It keeps", &carried.names, &Vec::from_iter(&entry.server.spec.stdio));
    entry.notes.extend(notes);
    if !carried.dropped.is_empty() {
        let names = carried.dropped.join(", ");
        entry.notes.push(format!("It no longer gets {names}. If it needs one, name that in spec.stdio.inheritEnv."));
    }
    entry.notes.extend(carried.shortcoming().map(|cause| format!("It may not work, since {cause}.")));
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    let outcomes = convert(&arguments).await?;
    let client = if arguments.dry_run { None } else { Some(options.client()?) };
    if client.is_some() {
        options.instance.share_search_path()?;
    }
    // This machine's variables and files mean nothing to an instance on another.
    let runs_here = options.instance.url()?.is_none_or(|url| is_loopback(&url));
    let mut imported = Vec::<Imported>::new();
    let mut has_new = false;
    let total = outcomes.len();
    for Outcome { name, mut result } in outcomes {
        if runs_here && let Ok(entry) = &mut result {
            add_environment(&name, entry);
        }
        let stored = match (result, &client) {
            (Ok(entry), Some(client)) => {
                let stored = store(client, &entry, &arguments).await.with_context(|| {
                    let done: Vec<_> = imported.iter().map(|entry| entry.server.name()).collect();
                    let done = if done.is_empty() { "nothing".into() } else { done.join(", ") };
                    format!("stopped at {name:?}, having imported {done}")
                })?;
                has_new |= stored == Ok(true);
                stored.map(|_| entry)
            }
            (result, _) => result,
        };
        match stored {
            Ok(mut entry) => {
                if !entry.ignored.is_empty() {
                    entry.notes.push(format!("Not carried over: {}.", entry.ignored.join(", ")));
                }
                if !entry.limits.allow.is_empty() {
                    entry
                        .notes
                        .push("Its client's permission to call tools without asking is not carried over.".into());
                }
                if let Some(policy) = policy(&entry) {
                    let name = policy.metadata.name.unwrap_or_default();
                    entry.notes.push(format!("Its client's limits on tools are now the rules of the policy {name}."));
                }
                entry.notes.iter().for_each(|note| output::note(&format!("{}: {note}", entry.server.name())));
                entry.server.spec.enabled &= arguments.enable;
                imported.push(entry);
            }
            Err(cause) => output::note(&format!("Skipped {name:?}: {}.", cause.trim_end_matches('.'))),
        }
    }
    let rows: Vec<_> = imported.iter().map(row).collect();
    let document = if arguments.dry_run {
        manifests(&imported, arguments.show_secrets)
    } else {
        json!({"items": rows, "total": rows.len()})
    };
    options.output.report(&document, &output::table(COLUMNS, &rows))?;
    ensure!(!imported.is_empty(), "nothing could be imported");
    let Some(client) = client else {
        let has_secrets = imported.iter().any(|entry| entry.secret.is_some());
        if has_secrets && !arguments.show_secrets && options.output != Format::Table {
            output::note(SECRETS_LEFT_OUT);
        }
        return Ok(());
    };
    let hint = " New ones are disabled: start one with `mcplane enable SERVER`.";
    let next = if has_new && !arguments.enable { hint } else { "" };
    output::note(&format!("Imported {} of {total}.{next}", imported.len()));
    if arguments.files.iter().any(|file| document_url(file).is_none()) {
        output::note(NEXT_STEP);
    }
    let started: Vec<_> =
        imported.iter().filter(|entry| entry.server.spec.enabled).map(|entry| entry.server.name()).collect();
    readiness::until_ready(&client, &started, None).await
}

fn row(Imported { server, secret, .. }: &Imported) -> Value {
    let keys: Vec<_> = secret.iter().flat_map(|secret| secret.values.keys()).collect();
    json!({"name": server.name(), "runs": invocation(&server.spec), "secretKeys": keys})
}

/// The rules that stand for the client's limits on the server's tools, if it has any.
fn policy(Imported { server, limits, .. }: &Imported) -> Option<McpPolicy> {
    let name = server.name();
    let rules: Vec<_> = limits.deny_rule(name).into_iter().chain(limits.review_rule(name, None)).collect();
    let has_rules = !rules.is_empty();
    has_rules.then(|| McpPolicy::new(&format!("import-{name}"), McpPolicySpec { rules, ..Default::default() }))
}

/// A Secret is left out whole, since one with stand-ins for its values would replace the real one when it is applied.
fn manifests(imported: &[Imported], shows_secrets: bool) -> Value {
    let resources = imported.iter().flat_map(|entry @ Imported { server, secret, .. }| {
        let shown = if shows_secrets { secret.as_ref() } else { None };
        let secret = shown.into_iter().map(|secret| {
            let mut readable = Resource::Secret(secret.clone().into()).expose();
            readable.as_object_mut().expect("a Secret is an object").remove("data");
            readable["stringData"] = entry.secret_values();
            readable
        });
        secret.chain(policy(entry).map(|policy| json!(policy))).chain([json!(server)])
    });
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(resources)})
}

/// Whether `new` is `old` with a value for a placeholder that `old` was left waiting for.
fn completes(old: &McpServerSpec, new: &McpServerSpec, stored: &[String], set: &[String]) -> bool {
    let runner = |spec: &McpServerSpec| {
        let mut bare = spec.clone();
        if let Some(stdio) = &mut bare.stdio {
            stdio.args.clear();
        }
        if let Some(remote) = &mut bare.remote {
            remote.url = remote.url.split(['/', '?']).take(3).collect();
        }
        bare.program()
    };
    let is_given =
        |key: &str| set.iter().filter_map(|pair| pair.split_once('=')).any(|(name, _)| names::key(name) == key);
    runner(old) == runner(new) && old.secret_references().any(|it| !stored.contains(&it.key) && is_given(&it.key))
}

/// The spec that replaces an existing server's, or why that server is left alone.
fn merge(old: McpServerSpec, stored: &[String], entry: &Imported, flags: &Arguments) -> Result<McpServerSpec, String> {
    let name = entry.server.name();
    let new = entry.server.spec.clone();
    let updated = keep_admin_settings(&old, new.clone());
    let changes_program = old.program() != updated.program();
    let is_same = !changes_program || completes(&old, &updated, stored, &flags.set);
    if !is_same && !flags.replace {
        return Err(format!("the server {name} exists and runs something else; --replace replaces it"));
    }
    // A server keeps its own Secret while its program is the same, and any other Secret while it refers to it.
    let is_dropped = |it: &SecretKeyRef| it.name != name && updated.secret_references().all(|kept| kept != it);
    let is_removed =
        |key: &String| changes_program || old.secret_references().any(|it| it.key == *key && is_dropped(it));
    let is_handled =
        |key: &String| flags.unset.contains(key) || entry.secret.iter().any(|it| it.values.contains_key(key));
    let lost: Vec<_> = stored.iter().filter(|key| is_removed(key) && !is_handled(key)).map(String::as_str).collect();
    if !lost.is_empty() {
        return Err(format!(
            "the server {name} would lose these stored secrets: {}. Give each again, in the file or with --set, or \
             let it go with --unset KEY",
            lost.join(", ")
        ));
    }
    if is_same {
        return Ok(updated);
    }
    // Trust does not carry over to another program, but access must not widen.
    Ok(McpServerSpec { enabled: old.enabled, access: old.access, ..new })
}

/// Returns whether the server is new. The inner error skips this server, and the outer one stops the import.
async fn store(client: &Client, entry: &Imported, arguments: &Arguments) -> Result<Result<bool, String>> {
    let server = &entry.server;
    if server.spec.remote.as_ref().is_some_and(|remote| client.target.is_mcp_endpoint(&remote.url)) {
        return Ok(Err("it is this mcplane itself".into()));
    }
    let path = ["servers", server.name()];
    let (mut spec, is_new) = match client.get(&path).send().await {
        Ok(existing) => {
            let mut existing = existing.value();
            let old: Option<McpServerSpec> = serde_json::from_value(existing["spec"].take())?;
            let keys: Option<Vec<String>> = serde_json::from_value(existing["secretKeys"].take())?;
            match merge(old.context("only an admin can import")?, &keys.unwrap_or_default(), entry, arguments) {
                Ok(spec) => (spec, false),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        Err(error) if has_code(&error, &[Code::NotFound]) => {
            (McpServerSpec { enabled: false, ..server.spec.clone() }, true)
        }
        Err(error) => return Err(error),
    };
    spec.enabled |= arguments.enable && server.spec.enabled;
    let body = json!({"spec": spec, "secrets": entry.secret_values()});
    let entry_errors = [
        Code::StdioForbidden,
        Code::SecretForbidden,
        Code::TooLarge,
        Code::Conflict,
        Code::InvalidManifest,
        Code::InvalidRequest,
    ];
    // The limits are in force before the server is.
    let save = async {
        if let Some(policy) = policy(entry) {
            client.post(&["apply"]).json(&policy).send().await?;
        }
        client.put(&path).json(&body).send().await
    };
    match save.await {
        Err(error) if has_code(&error, &entry_errors) => Ok(Err(error.to_string())),
        outcome => outcome.map(|_| Ok(is_new)),
    }
}
