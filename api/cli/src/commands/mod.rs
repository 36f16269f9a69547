//! The list of commands, and the exit status.

mod accounts;
mod approvals;
mod audit;
pub mod call;
mod claim;
mod clients;
mod connect;
mod definitions;
mod explain;
mod help;
pub mod hook;
mod import;
pub mod init;
mod inspect;
mod install;
pub mod lock;
mod login;
mod logs;
mod manifests;
mod migrate;
mod registries;
mod revoke;
mod search;
mod secret;
mod stop;
mod switch;
mod test_server;
mod tokens;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::client::{Code, TransportError, has_code};
use crate::local::program;
use crate::options::{Nested, Options, ServerName};
use crate::output::{self, OutputClosed};
use crate::terminal::Declined;
use crate::{kinds, serve};

const EXIT_NEEDS_PERSON: u8 = 3;
/// What a shell reports for a program that SIGPIPE ended.
const EXIT_CLOSED_PIPE: u8 = 141;

/// A control plane and gateway for MCP servers.
#[derive(Parser)]
#[command(name = "mcplane", version)]
enum Command {
    /// Set this laptop up: move the servers of your agents and editors into mcplane.
    Init(With<init::Arguments>),
    /// Run the gateway and the servers that are declared.
    Serve(serve::Arguments),
    /// Stop the instance on this machine, with its servers.
    Stop(stop::Arguments),
    /// Create or change what manifests declare, and wait for the servers to be ready.
    Apply(With<manifests::Apply>),
    /// List servers, the instance, policies, toolsets, secrets, grants or conversations.
    Get(With<kinds::Selector>),
    /// Show a server, or anything else that `get` lists, in full.
    Describe(With<kinds::Selector>),
    /// Delete servers, policies, toolsets or secrets.
    Delete(With<manifests::Delete>),
    /// Print what a stdio server has written to its standard error.
    Logs(With<logs::Arguments>),
    /// Try whether a server starts and lists its tools, and change nothing.
    Test(With<test_server::Arguments>),
    /// Switch a server on, and wait for it to be ready.
    Enable(With<ServerName>),
    /// Switch a server off: it stops, and its tools are hidden.
    Disable(With<ServerName>),
    /// Connect to a server afresh, now.
    Reconnect(With<ServerName>),
    /// Search the registries for a server.
    Search(With<search::Arguments>),
    /// Install a server from a registry, or change the inputs of one.
    Install(With<install::Install>),
    /// Move an installed server to the latest version of its entry.
    Upgrade(With<install::Upgrade>),
    /// Declare the servers that a client's config file has, and leave the file as it is.
    Import(With<import::Arguments>),
    /// List, add, change and remove registries.
    Registry(With<Nested<registries::Action>>),
    /// Enter a secret that an agent has asked for.
    Secret(With<secret::Arguments>),
    /// Log in to a server, or give it your own key; list and remove such accounts.
    Account(With<Nested<accounts::Action>>),
    /// List the tools that you may call.
    Tools(With<inspect::Tools>),
    /// Call a tool.
    Call(With<call::Arguments>),
    /// Say why a caller can or cannot call a tool, or what a proposed policy would change.
    Explain(With<explain::Arguments>),
    /// Be a stdio MCP server in front of the instance, or print a client's configuration for that.
    Connect(With<connect::Arguments>),
    /// Tell the instance of an event in a client's chat. The client runs this.
    Hook(With<hook::Arguments>),
    /// List what is waiting for approval.
    Approvals(With<approvals::List>),
    /// Allow what an approval asks.
    Approve(With<approvals::Approve>),
    /// Refuse what an approval asks.
    Deny(With<approvals::Deny>),
    /// Take back consent or a grant.
    Revoke(With<Nested<revoke::Action>>),
    /// Clear a conversation's taint, so that its next write needs no review.
    Untaint(With<revoke::Conversation>),
    /// Show how a server's definitions differ from the pinned ones.
    Diff(With<ServerName>),
    /// Review and accept a server's changed tool definitions.
    Accept(With<definitions::Accept>),
    /// Write the digests of servers' tool definitions into their manifests.
    Lock(With<lock::Arguments>),
    /// Open the instance to other people, for good. Stdio servers stop.
    Claim(With<claim::Arguments>),
    /// Get a link that signs you in to the console or, with --url and no token, log in through a browser.
    Login(With<login::Arguments>),
    /// Create, list and revoke tokens.
    Token(With<Nested<tokens::Action>>),
    /// List the MCP clients that have logged in, and revoke them.
    Client(With<Nested<clients::Action>>),
    /// Read, follow or export the audit trail.
    Audit(With<audit::Arguments>),
    /// Copy a stopped instance's data from SQLite into PostgreSQL.
    Migrate(migrate::Arguments),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct With<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    options: Options,
}

