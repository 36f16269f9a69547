//! `mcplane init`: moves the servers of a laptop's clients into mcplane.
//!
//! [`survey`] reads each client's files, and [`plan`] says what its entries would become. After the one question,
//! [`servers`] declares them and waits, [`access`] gives the client a token that reaches only its own, and [`rewrite`]
//! changes its files. The [`record`] of all that is what [`undo`] works from.

mod access;
mod config_file;
pub mod old_rules;
mod plan;
pub mod record;
mod report;
mod rewrite;
mod servers;
mod survey;
pub mod undo;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use mcplane_plan::keys;

use self::plan::ClientPlan;
use self::record::{MovedEntry, Record};
use self::servers::Servers;
use super::connect::autostart;
use crate::apps::App;
use crate::client::{Client, InstanceOptions};
use crate::local::{LastStart, data_dir, running};
use crate::options::Options;
use crate::output::{self, text};
use crate::terminal;

const QUESTION: &str = "Move these servers into mcplane? Each client may then call its own without asking you, and \
    write inside the project that it runs in.";
const NEEDS_ADMIN: &str = "nothing was changed: this instance exists already, so run this at a terminal, or give an \
    admin's token in MCPLANE_TOKEN or --token";
const NEW_NAMES: &str = "Tools have new names: in Claude Code, mcp__db__query is now mcp__mcplane__db__query. Scripts, \
    options such as --disallowedTools, and rules that you add must use the new ones.";
const FIRST_SERVER: &str = "Add one there and run `mcplane init` again, or run `mcplane serve` and find one with \
    `mcplane search`.";
const DEMO: &str = "To try mcplane with no client, follow \"Watch an injection being held\" in docs/guide-laptop.md.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The clients to set up. [default: those that are found]
    #[arg(value_name = "CLIENT")]
    clients: Vec<App>,
    /// Answer the question with yes.
    #[arg(short, long)]
    yes: bool,
    /// Say what would be done. Start nothing, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Give the clients their entries back, and take back their tokens, consent and servers.
    #[arg(long)]
    undo: bool,
}

impl Arguments {
    /// The clients that are named, or else all that pass the test.
    fn clients_or(&self, test: impl Fn(App) -> bool) -> BTreeSet<App> {
        let is_chosen = |app: &App| if self.clients.is_empty() { test(*app) } else { self.clients.contains(app) };
        App::value_variants().iter().copied().filter(is_chosen).collect()
    }
}

/// The clients for which something went wrong. The others are set up all the same.
#[derive(Default)]
struct Failures(Vec<&'static str>);

impl Failures {
    fn check<T>(&mut self, app: App, outcome: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            output::note(&format!("{}: {error:#}.", app.title()));
            self.0.push(app.title());
        };
        outcome.inspect_err(report).ok()
    }

    fn finish(self, what: &str) -> Result<()> {
        ensure!(self.0.is_empty(), "could not {what} {}", self.0.join(", "));
        Ok(())
    }
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    ensure!(
        options.instance.is_local()?,
        "init sets up the instance on this machine; for another, use `mcplane connect --print`"
    );
    if arguments.undo { undo(&arguments, &options.instance).await } else { set_up(&arguments, options).await }
}

