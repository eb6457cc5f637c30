use std::io::Write;
use std::process::{Output, Stdio};

use serde_json::{Value as Json, json};

use crate::harness::{SUPERVISORS, Server, assert_mentions, eventually, lines, ogham};

const DAY: &str = "2024-01-01T00:00:00.000Z";

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn push_command(server: &Server, input: &str) -> Output {
    let mut command = ogham();
    let mut child =
        command.args(["push", "t", "--url", &server.url]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The command stops reading at a bad row.
    drop(child.stdin.take().unwrap().write_all(input.as_bytes()));
    child.wait_with_output().unwrap()
}

#[test]
fn every_form_of_a_push_gives_the_same_rows() {
    let server = Server::start(&[]);
    let json_lines = r#"{"timestamp": "2024-01-01", "page": "a", "n": 1}
        {"timestamp": 1704067200000, "page": "b,c", "n": 2}"#;
    let forms = [
        ("", "application/json", json_lines.as_bytes().to_vec()),
        ("?async=true", "text/plain", gzipped(json_lines.as_bytes())),
        ("", "application/json", format!("[{}]", json_lines.replace("timestamp", "__time").replace('\n', ",")).into()),
        ("", "text/csv", b"time,page,n\r\n2024-01-01,a,1\r\n2024-01-01,\"b,c\",2\r\n".to_vec()),
        ("", "text/csv", b"\xef\xbb\xbfViews\n\nTime;page;n\n2024-01-01;a;1\n\n2024-01-01;b,c;2".to_vec()),
        ("?timeColumn=at&timeFormat=d/M/yyyy", "text/csv", b"at,page,n\n1/1/2024,a,1\n1/1/2024,\"b,c\",2".to_vec()),
    ];
    for (table, (parameters, content_type, body)) in forms.iter().enumerate() {
        let path = format!("/v1/post/t{table}{parameters}");
        let reply = server.send("POST", &path, &[("Content-Type", content_type)], body);
        assert_eq!(reply.ok()["result"], json!({"received": 2, "sent": 2}));
        assert_eq!(server.sql(&format!("SELECT * FROM t{table}")), json!([[DAY, "a", 1], [DAY, "b,c", 2]]), "{table}");
    }
}

#[test]
fn a_push_with_a_bad_row_is_refused_whole() {
    let server = Server::start(&[]);
    for (bad, parts) in [
        ("{oops", &["line 2", "malformed JSON"][..]),
        (r#"{"time": "someday"}"#, &["line 2", "[someday]"]),
        (r#"{"when": "2024-01-01"}"#, &["line 2", "timeColumn"]),
    ] {
        let reply = server.push("t", None, &format!("{{\"time\": \"2024-01-01\"}}\n{bad}\n"));
        assert_eq!(reply.status, 400);
        assert_mentions(&reply.text, parts);
    }
    assert_eq!(server.get("/druid/coordinator/v1/loadstatus").ok(), json!({}));
}

#[test]
fn a_repeated_key_adds_nothing_and_another_body_conflicts() {
    let mut server = Server::start(&[]);
    let body = r#"{"time": "2024-01-01", "n": 1}"#;
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| server.push("t", Some("k"), body).ok()))));
    server.restart();
    assert_eq!(server.push("t", Some("k"), body).ok(), json!({"result": {"received": 1, "sent": 1}}));
    assert_eq!(server.push("t", Some("k"), &body.replace("1}", "2}")).status, 409);
    server.push("other", Some("k"), body).ok();
    assert_eq!(server.sql("SELECT n FROM t"), json!([[1]]));
    assert_eq!(server.sql("SELECT n FROM other"), json!([[1]]));
}

#[test]
fn small_pushes_end_as_one_file_for_each_time_chunk_with_every_column() {
    let mut server = Server::start(&[]);
    for n in 0..150 {
        let price = if n < 100 { json!(1) } else { json!(0.5) };
        let row = json!({"time": format!("2024-01-0{}", 1 + n % 2), "price": price, format!("c{}", n / 50): "x"});
        server.push("t", None, &row.to_string()).ok();
    }
    let query = "SELECT COUNT(*), SUM(price), COUNT(c0), COUNT(c1), COUNT(c2) FROM t";
    assert_eq!(server.sql(query), json!([[150, 125.0, 50, 50, 50]]));
    // Whole and fractional prices stay apart, since a long may not fit in a double.
    let merged = || server.sql("SELECT COUNT(*), SUM(is_realtime) FROM sys.segments") == json!([[4, 0]]);
    eventually("merging", || (merged() && server.segment_files().len() == 4).then_some(()));
    server.restart();
    assert_eq!(server.sql(query), json!([[150, 125.0, 50, 50, 50]]));
}

