//! `ogham sql`.

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use comfy_table::{CellAlignment, Table, presets};
use ogham_types::json::text_of;
use ogham_types::{Error, Result};
use rustyline::error::ReadlineError;
use serde_json::{Map, Value as Json, json};

use crate::client::{Client, Connection, cut_short, read_json};
use crate::ingest::{follow, print_ledger};

const TASK_ROUTE: &str = "/druid/v2/sql/task";
const HELP: &str = "End a query with a semicolon.\n  \\d        list the datasources\n  \\d NAME   list a datasource's columns\n  \\q        quit";

#[derive(clap::Args)]
pub struct Options {
    /// Run this and exit. Without it, queries are read from standard input
    #[arg(long, short, value_name = "SQL")]
    execute: Option<String>,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// A setting for the queries' context; may repeat
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = crate::serve::key_value)]
    context: Vec<(String, String)>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    /// One object to a line
    Json,
    Csv,
    Tsv,
}

struct Shell {
    client: Client,
    format: Format,
    context: Map<String, Json>,
}

pub fn run(Options { execute, format, context, connection }: Options) -> Result<()> {
    let shell = Shell {
        client: connection.open()?,
        format,
        context: context.into_iter().map(|(key, value)| (key, value.into())).collect(),
    };
    let script = match execute {
        Some(script) => script,
        None if io::stdin().is_terminal() => return shell.converse(),
        None => io::read_to_string(io::stdin())
            .map_err(|error| Error::invalid(format!("cannot read standard input: {error}")))?,
    };
    let (statements, rest) = split_statements(&script);
    statements
        .into_iter()
        .chain([rest])
        .filter(|statement| !statement.is_empty())
        .try_for_each(|statement| shell.execute(statement))
}

impl Shell {
    fn converse(&self) -> Result<()> {
        let failed = |error: ReadlineError| Error::invalid(format!("cannot use the terminal: {error}"));
        let mut editor = rustyline::DefaultEditor::new().map_err(failed)?;
        let history = std::env::home_dir().map(|home: PathBuf| home.join(".ogham_history"));
        if let Some(Err(error)) = history.as_ref().filter(|path| path.exists()).map(|path| editor.load_history(path)) {
            eprintln!("warning: cannot read the history: {error}");
        }
        println!("{HELP}");
        let mut pending = String::new();
        loop {
            match editor.readline(if pending.is_empty() { "ogham> " } else { "  ...> " }) {
                Ok(line) if pending.is_empty() && matches!(line.trim(), "\\q" | "quit" | "exit") => return Ok(()),
                Ok(line) => pending = format!("{pending}{line}\n"),
                Err(ReadlineError::Interrupted) => pending.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(failed(error)),
            }
            let (statements, rest) = split_statements(&pending);
            for statement in statements.into_iter().filter(|statement| !statement.is_empty()) {
                editor
                    .add_history_entry(if statement.starts_with('\\') {
                        statement.to_owned()
                    } else {
                        format!("{statement};")
                    })
                    .map_err(failed)?;
                if let Some(Err(error)) = history.as_ref().map(|path| editor.append_history(path)) {
                    eprintln!("warning: cannot save the history: {error}");
                }
                if let Err(error) = self.execute(statement) {
                    eprintln!("error: {error}");
                }
            }
            pending = if rest.is_empty() { String::new() } else { format!("{rest}\n") };
        }
    }

    fn execute(&self, statement: &str) -> Result<()> {
        let (command, name) = statement
            .split_once(' ')
            .map_or((statement, ""), |(command, name)| (command, name.trim().trim_matches('"')));
        match (command, name) {
            ("\\d", "") => {
                self.query("SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = 'druid'", &[])
            }
            ("\\d", name) => self.query(
                "SELECT COLUMN_NAME, DATA_TYPE FROM INFORMATION_SCHEMA.COLUMNS \
                 WHERE (TABLE_SCHEMA = 'druid' AND TABLE_NAME = ?) OR TABLE_SCHEMA || '.' || TABLE_NAME = ?",
                &[name, name],
            ),
            _ if command.starts_with('\\') => Err(Error::invalid(format!("there is no command {command}. {HELP}"))),
            _ => self.query(statement, &[]),
        }
    }