async fn set_up(arguments: &Arguments, options: &Options) -> Result<()> {
    let instance = &options.instance;
    let data = instance.directory()?;
    let apps = arguments.clients_or(survey::is_installed);
    ensure!(
        !apps.is_empty(),
        "no client was found, after looking for {}. Name one, as in `mcplane init claude-code`.\n{DEMO}",
        titles(App::value_variants().iter().copied())
    );
    let mut failures = Failures::default();
    let read = |app| failures.check(app, survey::read(app).and_then(|survey| ClientPlan::new(survey, &data)));
    let mut plans: Vec<_> = apps.into_iter().filter_map(read).collect();
    for note in plans.iter().flat_map(|plan| &plan.survey.notes).collect::<BTreeSet<_>>() {
        output::note(note);
    }
    let earlier = Record::read(&data)?;
    // A client that was only found, and has nothing to move, is left alone.
    let is_wanted = |plan: &ClientPlan| {
        plan.moving().next().is_some() || earlier.has(plan.app()) || arguments.clients.contains(&plan.app())
    };
    let has_moves = plans.iter().any(|plan| plan.moving().next().is_some());
    // With nothing to move, an admin's run still renews tokens and hooks. Anyone else's has nothing to do.
    let is_set_up = |plan: &ClientPlan| earlier.has(plan.app()) || !is_wanted(plan);
    let is_done = !has_moves && !instance.can_be_admin() && plans.iter().all(is_set_up);
    if arguments.dry_run || is_done || !plans.iter().any(is_wanted) {
        report::print(options.output, &plans, false)?;
        output::note("Nothing was started or changed.");
        if earlier.clients.is_empty() && !plans.is_empty() && plans.iter().all(|plan| plan.moves.is_empty()) {
            let searched = titles(plans.iter().map(ClientPlan::app));
            output::note(&format!("No MCP server was found in the settings of {searched}.\n{FIRST_SERVER}\n{DEMO}"));
        }
        return failures.finish("read the settings of");
    }
    let is_new = !data.join(keys::KEY).exists();
    ensure!(is_new || instance.can_be_admin(), NEEDS_ADMIN);
    if has_moves {
        if !arguments.yes {
            report::show_plan(&plans);
        }
        terminal::confirm(QUESTION, arguments.yes)?;
    }

    let _lock = Record::lock(&data)?;
    let mut record = Record::read(&data)?;
    if data_dir::announced(&data)?.is_none() {
        LastStart::remember_environment(&data)?;
    }
    autostart::ensure_running(instance).await?;
    let (client, subject) = admin(instance, is_new).await?;
    LastStart::remember_environment(&data)?;
    instance.share_search_path()?;
    let mut servers = Servers::open(&client, &subject).await?;
    servers.start(&mut plans, &mut record).await?;
    let mut changed = Vec::new();
    for plan in plans.iter_mut().filter(|plan| is_wanted(plan)) {
        match failures.check(plan.app(), connect(&client, instance, plan, &servers, &mut record).await) {
            Some(true) => changed.push(plan.app().title()),
            Some(false) => {}
            None => plan.keep_all("the client could not be set up"),
        }
    }
    undo::servers(&client, &mut record).await?;
    report::print(options.output, &plans, true)?;
    if plans.iter().any(|plan| plan.moving().next().is_some()) {
        output::note(NEW_NAMES);
    }
    if changed.is_empty() {
        output::note("No client's file was changed.");
    } else {
        output::note(&format!(
            "Restart {}. The backups are in {}, and `mcplane init --undo` puts everything back.",
            changed.join(", "),
            record.backups().display()
        ));
    }
    failures.finish("set up")
}

fn titles(apps: impl Iterator<Item = App>) -> String {
    Vec::from_iter(apps.map(App::title)).join(", ")
}

/// Whoever has just made the instance is its admin. Also returns the admin's subject.
async fn admin(instance: &InstanceOptions, is_new: bool) -> Result<(Client, String)> {
    let client =
        Client::new(if is_new { instance.for_local_admin()? } else { instance.target(terminal::is_interactive())? })?;
    let caller = client.get(&["whoami"]).send().await?.value();
    ensure!(caller["role"] == "admin", NEEDS_ADMIN);
    Ok((client, text(&caller["subject"])))
}

/// Gives one client its access and its new entry. Returns whether one of its files was changed.
async fn connect(
    client: &Client,
    instance: &InstanceOptions,
    plan: &ClientPlan,
    servers: &Servers<'_>,
    record: &mut Record,
) -> Result<bool> {
    let app = plan.app();
    let data = instance.directory()?;
    let moved: Vec<_> = plan.moving().map(|(_, imported)| (imported.server.name(), &imported.limits)).collect();
    let others = servers.others(record);
    // Naming a server that no client has would take it from the other clients.
    let (kept, hidden) =
        if plan.was_connected { (servers.assigned(others, record), Vec::new()) } else { (Vec::new(), others) };
    let own = &mut record.client(app).servers;
    own.extend(moved.iter().map(|(name, _)| (*name).to_owned()).chain(kept.clone()));
    let longest_call = servers.longest_call(own);
    record.save()?;
    access::grant(client, app, &moved, &kept, &hidden).await?;
    access::issue_tokens(client, instance, app, record).await?;
    let has_new_entry = rewrite::entries(plan, &data, longest_call, record)?;
    record_entries(client, plan, servers, record).await?;
    let has_new_rule = rewrite::own_tool(plan, record).unwrap_or_else(|error| {
        output::note(&format!("{} will ask before it reads a server's instructions: {error:#}.", app.title()));
        false
    });
    let has_new_hook = rewrite::hook(app, &data, record).unwrap_or_else(|error| {
        output::note(&format!("{} works without its hook, which could not be installed: {error:#}.", app.title()));
        false
    });
    warn_of_tool_limit(client, app).await;
    Ok(has_new_entry || has_new_rule || has_new_hook)
}

