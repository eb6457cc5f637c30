//! Lookups: their API, their sources and the queries that read them.

use serde_json::{Value as Json, json};

use crate::harness::{Reply, Server, assert_mentions, eventually, lines, task};

const LOOKUPS: &str = "/druid/coordinator/v1/lookups";

fn put(server: &Server, version: &str, factory: Json) -> Reply {
    server.post(
        &format!("{LOOKUPS}/config/__default/names"),
        &json!({"version": version, "lookupExtractorFactory": factory}),
    )
}

fn of_file(server: &Server, name: &str, parse_spec: Json) -> Json {
    let uri = format!("file:{}", server.folder.path().join(name).display());
    let namespace = json!({"type": "uri", "uri": uri, "namespaceParseSpec": parse_spec, "pollPeriod": "PT0.1S"});
    json!({"type": "cachedNamespace", "extractionNamespace": namespace})
}

fn entries(server: &Server) -> Json {
    server.sql("SELECT k, v FROM lookup.names ORDER BY k")
}

fn reading_files() -> Server {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("files")).unwrap();
    Server::start_in(folder, &["--allow-read", "files"])
}

#[test]
fn a_map_is_read_by_every_kind_of_query_and_outlives_a_restart() {
    let mut server = Server::start(&[]);
    let rows = ["fr", "de", "fr", "xx"].map(|code| json!({"ts": "2024-01-01", "code": code}));
    server.load(&task("t", &lines(rows), json!({}))).unwrap();
    assert_eq!(put(&server, "1", json!({"type": "map", "map": {"fr": "France", "de": "Germany"}})).status, 202);
    server.restart();

    let counts = json!([[null, 1], ["France", 2], ["Germany", 1]]);
    assert_eq!(server.sql("SELECT LOOKUP(code, 'names'), COUNT(*) FROM t GROUP BY 1 ORDER BY 1"), counts);
    assert_eq!(
        server.sql("SELECT v, COUNT(*) FROM t LEFT JOIN lookup.names ON code = k GROUP BY 1 ORDER BY 1"),
        counts
    );
    assert_eq!(server.sql("SELECT COUNT(*) FROM t WHERE LOOKUP(code, 'names', '?') IN ('?', 'Germany')"), json!([[2]]));
    let dimension = json!({"type": "lookup", "dimension": "code", "outputName": "name", "name": "names", "retainMissingValue": true});
    let query = json!({"queryType": "groupBy", "dataSource": "t", "intervals": "2024/2025", "granularity": "all",
        "dimensions": [dimension], "context": {"resultAsArray": true}});
    assert_eq!(server.post("/druid/v2", &query).ok(), json!([["France"], ["Germany"], ["xx"]]));
    assert_eq!(server.get("/druid/v1/lookups/introspect/names/keys").ok(), json!(["de", "fr"]));
    assert_eq!(server.get(&format!("{LOOKUPS}/status")).ok(), json!({"__default": {"names": {"loaded": true}}}));
}

#[test]
fn only_a_later_version_replaces_a_lookup_and_a_deleted_one_is_an_error() {
    let (server, map) = (Server::start(&[]), |value: &str| json!({"type": "map", "map": {"k": value}}));
    assert_eq!(put(&server, "v2", map("old")).status, 202);
    assert_mentions(&put(&server, "v1", map("older")).text, &["v1", "v2"]);
    assert_eq!(entries(&server), json!([["k", "old"]]));
    assert_eq!(put(&server, "v3", map("new")).status, 202);
    assert_eq!(entries(&server), json!([["k", "new"]]));
    assert_eq!(server.get(&format!("{LOOKUPS}/config/__default")).ok(), json!(["names"]));

    assert_eq!(server.send("DELETE", &format!("{LOOKUPS}/config/__default/names"), &[], &[]).status, 202);
    assert_eq!(server.get(&format!("{LOOKUPS}/config/__default/names")).status, 404);
    assert_mentions(&server.query("SELECT LOOKUP('k', 'names')", json!({})).message(), &["[names]"]);
}

#[test]
fn each_format_of_file_gives_the_same_table() {
    let server = reading_files();
    let files = [
        ("id,name\r\n1,\"a, b\"\r\n\r\n2,c\r\n", json!({"format": "csv", "hasHeaderRow": true})),
        (
            "x|a, b|1\nx|c|2",
            json!({"format": "tsv", "delimiter": "|", "columns": ["x", "v", "k"], "keyColumn": "k", "valueColumn": "v"}),
        ),
        (
            "{\"k\":1,\"v\":\"a, b\"}\n{\"k\":2,\"v\":\"c\"}",
            json!({"format": "customJson", "keyFieldName": "k", "valueFieldName": "v"}),
        ),
        ("{\"1\":\"a, b\"}\n{\"2\":\"c\"}", json!({"format": "simpleJson"})),
    ];
    for (index, (text, parse_spec)) in files.into_iter().enumerate() {
        let name = format!("files/{index}");
        server.write(&name, text);
        assert_eq!(put(&server, &name, of_file(&server, &name, parse_spec)).status, 202);
        assert_eq!(entries(&server), json!([["1", "a, b"], ["2", "c"]]), "{text}");
    }
}

#[test]
fn a_changed_file_is_read_again_and_a_broken_one_leaves_the_last_table() {
    let server = reading_files();
    server.write("files/f", r#"{"k": "first"}"#);
    assert_eq!(put(&server, "1", of_file(&server, "files/f", json!({"format": "simpleJson"}))).status, 202);
    server.write("files/f", r#"{"k": "the second"}"#);
    eventually("the change", || (entries(&server) == json!([["k", "the second"]])).then_some(()));
    server.write("files/f", r#"{"k": "third"} {"#);
    let status = || server.get(&format!("{LOOKUPS}/status/__default/names")).ok();
    let error = eventually("the error", || status()["error"].as_str().map(str::to_owned));
    assert_mentions(&error, &["files/f"]);
    assert_eq!(entries(&server), json!([["k", "the second"]]));
}

#[test]
fn a_file_that_the_server_may_not_read_is_refused() {
    let server = reading_files();
    server.write("private", r#"{"k": "secret"}"#);
    let reply = put(&server, "1", of_file(&server, "private", json!({"format": "simpleJson"})));
    assert_mentions(&reply.text, &["--allow-read"]);
    assert_eq!(server.get(&format!("{LOOKUPS}/config/all")).ok(), json!({}));
}
