//! `ogham ingest FILE`, with files as people really save them.

use serde_json::{Value as Json, json};

use crate::harness::{Server, assert_mentions, ogham};

/// What the command printed, and whether it succeeded.
fn ingest(server: &Server, bytes: &[u8], flags: &[&str]) -> (String, bool) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sales.csv"), bytes).unwrap();
    let output =
        ogham().args(["ingest", "sales.csv", "--url", &server.url]).args(flags).current_dir(&folder).output().unwrap();
    (String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), output.status.success())
}

#[track_caller]
fn loaded(server: &Server, bytes: &[u8], flags: &[&str]) -> Json {
    let (printed, has_succeeded) = ingest(server, bytes, &[flags, &["--replace"]].concat());
    assert!(has_succeeded, "{printed}");
    server.sql("SELECT * FROM sales")
}

#[test]
fn a_file_saved_by_a_spreadsheet_loads_as_the_clean_one_does() {
    let server = Server::start(&[]);
    let expected = json!([
        ["2026-02-03T00:00:00.000Z", "007", "Café", 1.5, 3],
        ["2026-02-13T00:00:00.000Z", "12345678901234567890", "a, b", 20.0, null]
    ]);
    let clean = "Date,id,shop,price,n\n2026-02-03,007,Café,1.5,3\n2026-02-13,12345678901234567890,\"a, b\",20,\n";
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let files: [&[u8]; 6] = [
        clean.as_bytes(),
        &utf16,
        "\u{feff}Sales, by shop;;;;\r\n;;;;\r\nDate;id;shop;price;n\r\n03/02/2026;007;Café;1,5;3\r\n;;;;\r\n13/02/2026;12345678901234567890;a, b;20;\r\n".as_bytes(),
        "Sales\n\nDate\tid\tshop\tprice\tn\n3 Feb 2026\t007\tCafé\t1.5\t3\n13 Feb 2026\t12345678901234567890\ta, b\t20\t\n".as_bytes(),
        "Date,id,shop,price,n\n2/3/26,007,Café,1.5,3\n2/13/26,12345678901234567890,\"a, b\",20,\n".as_bytes(),
        r#"{"ts": 1770076800, "id": "007", "shop": "Café", "price": 1.5, "n": 3}
           {"ts": 1770940800, "id": 12345678901234567890, "shop": "a, b", "price": 20}"#.as_bytes(),
    ];
    for bytes in files {
        assert_eq!(loaded(&server, bytes, &[]), expected, "{}", String::from_utf8_lossy(bytes));
    }
}

#[test]
fn what_cannot_be_told_stops_the_load_and_names_the_flag() {
    let server = Server::start(&[]);
    let (ambiguous, latin) = (b"day,n\n03/02/2026,1\n", b"time,shop\n2026-01-01,Caf\xe9\n");
    assert_mentions(&ingest(&server, ambiguous, &[]).0, &["either way round", "--time-format 'd/M/yyyy'"]);
    assert_mentions(&ingest(&server, latin, &[]).0, &["line 2", "--encoding"]);
    assert_mentions(&ingest(&server, b"time,n\nnoon,1\n", &[]).0, &["[noon]", "--time-format"]);
    assert_mentions(&ingest(&server, b"date,n\n45413.5,1\n", &[]).0, &["[45413.5]", "count of days"]);
    assert_eq!(server.get("/druid/v2/datasources").ok(), json!([]));
    assert_eq!(loaded(&server, ambiguous, &["--time-format", "M/d/yyyy"]), json!([["2026-03-02T00:00:00.000Z", 1]]));
    assert_eq!(loaded(&server, latin, &["--encoding", "windows-1252"]), json!([["2026-01-01T00:00:00.000Z", "Café"]]));
}

#[test]
fn rows_without_times_are_appended_at_a_fixed_one_and_a_dry_run_loads_nothing() {
    let (server, bytes) = (Server::start(&[]), b"code;n\nIE;1\n;\nFR;2\n");
    let printed = ingest(&server, bytes, &[]).0;
    assert_mentions(&printed, &["1970-01-01", "2 stored"]);
    assert!(!printed.contains("warning"), "{printed}");
    assert_mentions(&ingest(&server, bytes, &["--dry-run"]).0, &["\"delimiter\": \";\""]);
    assert!(ingest(&server, bytes, &[]).1);
    assert_eq!(server.sql("SELECT MAX(__time), SUM(n) FROM sales"), json!([["1970-01-01T00:00:00.000Z", 6]]));
}

#[test]
fn no_row_or_value_is_lost_or_changed_by_a_guess() {
    let server = Server::start(&[]);
    let (day, never) = ("2024-04-03T00:00:00.000Z", "1970-01-01T00:00:00.000Z");
    assert_eq!(loaded(&server, b"id,sold\n1,03/04/2024\n", &["--time-format", "d/M/yyyy"]), json!([[day, 1]]));
    loaded(&server, b"time ,n \n2024-04-03,1\n", &[]);
    assert_eq!(server.sql("SELECT __time, n FROM sales"), json!([[day, 1]]));
    assert_eq!(loaded(&server, b",n\n2024-04-03,1\n2024-04-03,2\n", &[]), json!([[day, 1], [day, 2]]));
    assert_eq!(loaded(&server, b",time,n,\nIE,2024-04-03,1,\n", &[]), json!([[day, "IE", 1]]));
    assert_eq!(
        loaded(&server, b"k;v\na;1.234\nb;0.125\nc;2.500,75\n", &[]),
        json!([[never, "a", 1234.0], [never, "b", 0.125], [never, "c", 2500.75]])
    );
    server.write("other.csv", "k;v\na;1\n");
    let other = server.folder.path().join("other.csv");
    for (bytes, flags, cause) in [
        (&b"name\nA\nB\nSmith, Jo\nC\n"[..], vec![], "line 4"),
        (b"k,v\n", vec!["--replace"], "no rows"),
        (b"k,v\na,1\n", vec![other.to_str().unwrap()], "one at a time"),
    ] {
        assert_mentions(&ingest(&server, bytes, &flags).0, &[cause]);
    }
    assert_eq!(server.sql("SELECT COUNT(*) FROM sales"), json!([[3]]));
}
