use serde_json::{Value as Json, json};

use crate::harness::{Server, assert_mentions, lines, merged, task};

fn events(count: usize) -> String {
    lines(
        (0..count)
            .map(|n| json!({"ts": 1_704_067_200_000 + (n % 50) * 60_000, "k": format!("k{:03}", n % 200), "v": n})),
    )
}

fn rolled_up(partitions: Json) -> Json {
    json!({
        "dataSchema": {"metricsSpec": [{"type": "longSum", "name": "v", "fieldName": "v"}], "granularitySpec": {"rollup": true}},
        "tuningConfig": {"partitionsSpec": partitions},
    })
}

#[test]
fn each_kind_of_partitioning_rolls_up_fully_and_keeps_every_value() {
    let server = Server::start(&[]);
    for (partitions, segments) in [
        (json!({"type": "dynamic", "maxRowsPerSegment": 90}), 3),
        (json!({"type": "hashed", "numShards": 4}), 4),
        (json!({"type": "hashed", "targetRowsPerSegment": 100, "partitionDimensions": ["k"]}), 2),
        (json!({"type": "range", "targetRowsPerSegment": 40, "partitionDimensions": ["k"]}), 5),
        (json!({"type": "single_dim", "maxRowsPerSegment": 1000, "partitionDimension": "k"}), 1),
    ] {
        let report = server.load(&task("t", &events(5000), rolled_up(partitions.clone()))).unwrap();
        assert_eq!(
            (&report["ledger"]["stored"], &report["ledger"]["rolledUp"]),
            (&json!(200), &json!(4800)),
            "{partitions}"
        );
        assert_eq!(server.sql("SELECT COUNT(*), SUM(v) FROM t"), json!([[200, 12_497_500]]));
        assert_eq!(
            server.sql("SELECT COUNT(*), SUM(num_rows) FROM sys.segments WHERE is_active = 1"),
            json!([[segments, 200]]),
            "{partitions}"
        );
    }
}

