//! Compressed files, binary formats, and sources other than local files.

use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value as Json, json};

use crate::harness::{Server, assert_mentions, lines, task};

const ROWS: i64 = 20_000;

fn json_rows() -> Vec<u8> {
    lines((0..ROWS).map(|n| json!({"ts": 1_700_000_000_000 + n, "name": format!("n{}", n * 7919 % 1000), "n": n})))
        .into_bytes()
}

fn load(server: &Server, source: Json, format: Json) -> Result<Json, String> {
    server.load(&task("t", "", json!({"ioConfig": {"inputSource": source, "inputFormat": format}})))
}

fn load_file(server: &Server, bytes: &[u8], kind: &str) -> Result<Json, String> {
    server.write("rows", bytes);
    load(server, json!({"type": "local", "files": ["rows"]}), json!({"type": kind}))
}

#[track_caller]
fn assert_whole(server: &Server, table: &str) {
    assert_eq!(
        server.sql(&format!("SELECT COUNT(*), SUM(n), COUNT(DISTINCT name) FROM {table}")),
        json!([[ROWS, ROWS * (ROWS - 1) / 2, 1000]])
    );
}

fn written<W: Write>(mut writer: W, bytes: &[u8]) -> W {
    writer.write_all(bytes).unwrap();
    writer
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn avro_rows() -> Vec<u8> {
    let fields =
        json!([{"name": "ts", "type": "long"}, {"name": "name", "type": "string"}, {"name": "n", "type": "long"}]);
    let schema = apache_avro::Schema::parse(json!({"type": "record", "name": "r", "fields": fields})).unwrap();
    let mut writer = apache_avro::Writer::with_codec(&schema, Vec::new(), apache_avro::Codec::Snappy).unwrap();
    for n in 0..ROWS {
        let fields =
            [("ts", (1_700_000_000_000 + n).into()), ("name", format!("n{}", n % 1000).into()), ("n", n.into())];
        writer
            .append_value(apache_avro::types::Value::Record(fields.map(|(name, value)| (name.into(), value)).into()))
            .unwrap();
    }
    writer.into_inner().unwrap()
}

fn orc_rows() -> Vec<u8> {
    let longs = |first: i64| Arc::new(Int64Array::from_iter_values(first..first + ROWS)) as ArrayRef;
    let names: ArrayRef = Arc::new(StringArray::from_iter_values((0..ROWS).map(|n| format!("n{}", n % 1000))));
    let (batch, mut bytes) = (
        RecordBatch::try_from_iter([("ts", longs(1_700_000_000_000)), ("name", names), ("n", longs(0))]).unwrap(),
        Vec::new(),
    );
    let mut writer = orc_rust::ArrowWriterBuilder::new(&mut bytes, batch.schema())
        .with_stripe_byte_size(20_000)
        .try_build()
        .unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    bytes
}

#[test]
fn every_container_loads_whole_and_fails_if_it_is_cut_short() {
    let (server, rows) = (Server::start(&[]), json_rows());
    let (first, second) =
        rows.split_at(rows.len() / 2 + rows[rows.len() / 2..].iter().position(|&byte| byte == b'\n').unwrap());
    let files = [
        ("json", written(bzip2::write::BzEncoder::new(Vec::new(), Default::default()), &rows).finish().unwrap()),
        ("json", written(liblzma::write::XzEncoder::new(Vec::new(), 1), &rows).finish().unwrap()),
        ("json", zstd::encode_all(&rows[..], 1).unwrap()),
        ("json", written(snap::write::FrameEncoder::new(Vec::new()), &rows).into_inner().unwrap()),
        ("json", zipped(&[("a.json", first), ("__MACOSX/._a.json", b"\0\x05"), ("b/c.json", second)])),
        ("avro_ocf", avro_rows()),
        ("orc", orc_rows()),
    ];
    for (kind, bytes) in files {
        load_file(&server, &bytes, kind).unwrap();
        assert_whole(&server, "t");
        assert_mentions(&load_file(&server, &bytes[..bytes.len() * 2 / 3], kind).unwrap_err(), &["file [rows]"]);
        assert_whole(&server, "t");
    }
    assert_mentions(&load_file(&server, &avro_rows(), "json").unwrap_err(), &["avro_ocf"]);
    assert_mentions(
        &load_file(&server, &zipped(&[("[Content_Types].xml", b"<a/>")]), "json").unwrap_err(),
        &["save it as CSV"],
    );
}

/// Serves `body` in transfers that each break after a third of it. `version` gives the tag of each in turn.
fn breaking_server(body: Vec<u8>, version: fn(usize) -> usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/rows?token=hush", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, mut socket) in listener.incoming().flatten().enumerate() {
            let head: Vec<String> =
                BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
            let start = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            let status = if header("authorization: ") != Some("Basic YTpodXNo") {
                401
            } else if start == 0 {
                200
            } else {
                206
            };
            write!(
                socket,
                "HTTP/1.1 {status} X\r\nETag: {}\r\nContent-Length: {}\r\nContent-Range: bytes {start}-{}/{}\r\n\r\n",
                version(number),
                body.len() - start,
                body.len() - 1,
                body.len()
            )
            .unwrap();
            drop(socket.write_all(&body[start..body.len().min(start + body.len() / 3)]));
        }
    });
    url
}