/// An entry that was added again replaces the earlier one, so the client gives up the server that it had for that.
async fn record_entries(client: &Client, plan: &ClientPlan, servers: &Servers<'_>, record: &mut Record) -> Result<()> {
    let app = plan.app();
    for (item, imported) in plan.moving() {
        let server = imported.server.name();
        let earlier = record.earlier_server(app, &item.found).map(String::from);
        if let Some(earlier) = earlier.filter(|earlier| earlier != server) {
            let is_anothers = servers.exists(&earlier) && !servers.is_inits(&earlier, record);
            access::withdraw(client, app, &earlier, is_anothers).await?;
            record.client(app).servers.remove(&earlier);
            output::note(&format!("{} now has the server {server} in place of {earlier}.", app.title()));
        }
        let entries = &mut record.client(app).entries;
        entries.retain(|entry| !entry.is_replaced_by(&item.found));
        entries.push(MovedEntry {
            name: item.found.name().into(),
            project: item.found.project.clone(),
            server: server.into(),
            tools: item.tools.clone(),
            reviewed: imported.limits.ask.clone(),
        });
    }
    record.save()
}

async fn warn_of_tool_limit(client: &Client, app: App) {
    let Some(limit) = app.tool_limit() else { return };
    let toolset = access::resource_name(app);
    let tools = client.get(&["tools"]).query(&[("toolset", toolset.as_str()), ("limit", "1000")]).all().await;
    let count = tools.map_or(0, |tools| tools.len());
    if count > limit {
        output::note(&format!(
            "Warning: {} gets {count} tools, and may use only {limit}. Leave some out of the toolset {toolset}, or give \
             it `mode: Search`.",
            app.title()
        ));
    }
}

async fn undo(arguments: &Arguments, instance: &InstanceOptions) -> Result<()> {
    let data = instance.directory()?;
    let mut record = Record::read(&data)?;
    let mut apps = arguments.clients_or(|_| true);
    apps.retain(|app| record.has(*app));
    // A run that was cut short may have declared servers for no client.
    if apps.is_empty() && (record.servers.is_empty() || !record.clients.is_empty()) {
        return output::print("There is nothing to undo.");
    }
    if arguments.dry_run {
        let files = apps.iter().flat_map(|app| record.client(*app).changes.clone()).map(|change| change.path);
        let lines =
            files.collect::<BTreeSet<_>>().into_iter().map(|file| format!("Would restore {}.\n", file.display()));
        return output::print(&lines.collect::<String>());
    }
    ensure!(instance.can_be_admin(), NEEDS_ADMIN);
    let _lock = Record::lock(&data)?;
    let mut record = Record::read(&data)?;
    let was_running = data_dir::announced(&data)?.is_some();
    // The files are put back even if the instance no longer starts, since that is when they are needed most.
    let client = match autostart::ensure_running(instance).await {
        Ok(()) => Ok(admin(instance, false).await?.0),
        Err(error) => Err(error),
    };
    let mut failures = Failures::default();
    for app in apps {
        let outcome = undo_client(client.as_ref(), &data, app, &mut record).await;
        if failures.check(app, outcome).is_some() {
            output::print(&format!("{} has its own entries again. Restart it.", app.title()))?;
        }
    }
    if let Ok(client) = &client {
        undo::servers(client, &mut record).await?;
        let is_unused = record.clients.is_empty() && servers::list(client).await?.is_empty();
        if (is_unused || !was_running) && autostart::has_started_instance(&data) {
            running::stop(&data).await?;
            output::print("The instance has stopped.")?;
        }
    }
    failures.finish("undo all for")
}

async fn undo_client(
    client: Result<&Client, &anyhow::Error>,
    data: &Path,
    app: App,
    record: &mut Record,
) -> Result<()> {
    undo::files(app, record)?;
    let client =
        client.map_err(|error| anyhow!("its files are restored, but its tokens are not revoked: {error:#}"))?;
    access::take_back(client, data, app, &record.client(app).tokens).await?;
    record.clients.remove(app.name());
    record.save()
}