    fn query(&self, sql: &str, parameters: &[&str]) -> Result<()> {
        let started = Instant::now();
        let parameters: Json = parameters.iter().map(|value| json!({"type": "VARCHAR", "value": value})).collect();
        let request = json!({
            "query": sql, "parameters": parameters, "context": self.context,
            "resultFormat": "arrayLines", "header": true, "sqlTypesHeader": true,
        });
        let post = |path| self.client.post(path, request.to_string().as_bytes());
        let lines = match post("/druid/v2/sql") {
            // Only the server parses SQL.
            Err(error) if error.message.ends_with(&format!("post them to {TASK_ROUTE}")) => {
                let task = &read_json(post(TASK_ROUTE)?)?["taskId"];
                return follow(&self.client, task).map(|report| print_ledger(&report));
            }
            reply => BufReader::new(reply?).lines(),
        };
        let mut rows = lines
            .filter(|line| !line.as_ref().is_ok_and(String::is_empty))
            .map(|line| serde_json::from_str::<Vec<Json>>(&line.map_err(cut_short)?).map_err(cut_short));
        let mut header = || {
            Ok::<Vec<String>, Error>(
                rows.next().ok_or_else(|| cut_short("it has no header"))??.iter().map(text_of).collect(),
            )
        };
        let (names, types) = (header()?, header()?);

        if self.format == Format::Table {
            let cells = |row: Vec<Json>| {
                row.iter().map(|value| if value.is_null() { "NULL".into() } else { text_of(value) }).collect()
            };
            let rows: Vec<Vec<String>> = rows.map(|row| row.map(cells)).collect::<Result<_>>()?;
            let summary =
                format!("{} row{} in {:.1?}", rows.len(), if rows.len() == 1 { "" } else { "s" }, started.elapsed());
            let is_number: Vec<bool> =
                types.iter().map(|ty| matches!(ty.as_str(), "BIGINT" | "FLOAT" | "DOUBLE")).collect();
            print_line(&table(&names, rows, &is_number))?;
            eprintln!("{summary}");
            return Ok(());
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let separator = if self.format == Format::Csv { "," } else { "\t" };
        let delimited = |row: &[Json]| {
            row.iter().map(|value| spreadsheet_field(value, separator)).collect::<Vec<_>>().join(separator)
        };
        if self.format != Format::Json {
            printed(writeln!(out, "{}", delimited(&names.iter().map(|name| json!(name)).collect::<Vec<_>>())))?;
        }
        for row in rows {
            let line = if self.format == Format::Json {
                names.iter().cloned().zip(row?).collect::<Json>().to_string()
            } else {
                delimited(&row?)
            };
            printed(writeln!(out, "{line}"))?;
        }
        printed(out.flush())
    }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe in front.
fn spreadsheet_field(value: &Json, separator: &str) -> String {
    let mut field = if value.is_null() { String::new() } else { text_of(value) };
    if field.starts_with(['=', '+', '-', '@', '\t', '\r']) && field.parse::<f64>().is_err() {
        field.insert(0, '\'');
    }
    if field.contains(separator) || field.contains(['"', '\n', '\r']) || *value == "" {
        format!("\"{}\"", field.replace('"', "\"\""))
    } else {
        field
    }
}

/// Control characters are shown as escapes, so that a value cannot drive the terminal.
pub fn table(names: &[String], rows: Vec<Vec<String>>, is_number: &[bool]) -> String {
    let visible = |cell: &String| -> String {
        cell.chars()
            .map(|char| if char.is_control() { char.escape_default().to_string() } else { char.to_string() })
            .collect()
    };
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(names.iter().map(visible));
    table.add_rows(rows.iter().map(|row| row.iter().map(visible)));
    table
        .column_iter_mut()
        .zip(is_number)
        .filter(|(_, is_number)| **is_number)
        .for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

pub fn print_line(line: &str) -> Result<()> {
    printed(writeln!(io::stdout(), "{line}"))
}

/// A reader such as `head` may have seen enough, which ends the program quietly.
fn printed(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        _ => outcome.map_err(|error| Error::invalid(format!("cannot write the result: {error}"))),
    }
}

/// The statements that are complete, and the text after them. A backslash command ends with its line.
fn split_statements(script: &str) -> (Vec<&str>, &str) {
    let (mut statements, mut start, mut position, mut has_sql) = (Vec::new(), 0, 0, false);
    let mut part_start = 0;
    while let Some(char) = script[position..].chars().next() {
        let rest = &script[position..];
        let through = |opening: &str, closing: &str| {
            rest[opening.len()..].find(closing).map(|end| opening.len() + end + closing.len())
        };
        let (length, is_comment) = match char {
            '\'' | '"' => (through(&rest[..1], &rest[..1]), false),
            '-' if rest.starts_with("--") => (through("--", "\n").or(Some(rest.len())), true),
            '/' if rest.starts_with("/*") => (through("/*", "*/"), true),
            '\\' if !has_sql => (through("\\", "\n").or(Some(rest.len())), false),
            _ => (Some(char.len_utf8()), char.is_whitespace()),
        };
        let Some(length) = length else { return (statements, script[start..].trim()) };
        // A setting is sent with the query that follows it.
        let is_setting =
            || script[part_start..].trim_start().get(..4).is_some_and(|word| word.eq_ignore_ascii_case("SET "));
        if char == ';' && is_setting() {
            part_start = position + length;
        } else if char == ';' || (char == '\\' && !has_sql) {
            statements.push(if has_sql {
                script[start..position].trim()
            } else {
                rest[..length].trim().trim_end_matches(';')
            });
            (start, part_start, has_sql) = (position + length, position + length, false);
        } else {
            has_sql |= !is_comment;
        }
        position += length;
    }
    (statements, if has_sql { script[start..].trim() } else { "" })
}
