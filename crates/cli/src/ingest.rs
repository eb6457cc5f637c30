//! `ogham ingest`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use ogham_types::{Error, Result, path_segment};
use serde_json::Value as Json;

use crate::client::{Client, Connection, read_json};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: crate::upload::Files,
    /// A task's spec to run in place of files. Paths in it are the server's
    #[arg(long, short, value_name = "SPEC")]
    file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(options: Options) -> Result<()> {
    let client = options.connection.open()?;
    let (spec, uploaded) = match &options.file {
        Some(path) => (crate::serve::read_text(path)?, None),
        None => options.files.upload(&client).map(|(spec, uploaded)| (format!("{spec:#}"), Some(uploaded)))?,
    };
    if options.files.dry_run {
        println!("{spec}");
        return Ok(());
    }
    let report = run_task(&client, spec.trim_start_matches('\u{feff}').as_bytes()).map_err(|mut error| {
        if let Some(advice) = error.message.rfind(" (to skip bad rows").filter(|_| uploaded.is_some()) {
            error.message.replace_range(advice.., ". No row was loaded");
        }
        error
    })?;
    print_ledger(&report);
    Ok(())
}

pub fn print_ledger(report: &Json) {
    for warning in report["warnings"].as_array().into_iter().flatten().filter_map(Json::as_str) {
        eprintln!("warning: {warning}");
    }
    let ledger = &report["ledger"];
    println!(
        "{} rows read = {} stored + {} rolled up + {} filtered + {} outside the intervals + {} rejected",
        ledger["read"],
        ledger["stored"],
        ledger["rolledUp"],
        ledger["filtered"],
        ledger["outsideIntervals"],
        ledger["rejected"]
    );
    if ledger["storedWithBadCell"] != 0 {
        println!("{} rows were kept with a bad cell as null", ledger["storedWithBadCell"]);
    }
}

/// Submits a task, waits until its rows can be queried, and returns its report.
pub fn run_task(client: &Client, spec: &[u8]) -> Result<Json> {
    follow(client, &read_json(client.post("/druid/indexer/v1/task", spec)?)?["task"])
}

pub fn follow(client: &Client, id: &Json) -> Result<Json> {
    const LONGEST_PAUSE: Duration = Duration::from_millis(250);
    let id = id.as_str().ok_or_else(|| crate::client::cut_short("it names no task"))?;
    let path = format!("/druid/indexer/v1/task/{}", path_segment(id));
    let report = || {
        client.get(&format!("{path}/reports")).map(|mut reports| reports["ingestionStatsAndErrors"]["payload"].take())
    };
    let (mut pause, shows_progress) = (Duration::from_millis(2), std::io::stderr().is_terminal());
    loop {
        let status = client.get(&format!("{path}/status"))?["status"].take();
        if shows_progress {
            eprint!("\r\x1b[K");
        }
        match status["statusCode"].as_str() {
            Some("SUCCESS") => return report(),
            Some("RUNNING") if shows_progress => eprint!("{} rows read", report()?["ledger"]["read"]),
            Some("RUNNING") => {}
            _ => {
                return Err(Error::invalid(format!(
                    "task {id} failed: {}",
                    status["errorMsg"].as_str().unwrap_or("no reason was given")
                )));
            }
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
