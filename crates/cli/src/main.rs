//! The `ogham` command.

mod client;
mod demo;
mod ingest;
mod inspect;
mod push;
mod serve;
mod shell;
mod upload;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use ogham_types::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A real-time analytics database that speaks Apache Druid's API
#[derive(Parser)]
#[command(name = "ogham", version)]
enum Command {
    /// Start a server on a scratch folder, with generated events to query
    Demo(demo::Options),
    /// Start the server
    Serve(serve::Options),
    /// Run SQL, in a shell or from the command line
    Sql(shell::Options),
    /// Load files, or submit an ingestion task, and wait for the rows
    Ingest(ingest::Options),
    /// Stream JSON or CSV from standard input into a datasource
    Push(push::Options),
    /// Print a segment's columns, encodings and sizes, and check it
    Inspect(inspect::Options),
}

fn main() -> ExitCode {
    // The next query is likely to need the last one's memory, and pages fresh from the system are slow to touch.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10_000);
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    match Command::parse() {
        Command::Demo(options) => demo::run(options),
        Command::Serve(options) => serve::run(with_config_file(options)?),
        Command::Sql(options) => shell::run(options),
        Command::Ingest(options) => ingest::run(options),
        Command::Push(options) => push::run(options),
        Command::Inspect(options) => inspect::run(options),
    }
}

/// Parses the command line again, with the keys of the configuration file as its defaults.
fn with_config_file(options: serve::Options) -> Result<serve::Options> {
    let Some(path) = &options.config else { return Ok(options) };
    let serve = Command::command().find_subcommand("serve").expect("there is such a command").clone();
    let serve = serve::with_defaults_from(serve, path)?;
    let matches = serve.get_matches_from(std::env::args_os().skip(1));
    Ok(serve::Options::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
}