#[test]
fn a_download_resumes_where_it_broke_unless_the_file_has_changed() {
    let (server, format) = (Server::start(&[]), json!({"type": "json"}));
    let source = |url: &str, password: &str| json!({"type": "http", "uris": [url], "httpAuthenticationUsername": "a", "httpAuthenticationPassword": password});
    let steady = breaking_server(json_rows(), |_| 1);
    load(&server, source(&steady, "hush"), format.clone()).unwrap();
    assert_whole(&server, "t");
    let refusal = load(&server, source(&steady, "wrong"), format.clone()).unwrap_err();
    assert!(refusal.contains("401") && !refusal.contains("hush"), "{refusal}");
    assert_mentions(
        &load(&server, source(&breaking_server(json_rows(), |number| number), "hush"), format).unwrap_err(),
        &["may have changed"],
    );

    let sql = format!(
        "INSERT INTO s SELECT * FROM TABLE(HTTP(uris => ARRAY['{steady}'], userName => 'a', password => 'hush', format => 'json')) \
         (name VARCHAR, n BIGINT) PARTITIONED BY ALL"
    );
    let path = format!(
        "/druid/indexer/v1/task/{}",
        server.post("/druid/v2/sql/task", &json!({"query": sql})).json()["taskId"].as_str().unwrap()
    );
    server.wait_for(&path).unwrap();
    assert_whole(&server, "s");
    assert!(!server.get(&path).text.contains("hush"));
}

#[test]
fn a_query_reads_only_the_files_that_a_task_may() {
    let server = Server::start(&[]);
    let sql = "SELECT * FROM TABLE(LOCALFILES(files => ARRAY['ogham-data/catalog.sqlite'], format => 'lines')) (line VARCHAR)";
    assert_mentions(&server.query(sql, json!({})).message(), &["may not read"]);
}

#[test]
fn tasks_are_listed_by_their_state() {
    let server = Server::start(&[]);
    for name in ["a", "b", "b"] {
        server.load(&task(name, "{\"ts\": \"2024\"}", json!({}))).unwrap();
    }
    let count = |path: &str| server.get(&format!("/druid/indexer/v1/{path}")).ok().as_array().unwrap().len();
    let paths = [
        "completeTasks",
        "runningTasks",
        "tasks?datasource=b",
        "tasks?state=complete&max=1",
        "tasks?createdTimeInterval=2001_2002",
    ];
    assert_eq!(paths.map(count), [3, 0, 2, 1, 0]);
    let id = server.get("/druid/indexer/v1/tasks").ok()[0]["id"].take();
    assert_eq!(
        server.post("/druid/indexer/v1/taskStatus", &json!([id, "other"])).ok()[id.as_str().unwrap()]["status"],
        "SUCCESS"
    );
}

/// Gives these replies in turn, the last for ever. With none, it stays silent.
fn scripted_server(replies: Vec<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, mut held) = (format!("http://{}/rows?sig=hush", listener.local_addr().unwrap()), Vec::new());
    std::thread::spawn(move || {
        for (number, mut socket) in listener.incoming().flatten().enumerate() {
            BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            match replies.get(number).or(replies.last()) {
                Some(reply) => drop(socket.write_all(reply.as_bytes())),
                None => held.push(socket),
            }
        }
    });
    url
}