impl<A: clap::Args> With<A> {
    fn run(self, command: impl AsyncFnOnce(A, &Options) -> Result<()>) -> Result<()> {
        match block_on(command(self.arguments, &self.options)) {
            Err(error) if error.is::<TransportError>() && self.options.instance.is_stopped() => {
                bail!("the instance has stopped")
            }
            outcome => outcome,
        }
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "mcplane", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

/// `serve` is passed in, so that this crate does not depend on the HTTP server.
pub fn run(serve: fn(serve::Arguments) -> Result<()>) -> ExitCode {
    let command = Command::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let outcome = program::restore_search_path().and_then(|()| match command {
        Command::Init(command) => command.run(init::run),
        Command::Serve(arguments) => serve(arguments),
        Command::Stop(arguments) => block_on(stop::run(arguments)),
        Command::Apply(command) => command.run(manifests::apply),
        Command::Get(command) => command.run(inspect::get),
        Command::Describe(command) => command.run(inspect::describe),
        Command::Delete(command) => command.run(manifests::delete),
        Command::Logs(command) => command.run(logs::run),
        Command::Test(command) => command.run(test_server::run),
        Command::Enable(command) => command.run(switch::enable),
        Command::Disable(command) => command.run(switch::disable),
        Command::Reconnect(command) => command.run(switch::reconnect),
        Command::Search(command) => command.run(search::run),
        Command::Install(command) => command.run(install::install),
        Command::Upgrade(command) => command.run(install::upgrade),
        Command::Import(command) => command.run(import::run),
        Command::Registry(command) => command.run(registries::run),
        Command::Secret(command) => command.run(secret::run),
        Command::Account(command) => command.run(accounts::run),
        Command::Tools(command) => command.run(inspect::tools),
        Command::Call(command) => command.run(call::run),
        Command::Explain(command) => command.run(explain::run),
        Command::Connect(command) => command.run(connect::run),
        Command::Hook(command) => command.run(hook::run),
        Command::Approvals(command) => command.run(approvals::list),
        Command::Approve(command) => command.run(approvals::approve),
        Command::Deny(command) => command.run(approvals::deny),
        Command::Revoke(command) => command.run(revoke::revoke),
        Command::Untaint(command) => command.run(revoke::untaint),
        Command::Diff(command) => command.run(definitions::diff),
        Command::Accept(command) => command.run(definitions::accept),
        Command::Lock(command) => command.run(lock::run),
        Command::Claim(command) => command.run(claim::run),
        Command::Login(command) => command.run(login::run),
        Command::Token(command) => command.run(tokens::run),
        Command::Client(command) => command.run(clients::run),
        Command::Audit(command) => command.run(audit::run),
        Command::Migrate(arguments) => block_on(migrate::run(arguments)),
        Command::Completions { shell } => completions(shell),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<OutputClosed>() => EXIT_CLOSED_PIPE.into(),
        Err(error) if error.is::<Declined>() => {
            output::note(&Declined.to_string());
            ExitCode::FAILURE
        }
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            let needs_person = has_code(&error, &[Code::PermissionRequest, Code::LoginRequired]);
            if needs_person { EXIT_NEEDS_PERSON.into() } else { ExitCode::FAILURE }
        }
    }
}
