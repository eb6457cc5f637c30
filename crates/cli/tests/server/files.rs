//! Files as people really save them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::Int32Type;
use serde_json::{Value as Json, json};

use crate::harness::{Server, assert_mentions, merged, task};

/// Loads a file with the columns `ts`, `k` and `n`, and returns its rows.
fn read(server: &Server, bytes: impl AsRef<[u8]>, format: Json, changes: Json) -> Result<Json, String> {
    server.write("input", bytes);
    let spec = json!({
        "dataSchema": {"dimensionsSpec": {"useSchemaDiscovery": false, "dimensions": ["k", {"name": "n", "type": "double"}]}, "granularitySpec": {"segmentGranularity": "all"}},
        "ioConfig": {"inputSource": {"type": "local", "data": null, "files": ["input"]}, "inputFormat": format},
    });
    server.load(&task("t", "", merged(spec, changes))).map(|_| server.sql("SELECT * FROM t"))
}

fn with_header(kind: &str) -> Json {
    json!({"type": kind, "findColumnsFromHeader": true})
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn clean_rows() -> Json {
    json!([["2024-05-01T10:00:00.000Z", "a", 0.5], ["2024-05-02T00:00:00.000Z", "é", 1200.0]])
}

#[test]
fn a_csv_reads_the_same_however_it_was_saved() {
    let server = Server::start(&[]);
    let clean = "ts,k,n\n2024-05-01T10:00:00Z,a,0.5\n2024-05-02,é,1200\n";
    let (first, second) = clean.split_at(20);
    let variants: Vec<Vec<u8>> = vec![
        clean.into(),
        clean.trim_end().into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "\n\n,,\n").into(),
        clean.replace('\n', ",\n").into(),
        clean.replace(',', "\t").into(),
        clean.replace(',', ";").replace("0.5", "0,5").into(),
        clean.replace("1200", "\"1,200\"").replace(",a,", ",\"a\",").into(),
        clean.replace("ts,k,n", "TS, K ,N").into(),
        clean.replace("2024-05-01T10:00:00Z", "2024/05/01 10:00").replace("2024-05-02", "2 May 2024").into(),
        clean.replace("2024-05-02", "ts,k,n\n2024-05-02").into(),
        format!("Sales, by day\n\n{clean}").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [gzip(first.as_bytes()), gzip(second.as_bytes())].concat(),
    ];
    for variant in variants {
        assert_eq!(
            read(&server, &variant, with_header("csv"), json!({})),
            Ok(clean_rows()),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
    let tsv = "\u{feff}2024-05-01 10:00:00 UTC\ta\t0.5\r\n2024-05-02\té\t1200\r\n";
    assert_eq!(read(&server, tsv, json!({"type": "tsv", "columns": ["ts", "k", "n"]}), json!({})), Ok(clean_rows()));
}

#[test]
fn json_reads_the_same_as_lines_spread_out_or_an_array() {
    let server = Server::start(&[]);
    let rows = [
        json!({"ts": "2024-05-01T10:00Z", "k": "a", "n": 0.5}),
        json!({"n": "1200", "k": "é", "ts": 1_714_608_000_000_i64, "x": {"y": "}"}}),
    ];
    let [a, b] = &rows;
    for text in [
        format!("{a}\r\n\r\n{b}"),
        format!("{a}{b}"),
        format!("{a:#}\n{b:#}\n"),
        json!(rows).to_string(),
        format!("{:#}", json!(rows)),
    ] {
        assert_eq!(read(&server, &text, json!({"type": "json"}), json!({})), Ok(clean_rows()), "{text}");
    }
    assert_mentions(&read(&server, format!("[{a},"), json!({"type": "json"}), json!({})).unwrap_err(), &["not closed"]);
}

#[test]
fn an_ambiguous_or_broken_file_is_refused_with_its_cause() {
    let server = Server::start(&[]);
    let whole = gzip(b"ts,k,n\n2024-05-01,a,1\n");
    let cases: [(&[u8], &[&str]); 13] = [
        (b"ts,k,n\n01/02/2024,a,1\n", &["line 2", "column [ts]", "[01/02/2024]", "M/d/yyyy"]),
        (b"ts,k,n\n1700000000,a,1\n", &["line 2", "[1700000000]", "posix", "millis"]),
        (b"ts,k,n\n2024-05-01,a,\"0,65\"\n", &["line 2", "column [n]", "decimal comma"]),
        (b"ts;k;n\n2024-05-01;a;1,234\n", &["line 2", "thousands or decimals"]),
        (b"ts,n,k\n2024-05-01,1,\"a\nb\"\n2024-05-01,1,\"open\n2024-05-01,1,b\n", &["line 4", "never closed"]),
        (b"ts,n,k\n2024-05-01,1,Smith, Jo\n", &["line 2", "more fields than the header"]),
        (b"ts,k,n\n2024-05-01,caf\xe9,1\n", &["line 2", "not UTF-8"]),
        (b"time,k,n\n2024-05-01,a,1\n", &["no time column [ts]", "[time, k, n]"]),
        (b"ts,k,k\n2024-05-01,a,b\n", &["column [k] twice"]),
        (&whole[..whole.len() - 6], &["cannot be read to its end"]),
        (&gzip(&[&[0; 257][..], b"ustar  \0..."].concat()), &["a tar archive is not implemented"]),
        (b"\x04\x22\x4d\x18....", &["LZ4 is not implemented"]),
        (b"\x28\xb5\x2f\xfd....", &["cannot be read to its end", "frame"]),
    ];
    for (bytes, parts) in cases {
        assert_mentions(
            &read(&server, bytes, with_header("csv"), json!({})).unwrap_err(),
            &[&["file [input]"], parts].concat(),
        );
    }
}

#[test]
fn quoted_line_breaks_survive_wherever_a_large_file_is_cut() {
    let server = Server::start(&[]);
    let record = format!("2024-05-01,\"top\n{}\"\"\nbottom\",1\r\n", "x".repeat(500));
    server.write("large.csv", format!("ts,k,n\n{}2024-05-01,last,oops\n", record.repeat(12_000)));
    let changes = |allowed: u8| json!({"ioConfig": {"inputSource": {"files": ["large.csv"]}}, "tuningConfig": {"maxParseExceptions": allowed}});
    assert_mentions(&read(&server, "", with_header("csv"), changes(0)).unwrap_err(), &["line 36002", "[oops]"]);
    read(&server, "", with_header("csv"), changes(1)).unwrap();
    assert_eq!(
        server.sql("SELECT LENGTH(k), COUNT(*) FROM t WHERE k LIKE 'top%bottom' GROUP BY 1"),
        json!([[512, 12_000]])
    );
}

#[test]
fn times_keep_their_fractions() {
    let server = Server::start(&[]);
    for (format, value, time) in [
        ("posix", "1700000000.25", "2023-11-14T22:13:20.250Z"),
        ("micro", "1700000000250999", "2023-11-14T22:13:20.250Z"),
        ("nano", "1700000000250999999", "2023-11-14T22:13:20.250Z"),
        ("auto", "2024-05-01 10:00:00.120 UTC", "2024-05-01T10:00:00.120Z"),
        ("auto", "2024-05-01 10:00:00 Europe/Paris", "2024-05-01T08:00:00.000Z"),
        ("d/M/yyyy", "01/02/2024", "2024-02-01T00:00:00.000Z"),
    ] {
        let rows = read(
            &server,
            format!("ts\n{value}"),
            with_header("csv"),
            json!({"dataSchema": {"timestampSpec": {"format": format}}}),
        );
        assert_eq!(rows.unwrap()[0][0], time, "{value}");
    }
}

#[test]
fn detected_types_keep_every_digit() {
    let server = Server::start(&[]);
    let text = "ts,id,long,note\n2024-01-01,40000000000000000001,9007199254740993,\"\"\n2024-01-01,40000000000000000002,9007199254740992,\n";
    let format = merged(with_header("csv"), json!({"tryParseNumbers": true}));
    let rows = read(
        &server,
        text,
        format,
        json!({"dataSchema": {"dimensionsSpec": {"useSchemaDiscovery": true, "dimensions": []}}}),
    )
    .unwrap();
    assert_eq!(rows[0], json!(["2024-01-01T00:00:00.000Z", "40000000000000000001", 9_007_199_254_740_993_i64, ""]));
    assert_eq!(rows[1], json!(["2024-01-01T00:00:00.000Z", "40000000000000000002", 9_007_199_254_740_992_i64, null]));
    assert_eq!(server.sql("SELECT COUNT(*) FROM t WHERE long = 9007199254740993"), json!([[1]]));
}

#[test]
fn parquet_times_decimals_and_lists_keep_their_values_gzipped_or_not() {
    let columns: [(&str, ArrayRef); 3] = [
        ("ts", Arc::new(TimestampMicrosecondArray::from(vec![1_714_557_600_000_999, -1]))),
        ("k", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(2), Some(1)]), None]))),
        ("n", Arc::new(Decimal128Array::from(vec![Some(1275), None]).with_precision_and_scale(10, 2).unwrap())),
    ];
    let (batch, mut bytes) = (RecordBatch::try_from_iter(columns).unwrap(), Vec::new());
    let mut writer = parquet::arrow::ArrowWriter::try_new(&mut bytes, batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

    let server = Server::start(&[]);
    let expected =
        json!([["1969-12-31T23:59:59.999Z", null, null], ["2024-05-01T10:00:00.000Z", "[\"1\",\"2\"]", 12.75]]);
    for file in [bytes.clone(), gzip(&bytes)] {
        assert_eq!(read(&server, file, json!({"type": "parquet"}), json!({})), Ok(expected.clone()));
    }
    assert_mentions(
        &read(&server, &bytes[..40], json!({"type": "parquet"}), json!({})).unwrap_err(),
        &["file [input]", "as Parquet"],
    );
}
