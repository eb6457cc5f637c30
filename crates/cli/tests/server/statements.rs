//! Statements that run while their client is away.

use serde_json::{Value as Json, json};

use crate::harness::{Reply, Server, assert_mentions, eventually, lines};

const ROUTE: &str = "/druid/v2/sql/statements";

fn submit(server: &Server, sql: &str, context: Json) -> Reply {
    server.post(ROUTE, &json!({"query": sql, "context": context}))
}

fn path_of(submitted: Reply) -> String {
    format!("{ROUTE}/{}", submitted.ok()["queryId"].as_str().unwrap())
}

fn ended(server: &Server, path: &str) -> Json {
    eventually("the statement's end", || Some(server.get(path).ok()).filter(|status| status["state"] != "RUNNING"))
}

fn server_with_rows() -> Server {
    let server = Server::start(&[]);
    let rows = (0..25_000).map(|n| json!({"time": "2024-05-01", "n": n, "name": format!("a,{n}")}));
    server.push("t", None, &lines(rows)).ok();
    server
}

#[test]
fn a_result_is_kept_and_given_whole_or_by_pages_in_any_format() {
    let (server, sql) = (server_with_rows(), "SELECT __time, n, name, ARRAY[n] AS a FROM t ORDER BY n");
    let path = path_of(submit(&server, sql, json!({"executionMode": "async", "rowsPerPage": 12_000})));
    let (status, rows) = (ended(&server, &path), server.sql(sql).as_array().unwrap().clone());
    assert_eq!(status["schema"][0], json!({"name": "__time", "type": "TIMESTAMP", "nativeType": "LONG"}));
    let pages = status["result"]["pages"].as_array().unwrap().iter().map(|page| page["numRows"].clone());
    assert_eq!(Json::from_iter(pages), json!([12_000, 12_000, 1000]));
    assert_eq!(status["result"]["sampleRecords"], json!(rows[..100]));

    let results = |parameters: &str| server.get(&format!("{path}/results?{parameters}"));
    assert_eq!(results("resultFormat=array").ok(), json!(rows));
    assert_eq!(results("resultFormat=array&page=1").ok(), json!(rows[12_000..24_000]));
    assert_eq!(results("page=2").ok()[999]["name"], "a,24999");
    assert_mentions(&results("page=3").message(), &["no page 3", "last is 2"]);
    assert_mentions(&results("filename=a%22b").message(), &["filename", "none of"]);
    assert_eq!(server.send("DELETE", &path, &[], b"").status, 200);

    let path = path_of(submit(&server, "SELECT n FROM t WHERE n < 0", json!({})));
    assert_eq!(ended(&server, &path)["result"]["numTotalRows"], 0);
    assert_eq!(server.get(&format!("{path}/results?page=0")).ok(), json!([]));
}

#[test]
fn a_statement_is_refused_fails_or_is_cancelled_with_its_cause() {
    let server = server_with_rows();
    assert_mentions(&submit(&server, "SELECT nothing FROM t", json!({})).message(), &["[nothing] not found"]);
    assert_mentions(&submit(&server, "SELECT 1", json!({"executionMode": "SYNC"})).message(), &["ASYNC"]);
    assert_eq!(server.get(&format!("{ROUTE}/query-1")).status, 404);

    let endless = "SELECT SUM(MOD(a.n * b.n + c.n, 7)) FROM t a, t b, t c";
    let path = path_of(submit(&server, endless, json!({})));
    assert_mentions(&server.get(&format!("{path}/results")).message(), &["still running"]);
    assert_eq!(server.send("DELETE", &path, &[], b"").status, 202);
    assert_eq!(ended(&server, &path)["errorDetails"]["category"], "CANCELED");
    assert_eq!(server.get(&format!("{path}/results")).status, 404);
}

#[test]
fn an_insert_runs_as_a_task() {
    let server = server_with_rows();
    let path = path_of(submit(&server, "INSERT INTO u SELECT * FROM t WHERE n < 7 PARTITIONED BY DAY", json!({})));
    assert_eq!(ended(&server, &path)["state"], "SUCCESS");
    assert_eq!(server.sql("SELECT COUNT(*) FROM u"), json!([[7]]));
}
