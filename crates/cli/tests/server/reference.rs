//! `docs/functions.md` comes from the entries beside the functions, and its examples are run.

use ogham_functions::library::{Kind, reference};
use serde_json::Value as Json;

use crate::harness::{Server, repository};

const ROWS: &str = "(VALUES (TIMESTAMP '2024-01-01', 1, 'a'), (TIMESTAMP '2024-01-02', 2, 'b'), (TIMESTAMP '2024-01-03', 2, NULL)) AS t (__time, n, s)";
const INTRODUCTION: &str = "# Functions

<!-- Generated from crates/functions/src/library by `REWRITE=1 cargo test reference`. -->

Parameters in brackets are optional. A `zone` defaults to the query's `sqlTimeZone`. The examples of aggregates, sketches and windows
are over three rows in order of `__time`, whose `n` is 1, 2 and 2, and whose `s` is `a`, `b` and null.
";

#[test]
fn the_function_reference_is_current_and_its_examples_hold() {
    let (server, mut page, mut heading) = (Server::start(&[]), String::from(INTRODUCTION), "");
    let countries =
        serde_json::json!({"lookupExtractorFactory": {"type": "map", "map": {"fr": "France"}}, "version": "1"});
    assert_eq!(server.post("/druid/coordinator/v1/lookups/config/__default/countries", &countries).status, 202);
    for (family, kind, entry) in reference() {
        if std::mem::replace(&mut heading, family) != family {
            page += &format!("\n## {family}\n\n| Function | Gives | Example | Result |\n|---|---|---|---|\n");
        }
        let (example, result) = entry.example;
        let first_column = |rest: &str| {
            let rows = server
                .query(&format!("SELECT {example} {rest}"), serde_json::json!({"sqlStringifyArrays": false}))
                .ok();
            rows.as_array().unwrap().iter().map(|row| row[0].clone()).collect::<Json>()
        };
        let found = match kind {
            Kind::Scalar if family != "Reading sketches" => first_column("")[0].take(),
            Kind::Scalar | Kind::Aggregate => first_column(&format!("FROM {ROWS}"))[0].take(),
            Kind::Window => first_column(&format!("FROM {ROWS} ORDER BY __time")),
        };
        assert_eq!(found.to_string(), result, "{example}");
        let others: String = entry.names[1..].iter().map(|name| format!(", `{name}`")).collect();
        let cells = [
            format!("`{}({})`{others}", entry.names[0], entry.parameters),
            entry.summary.into(),
            format!("`{example}`"),
            format!("`{result}`"),
        ];
        page += &format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    }
    let path = repository().join("docs/functions.md");
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), page, "run `REWRITE=1 cargo test reference`");
}
