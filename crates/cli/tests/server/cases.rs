//! Runs the files in `tests/cases`, with pushdown on and off. `REWRITE=1` rewrites their answers: read the diff.
//!
//! Blank lines separate the cases. Each has comments, a command, its text, `----` and the answer. The commands are
//! `task` (a spec, or the name of one in `examples/`), `sql` and `insert` (each with an optional context), `request` (a
//! whole body for the SQL route), `sample` and `native`.

use serde_json::{Value as Json, json};

use crate::harness::{Reply, Server, merged, repository};

fn run_file(name: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository().join("examples"), folder.path().join("examples")).unwrap();
    let server = Server::start_in(folder, &["--allow-read", "examples"]);
    let path = repository().join("crates/cli/tests/cases").join(name);
    let (mut rewritten, mut failures) = (Vec::new(), Vec::new());
    for case in std::fs::read_to_string(&path).unwrap().trim_end().split("\n\n") {
        let (question, expected) = case.split_once("\n----").unwrap_or((case, ""));
        let text = question.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
        let (command, text) = text.split_once('\n').unwrap();
        let answers: Vec<String> = match command.split_once(' ').unwrap_or((command, "{}")) {
            ("task", _) => vec![load(&server, text)],
            ("insert", context) => vec![finish(
                &server,
                server.post("/druid/v2/sql/task", &json!({"query": text, "context": parse(context)})),
                "taskId",
            )],
            ("sample", _) => vec![server.post("/druid/indexer/v1/sampler", &parse(text)).text],
            (command, context) => [true, false]
                .map(|pushdown| ask(&server, command, text, merged(parse(context), json!({"pushdown": pushdown}))))
                .into(),
        };
        let expected =
            if std::env::var_os("REWRITE").is_some() { &answers[0] } else { expected.trim_start_matches('\n') };
        failures.extend(
            answers
                .iter()
                .filter(|answer| *answer != expected)
                .map(|answer| format!("{question}\nexpected:\n{expected}\ngot:\n{answer}\n")),
        );
        rewritten.push(format!("{question}\n----\n{}", answers[0]).trim_end().to_owned());
    }
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(path, rewritten.join("\n\n") + "\n").unwrap();
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn parse(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn load(server: &Server, text: &str) -> String {
    let spec =
        if text.starts_with('{') { text.to_owned() } else { std::fs::read_to_string(repository().join(text)).unwrap() };
    finish(server, server.post("/druid/indexer/v1/task", &parse(&spec)), "task")
}

/// Waits for the task whose id the reply has under `key`.
fn finish(server: &Server, reply: Reply, key: &str) -> String {
    let Some(id) = reply.json()[key].as_str().map(str::to_owned) else { return failure(&reply) };
    match server.wait_for(&format!("/druid/indexer/v1/task/{id}")) {
        Ok(report) => format!("{} read, {} stored", report["ledger"]["read"], report["ledger"]["stored"]),
        Err(error) => format!("failed: {error}"),
    }
}

fn ask(server: &Server, command: &str, text: &str, context: Json) -> String {
    let (path, request) = match command {
        "sql" => ("/druid/v2/sql", json!({"query": text, "resultFormat": "arrayLines", "header": true})),
        "request" => ("/druid/v2/sql", parse(text)),
        "native" => ("/druid/v2", parse(text)),
        other => panic!("there is no command {other}"),
    };
    let reply = server.post(path, &merged(request, json!({"context": context})));
    match (reply.status, command) {
        (200, "native") => reply.json().as_array().unwrap().iter().map(Json::to_string).collect::<Vec<_>>().join("\n"),
        (200, _) => reply.text.trim_end().to_owned(),
        _ => failure(&reply),
    }
}

fn failure(reply: &Reply) -> String {
    format!("{} {}", reply.status, reply.message())
}

#[test]
fn sql() {
    run_file("sql.txt");
}

#[test]
fn sql_errors() {
    run_file("sql-errors.txt");
}

#[test]
fn scalar() {
    run_file("scalar.txt");
}

#[test]
fn native() {
    run_file("native.txt");
}

#[test]
fn sketches() {
    run_file("sketches.txt");
}

#[test]
fn inserts() {
    run_file("inserts.txt");
}

#[test]
fn specs() {
    run_file("specs.txt");
}

#[test]
fn relational() {
    run_file("relational.txt");
}

#[test]
fn nested() {
    run_file("nested.txt");
}