#[test]
fn a_download_gives_each_byte_once_or_fails() {
    let (server, rows) = (Server::start(&[]), "1\n2\n3\n4\n");
    let reply = |head: &str, body: &str| format!("HTTP/1.1 {head}\r\nETag: a\r\nConnection: close\r\n\r\n{body}");
    let part = |start: usize, end: usize| {
        reply(&format!("206 Part\r\nContent-Range: bytes {start}-{}/8", end - 1), &rows[start..end])
    };
    let total = |url: String, timeout: u32| {
        let sql = format!("SELECT SUM(n) FROM TABLE(HTTP(uris => ARRAY['{url}'], format => 'csv')) (n BIGINT)");
        server.query(&sql, json!({"timeout": timeout}))
    };
    let after_half = |rest: &[String]| {
        total(scripted_server([&[reply("200 OK\r\nContent-Length: 8", &rows[..4])], rest].concat()), 0)
    };
    for rest in [&[part(4, 6), part(6, 8)][..], &[part(0, 8)], &[reply("200 OK", &rows[..2]), reply("200 OK", rows)]] {
        assert_eq!(after_half(rest).ok().as_array().unwrap().last(), Some(&json!([10])));
    }
    assert_mentions(&after_half(&[part(6, 8)]).message(), &["not asked for"]);
    assert_mentions(&total(scripted_server(vec![reply("202 Accepted", "")]), 0).message(), &["202"]);
    assert_eq!(total(scripted_server(Vec::new()), 50).status, 504);
}

#[test]
fn a_login_in_the_wrong_place_is_refused_or_masked_and_never_shown() {
    let server = Server::start(&[]);
    let url = scripted_server(vec!["HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n".into()]);
    let s3 = |uri: &str, endpoint: &str, id: &str| {
        let login = json!({"accessKeyId": id, "secretAccessKey": "hush"});
        json!({"type": "s3", "uris": [uri], "endpointConfig": {"url": endpoint}, "properties": login})
    };
    let endpoint = url.split("/rows").next().unwrap();
    for source in [
        s3("s3://a:hush@b/k", endpoint, "a"),
        s3("s3://b/k", &endpoint.replace("//", "//a:hush@"), "a"),
        s3("s3://b/k", endpoint, "hush\n"),
    ] {
        let reply = server.post("/druid/indexer/v1/task", &task("t", "", json!({"ioConfig": {"inputSource": source}})));
        assert!(reply.status == 400 && !reply.text.contains("hush"), "{}", reply.text);
    }
    let path = server.submit(&task("t", "", json!({"ioConfig": {"inputSource": {"type": "http", "uris": [url]}}})));
    assert!(!server.get(&path).text.contains("hush") && !server.wait_for(&path).unwrap_err().contains("hush"));
    let sql = format!(
        "SELECT * FROM TABLE(HTTP(uris => ARRAY['{url}'], password => 'hu' || 'sh', format => 'csv')) (n BIGINT)"
    );
    assert_mentions(&server.query(&sql, json!({})).message(), &["literals or parameters"]);
}

#[test]
fn reindexing_merges_sketches_and_last_values() {
    let server = Server::start(&[]);
    let spec = |name: &str, source: Json, time: &str, field: &dyn Fn(&str) -> String| {
        let metric = |kind| json!({"type": kind, "name": kind, "fieldName": field(kind)});
        let schema = json!({
            "timestampSpec": {"column": time},
            "dimensionsSpec": {"dimensions": ["k"]},
            "metricsSpec": (["thetaSketch", "hyperUnique", "stringLast", "longFirst"].map(metric)),
            "granularitySpec": {"rollup": true, "queryGranularity": if name == "t" { "hour" } else { "day" }},
        });
        server.load(&task(name, "", json!({"dataSchema": schema, "ioConfig": {"inputSource": source}})))
    };
    let rows = lines((1..=3).map(|n| json!({"ts": format!("2024-01-01T0{}:0{n}", n / 2), "k": "a", "n": n})));
    spec("t", json!({"type": "inline", "data": rows}), "ts", &|_| "n".into()).unwrap();
    let stored = json!({"type": "druid", "dataSource": "t", "interval": "2024/2025"});
    spec("u", stored.clone(), "__time", &|kind| kind.to_owned()).unwrap();
    let sql = "SELECT COUNT(*), APPROX_COUNT_DISTINCT_DS_THETA(thetaSketch), APPROX_COUNT_DISTINCT_BUILTIN(hyperUnique), \
               LATEST(stringLast), EARLIEST(longFirst) FROM u";
    assert_eq!(server.sql(sql), json!([[1, 3, 3, "3", 1]]));
    assert_mentions(&spec("v", stored, "__time", &|_| "thetaSketch".into()).unwrap_err(), &["cannot merge"]);
}