#[test]
fn range_partitions_tile_their_dimension() {
    let server = Server::start(&[]);
    server
        .load(&task(
            "t",
            &events(200),
            rolled_up(json!({"type": "range", "targetRowsPerSegment": 100, "partitionDimensions": ["k"]})),
        ))
        .unwrap();
    let specs = server.sql("SELECT shard_spec, num_rows FROM sys.segments ORDER BY partition_num");
    assert_mentions(specs[0][0].as_str().unwrap(), &[r#""start":null,"end":["k100"]"#]);
    assert_mentions(specs[1][0].as_str().unwrap(), &[r#""start":["k100"],"end":null"#]);
    assert_eq!((&specs[0][1], &specs[1][1]), (&json!(100), &json!(100)));
}

#[test]
fn a_replace_hides_the_chunks_that_it_writes_and_with_drop_existing_all_its_intervals() {
    let server = Server::start(&[]);
    let days =
        |load: &str, days: &[u8]| lines(days.iter().map(|day| json!({"ts": format!("2024-01-0{day}"), "load": load})));
    let state = || server.sql("SELECT EXTRACT(DAY FROM __time), load FROM t ORDER BY 1");
    let within = json!({"dataSchema": {"granularitySpec": {"intervals": ["2024-01-01/2024-01-04"]}}});
    server
        .load(&task(
            "t",
            &days("year", &[1, 2, 3, 4]),
            json!({"dataSchema": {"granularitySpec": {"segmentGranularity": "year"}}}),
        ))
        .unwrap();
    server.load(&task("t", &days("day", &[2]), within.clone())).unwrap();
    assert_eq!(state(), json!([[1, "year"], [2, "day"], [3, "year"], [4, "year"]]));
    server.load(&task("t", &days("drop", &[3]), merged(within, json!({"ioConfig": {"dropExisting": true}})))).unwrap();
    assert_eq!(state(), json!([[3, "drop"], [4, "year"]]));
    let boundary = server.post("/druid/v2", &json!({"queryType": "timeBoundary", "dataSource": "t"})).ok();
    assert_eq!(boundary[0]["result"]["minTime"], "2024-01-03T00:00:00.000Z");
}

const MIXED: &str = r#"{"ts": "2024-01-01", "n": 1}
{"ts": "2024-01-01", "n": "many"}
{"ts": "soon", "n": 3}
{"ts": "2024-01-01", "n": 4
{"ts": "2030-01-01", "n": 5}
{"ts": "2024-01-01", "n": 6}"#;

fn summing(tuning: Json) -> Json {
    let metrics = json!([{"type": "longSum", "name": "n", "fieldName": "n"}]);
    json!({"dataSchema": {"metricsSpec": metrics, "granularitySpec": {"rollup": true, "intervals": ["2024/2025"]}}, "tuningConfig": tuning})
}

#[test]
fn a_bad_row_fails_its_task_by_name_and_nothing_is_published() {
    let server = Server::start(&[]);
    server.load(&task("t", r#"{"ts": "2024-01-01", "n": 100}"#, summing(json!({})))).unwrap();
    let error = server.load(&task("t", MIXED, summing(json!({})))).unwrap_err();
    assert_mentions(&error, &["file [inline], line 2", "column [n]", "[many]", "maxParseExceptions"]);
    assert_mentions(
        &server.load(&task("t", MIXED, summing(json!({"maxParseExceptions": 2})))).unwrap_err(),
        &["over 2 rows are bad"],
    );
    assert_eq!(server.sql("SELECT n FROM t"), json!([[100]]));
    assert_eq!(server.segment_files().len(), 1);
}

#[test]
fn tolerated_bad_rows_add_up_in_the_ledger() {
    let server = Server::start(&[]);
    let path = server.submit(&task("t", MIXED, summing(json!({"maxParseExceptions": 3}))));
    let report = server.wait_for(&path).unwrap();
    let counts = ["read", "stored", "rolledUp", "filtered", "outsideIntervals", "rejected", "storedWithBadCell"]
        .map(|key| report["ledger"][key].clone());
    assert_eq!(json!(counts), json!([6, 1, 2, 0, 1, 2, 1]));
    assert_mentions(&report["unparseableEvents"].to_string(), &["line 2", "line 3", "line 4"]);
    assert_mentions(&server.get(&format!("{path}/log")).text, &["6 rows read = 1 stored + 2 rolled up"]);
    assert_eq!(server.sql("SELECT n FROM t"), json!([[7]]));
}

#[test]
fn a_task_that_stores_nothing_fails_unless_told_otherwise() {
    let server = Server::start(&[]);
    let outside = task("t", r#"{"ts": "2030-01-01", "n": 5}"#, summing(json!({})));
    assert_mentions(&server.load(&outside).unwrap_err(), &["no row was stored", "1 outside the intervals"]);
    server.load(&merged(outside, json!({"context": {"failOnEmptyInsert": false}}))).unwrap();
}

#[test]
fn a_misspelt_key_or_field_gets_a_warning_and_jvm_tuning_does_not() {
    let server = Server::start(&[]);
    let changes = json!({
        "dataSchema": {"granularitySpec": {"segmentGranularty": "hour"}, "dimensionsSpec": {"dimensions": ["contry"], "useSchemaDiscovery": false}},
        "tuningConfig": {"maxRowsInMemory": 10},
    });
    let spec = task("t", r#"{"ts": "2024-01-01", "country": "IE"}"#, changes);
    let warnings = server.post("/druid/indexer/v1/task", &spec).ok()["warnings"].take();
    assert_eq!(
        warnings,
        json!([
            "at spec.dataSchema.granularitySpec: key [segmentGranularty] is unknown and has no effect; did you mean [segmentGranularity]?"
        ])
    );
    assert_mentions(
        &server.load(&spec).unwrap()["warnings"].to_string(),
        &["segmentGranularty", "no row has the field [contry]; did you mean [country]?"],
    );
}

#[test]
fn secrets_in_a_spec_are_never_stored_or_shown() {
    let server = Server::start(&[]);
    let path = server.submit(&task(
        "t",
        &events(1),
        json!({"tuningConfig": {"jobProperties": {"fs.s3.awsSecretAccessKey": "hunter2"}}}),
    ));
    server.wait_for(&path).unwrap();
    assert_eq!(
        server.get(&path).ok()["payload"]["spec"]["tuningConfig"]["jobProperties"],
        json!({"fs.s3.awsSecretAccessKey": "********"})
    );
}

#[test]
fn a_task_id_is_used_once() {
    let server = Server::start(&[]);
    let spec = merged(task("t", &events(1), json!({})), json!({"id": "nightly"}));
    server.load(&spec).unwrap();
    assert_mentions(&server.post("/druid/indexer/v1/task", &spec).message(), &["[nightly] already exists"]);
    assert_eq!(server.get("/druid/indexer/v1/task/other/status").status, 404);
    assert_eq!(server.sql("SELECT task_id, status FROM sys.tasks"), json!([["nightly", "SUCCESS"]]));
}
