use std::process::Output;

use serde_json::json;

use crate::harness::{Server, assert_mentions, eventually, ogham, repository, request, spawn, task};

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_spec_is_ingested_queried_and_inspected_from_the_command_line() {
    let server = Server::start(&[]);
    server.write("examples/orders.csv", std::fs::read(repository().join("examples/orders.csv")).unwrap());
    let client =
        |args: &[&str]| ogham().args(args).args(["--url", &server.url]).current_dir(repository()).output().unwrap();
    assert_mentions(
        &printed(client(&["ingest", "--file", "examples/orders-task.json"])),
        &["10 rows read = 6 stored + 4 rolled up"],
    );

    let sql = "SELECT shop, SUM(orders) AS n FROM orders GROUP BY 1";
    assert_mentions(&printed(client(&["sql", "-e", sql])), &["│ shop", "│ Cork ", " 6 │"]);
    assert_eq!(
        printed(client(&["sql", "--format", "json", "-e", sql])),
        "{\"shop\":\"Cork\",\"n\":6}\n{\"shop\":\"Galway\",\"n\":4}\n"
    );
    let script = "\\d\nSELECT ';' AS a, '=1+1' AS b, -1 AS c, NULL AS d; -- the end;";
    assert_eq!(
        printed(client(&["sql", "--format", "csv", "-e", script])),
        "TABLE_NAME\norders\na,b,c,d\n;,'=1+1,-1,\n"
    );
    let script = "SET sqlTimeZone = '+01:00'; SELECT EXTRACT(HOUR FROM MILLIS_TO_TIMESTAMP(0)) AS h";
    assert_eq!(printed(client(&["sql", "--format", "csv", "-e", script])), "h\n1\n");
    assert!(!client(&["sql", "-e", "SELECT nothing"]).status.success());
    let insert = "INSERT INTO shops SELECT DISTINCT shop FROM orders WHERE FALSE PARTITIONED BY ALL";
    assert_mentions(&printed(client(&["sql", "-e", insert])), &["0 stored"]);

    let file = server.segment_files().pop().unwrap();
    assert_mentions(
        &printed(ogham().arg("inspect").arg(&file).output().unwrap()),
        &["shop", "COMPLEX<hyperUnique>", "Every checksum is right"],
    );
    assert!(!ogham().arg("inspect").arg(repository().join("examples/orders.csv")).output().unwrap().status.success());
}

#[test]
fn a_failed_task_fails_the_command() {
    let server = Server::start(&[]);
    server.write("spec.json", task("t", "not JSON", json!({})).to_string());
    let output = ogham()
        .args(["ingest", "--url", &server.url, "--file", "spec.json"])
        .current_dir(&server.folder)
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["line 1", "malformed JSON"]);
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_configuration_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("ogham.toml"),
        "memory-limit = '100MiB'\n[query-context]\nsqlTimeZone = '+01:00'\n",
    )
    .unwrap();
    let mut server = Server::start_in(folder, &["--config", "ogham.toml"]);
    assert_eq!(server.sql("SELECT MILLIS_TO_TIMESTAMP(0)"), json!([["1970-01-01T01:00:00.000+01:00"]]));
    assert_eq!(server.get("/status").ok()["memory"]["maxMemory"], 100 << 20);
    server.restart_with(&[("OGHAM_MEMORY_LIMIT", "200MiB"), ("OGHAM_LISTEN", "not an address")]);
    assert_eq!(server.get("/status").ok()["memory"]["maxMemory"], 200 << 20);

    server.write("ogham.toml", "memory-limt = '1GiB'");
    let output = ogham().args(["serve", "--config", "ogham.toml"]).current_dir(&server.folder).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["did you mean [memory-limit]?"]);
}

#[test]
fn the_demo_serves_its_events_and_cleans_up_when_stopped() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut demo, url) = spawn(ogham().args(["demo", "--listen", "127.0.0.1:0"]).env("TMPDIR", scratch.path()));
    let body = json!({"query": "SELECT COUNT(*) AS n FROM pageviews"}).to_string();
    let count = || request(&format!("{url}/druid/v2/sql"), "POST", &[], body.as_bytes()).unwrap().ok()[0]["n"].as_u64();
    let first = count();
    eventually("more events", || (count() > first).then_some(()));
    std::process::Command::new("kill").arg(demo.id().to_string()).status().unwrap();
    assert!(demo.wait().unwrap().success());
    assert!(first >= Some(200_000));
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}
