//! `docs/functions.md` comes from the entries beside the functions, and its examples are run.

use ogham_functions::library::FAMILIES;

use crate::harness::{Server, repository};

#[test]
fn the_function_reference_is_current_and_its_examples_hold() {
    let server = Server::start(&[]);
    let mut page = String::from(
        "# Scalar functions\n\n<!-- Generated from crates/functions/src/library by `REWRITE=1 cargo test reference`. -->\n\n",
    );
    page += "Parameters in brackets are optional. A `zone` defaults to the query's `sqlTimeZone`. Aggregates are in [SQL](sql.md).\n";
    for (family, definitions) in FAMILIES {
        page += &format!("\n## {family}\n\n| Function | Gives | Example | Result |\n|---|---|---|---|\n");
        for definition in definitions {
            let (example, result) = definition.example;
            assert_eq!(server.sql(&format!("SELECT {example}"))[0][0].to_string(), result, "{example}");
            let others: String = definition.names[1..].iter().map(|name| format!(", `{name}`")).collect();
            let cells = [
                format!("`{}({})`{others}", definition.names[0], definition.parameters),
                definition.summary.into(),
                format!("`{example}`"),
                format!("`{result}`"),
            ];
            page += &format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
        }
    }
    let path = repository().join("docs/functions.md");
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), page, "run `REWRITE=1 cargo test reference`");
}