#[test]
fn an_http_supervisor_shapes_pushes_and_rolls_them_up() {
    let mut server = Server::start(&[]);
    let schema = json!({
        "dataSource": "t",
        "timestampSpec": {"column": "ts"},
        "dimensionsSpec": {"dimensions": ["page"]},
        "metricsSpec": [{"type": "count", "name": "views"}, {"type": "longMax", "name": "most", "fieldName": "n"}],
        "granularitySpec": {"queryGranularity": "day", "intervals": ["2024/2025"]},
    });
    server.post(SUPERVISORS, &json!({"type": "http", "spec": {"dataSchema": schema}})).ok();
    server.restart();
    for n in 0..3 {
        let body = lines(["2024-01-01T10:00", "2023-01-01"].map(|ts| json!({"ts": ts, "page": "a", "n": n})));
        assert_eq!(server.push("t", None, &body).ok(), json!({"result": {"received": 2, "sent": 1}}));
    }
    eventually("rolling up", || (server.sql("SELECT * FROM t") == json!([[DAY, "a", 3, 2]])).then_some(()));

    server.post(&format!("{SUPERVISORS}/t/suspend"), &json!({})).ok();
    assert_mentions(&server.push("t", None, r#"{"ts": "2024-01-01"}"#).text, &["resume it"]);
    assert_eq!(server.sql("SELECT type, state, suspended FROM sys.supervisors"), json!([["http", "SUSPENDED", 1]]));
}

#[test]
fn a_body_past_the_limit_is_refused_and_full_memory_asks_for_a_retry() {
    let server = Server::start(&["--memory-limit", "100MiB"]);
    let blanks = vec![b' '; 50 << 20];
    let by_zstd = zstd::encode_all(&blanks[..], 1).unwrap();
    for (body, refusal) in [
        (gzipped(&blanks), "the body is over 640 KiB"),
        (gzipped(&by_zstd), "compressing twice"),
        (by_zstd, "the body is over 640 KiB"),
        (gzipped(b"PK\x03\x04"), "zip archive"),
    ] {
        assert_mentions(&server.send("POST", "/v1/post/t", &[], &body).text, &[refusal]);
    }

    let hold = |_| {
        let mut socket = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let head = "POST /v1/post/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 600001\r\n\r\n";
        socket.write_all(&[head.as_bytes(), &[b' '; 600_000]].concat()).unwrap();
        socket
    };
    let unfinished = [0, 1].map(hold);
    let body = format!("{}{}", r#"{"time": "2024-01-01"}"#, " ".repeat(200_000));
    std::thread::sleep(std::time::Duration::from_millis(500));
    let refusal = eventually("a refusal", || Some(server.push("t", None, &body)).filter(|reply| reply.status != 200));
    assert_eq!((refusal.status, refusal.headers["retry-after"].to_str().unwrap()), (429, "1"));
    drop(unfinished);
    eventually("room", || (server.push("t", None, &body).status == 200).then_some(()));
}

#[test]
fn the_push_command_cuts_long_input_between_records() {
    const ROWS: usize = 30_000;
    let note = "a \"quoted\", {braced}\nnote";
    let rows = || (0..ROWS).map(|n| json!({"time": "2024-01-01", "n": n, "note": note}));
    let csv: String = (0..ROWS).map(|n| format!("2024-01-01,{n},\"{}\"\n", note.replace('"', "\"\""))).collect();
    for input in [lines(rows()), format!("{:#}", rows().collect::<Json>()), format!("time,n,note\n{csv}")] {
        let server = Server::start(&[]);
        let output = push_command(&server, &input);
        assert_eq!(String::from_utf8_lossy(&output.stderr), "30000 rows pushed\n");
        let query = "SELECT note, COUNT(*), COUNT(DISTINCT n) FROM t GROUP BY 1";
        assert_eq!(server.sql(query), json!([[note, ROWS, ROWS]]));
    }

    let server = Server::start(&[]);
    let io = json!({"inputFormat": {"type": "csv", "columns": ["ts", "n", "note"]}});
    let schema = json!({"dataSource": "t", "timestampSpec": {"column": "ts"}, "granularitySpec": {"rollup": false}});
    server.post(SUPERVISORS, &json!({"type": "http", "spec": {"dataSchema": schema, "ioConfig": io}})).ok();
    assert!(push_command(&server, &csv).status.success());
    assert_eq!(server.sql("SELECT COUNT(*), COUNT(DISTINCT n) FROM t"), json!([[ROWS, ROWS]]));

    let server = Server::start(&[]);
    let output = push_command(&server, &format!("time,n,note\n{csv}never,1,x\n"));
    assert!(!output.status.success());
    let stored = format!("{} rows before line", server.sql("SELECT COUNT(*) FROM t")[0][0]);
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["line 60002", "[never]", &stored]);
}
