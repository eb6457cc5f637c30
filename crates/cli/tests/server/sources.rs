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
                "HTTP/1.1 {status} X\r\nETag: {}\r\nContent-Length: {}\r\n\r\n",
                version(number),
                body.len() - start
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
