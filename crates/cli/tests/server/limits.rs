use serde_json::json;

use crate::harness::{Server, assert_mentions, lines, request, task};

#[test]
fn with_little_memory_loads_groupings_sorts_and_joins_spill_and_stay_right() {
    const ROWS: i64 = 400_000;
    let server = Server::start(&["--memory-limit", "64MiB"]);
    let key = |n: i64| format!("{:060}", n * 7919 % (ROWS / 2));
    server.write("rows.json", lines((0..ROWS).map(|n| json!({"ts": "2024-01-01", "k": key(n), "n": n}))));
    let changes = json!({
        "dataSchema": {"metricsSpec": [{"type": "longSum", "name": "n", "fieldName": "n"}], "granularitySpec": {"rollup": true}},
        "ioConfig": {"inputSource": {"type": "local", "files": ["rows.json"]}},
        "tuningConfig": {"partitionsSpec": {"type": "hashed", "numShards": 1}},
    });
    assert_eq!(server.load(&task("t", "", changes)).unwrap()["ledger"]["stored"], ROWS / 2);
    let total = ROWS * (ROWS - 1) / 2;
    let grouped = "SELECT k || k || k AS key, SUM(n) AS total FROM t GROUP BY 1";
    assert_eq!(server.sql(&format!("SELECT COUNT(*), SUM(total) FROM ({grouped})")), json!([[ROWS / 2, total]]));
    let distinct = "SELECT MOD(n, 4) = 0, COUNT(DISTINCT k || k || k), COUNT(*), COUNT(DISTINCT n) FILTER (WHERE n < 0) FROM t GROUP BY 1";
    assert_eq!(server.sql(distinct), json!([[false, ROWS / 4, ROWS / 4, 0], [true, ROWS / 4, ROWS / 4, 0]]));
    let last = server.sql(&format!("SELECT k || k || k FROM t ORDER BY 1 OFFSET {}", ROWS / 2 - 1));
    assert_eq!(last, json!([[format!("{:060}", ROWS / 2 - 1).repeat(3)]]));
    let joined = "SELECT COUNT(*), COUNT(a.k), COUNT(b.k) FROM t a FULL JOIN t b ON a.k = b.k AND MOD(a.n, 4) = MOD(b.n, 4) AND MOD(a.n + b.n, 8) = 0";
    assert_eq!(server.sql(joined), json!([[ROWS * 3 / 4, ROWS / 2, ROWS / 2]]));
    let reply = server.query("SELECT MAX(r) FROM (SELECT RANK() OVER (ORDER BY k) AS r FROM t)", json!({}));
    assert_mentions(&reply.message(), &["needs more memory"]);
}

#[test]
fn explain_analyze_tells_what_was_pruned_and_read() {
    let server = Server::start(&[]);
    server
        .load(&task("t", &lines((0..96).map(|hour: i64| json!({"ts": hour * 3_600_000, "n": hour}))), json!({})))
        .unwrap();
    let plan =
        server.sql("EXPLAIN ANALYZE SELECT n FROM t WHERE __time >= TIMESTAMP '1970-01-03 12:00:00' AND MOD(n, 2) = 0");
    let analysis = &serde_json::from_str::<serde_json::Value>(plan[0][0].as_str().unwrap()).unwrap()[0]["analysis"];
    let counts =
        ["segmentsRead", "segmentsPruned", "rowsRead", "rowsReturned"].map(|key| analysis[key].as_u64().unwrap());
    assert_eq!(counts, [2, 2, 36, 18]);
}

#[test]
fn a_failure_after_the_first_rows_aborts_the_transfer() {
    let server = Server::start(&[]);
    let row = |n: i64| json!({"ts": n, "n": 59_999 - n, "pad": "x".repeat(250)});
    server
        .load(&task("t", &lines((0..60_000).map(row)), json!({"tuningConfig": {"maxRowsPerSegment": 20_000}})))
        .unwrap();
    let body = json!({"query": "SELECT pad, 1 / n FROM t"}).to_string();
    assert!(request(&format!("{}/druid/v2/sql", server.url), "POST", &[], body.as_bytes()).is_err());
    assert_eq!(server.sql("SELECT pad, 1 / (n + 1) FROM t").as_array().unwrap().len(), 60_000);

    let reply = server.query("SELECT pad || n, COUNT(*) FROM t GROUP BY 1", json!({"timeout": 1}));
    assert_eq!((reply.status, &reply.json()["error"]), (504, &json!("Query timeout")));
}

#[test]
fn sql_past_a_limit_is_refused_and_long_lists_are_not() {
    let server = Server::start(&[]);
    let doubling: String =
        (1..40).map(|n| format!(", t{n} AS (SELECT * FROM t{m} UNION ALL SELECT * FROM t{m})", m = n - 1)).collect();
    for (sql, limit) in [
        (format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)), "nested over 100"),
        (format!("SELECT {}1{}", "ARRAY[".repeat(200), "]".repeat(200)), "nested over 100"),
        (format!("SELECT {}1 +{}", "ARRAY[".repeat(90), "]".repeat(90)), "SQL syntax"),
        (format!("SELECT {}1{}", "CASE WHEN TRUE THEN ".repeat(200), " END".repeat(200)), "nested over 100"),
        (format!("SELECT 1{}", " + 1".repeat(90_000)), "over 1000 operators deep"),
        (format!("SELECT 1{}", " + 1".repeat(200_000)), "over 100000 words"),
        (
            format!("SELECT {}x{} FROM (VALUES (1)) AS t (x)", "COALESCE(".repeat(30), ", 1)".repeat(30)),
            "expands to over",
        ),
        (format!("WITH t0 AS (SELECT 1){doubling} SELECT * FROM t39"), "expands to over"),
        (format!("SELECT 1 FROM (SELECT 1){}", ", (SELECT 1)".repeat(5000)), "expands to over"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(5000)), "expands to over"),
        (format!("SELECT 1 GROUP BY CUBE (1{})", ", 1".repeat(40)), "over 4096 grouping sets"),
    ] {
        let reply = server.query(&sql, json!({}));
        assert_eq!(reply.status, 400);
        assert_mentions(&reply.message(), &[limit]);
    }
    let numbers = |separator| (0..20_000).map(|n| n.to_string()).collect::<Vec<_>>().join(separator);
    let negatives: String = (2..100_002).map(|n| format!(", -{n}")).collect();
    for test in [format!("x IN ({}{negatives})", numbers(", ")), format!("x = {}", numbers(" OR x = "))] {
        assert_eq!(
            server.sql(&format!("SELECT x FROM (VALUES (-1), (19999)) AS t (x) WHERE {test}")),
            json!([[19_999]])
        );
    }
}

#[test]
fn errors_and_replies_have_druids_shape() {
    let server = Server::start(&[]);
    let error = server.query("SELECT 1,\n  nothing", json!({})).json();
    assert_eq!(
        (&error["error"], &error["category"], &error["persona"]),
        (&json!("druidException"), &json!("INVALID_INPUT"), &json!("USER"))
    );
    assert_eq!(
        error["context"],
        json!({"sourceType": "sql", "line": "2", "column": "3", "endLine": "2", "endColumn": "9"})
    );
    let reply = server.send("POST", "/druid/v2", &[], b"{\"queryType\": ");
    assert_eq!((reply.status, &reply.json()["error"]), (400, &json!("Json parse failed")));

    let reply = server.post(
        "/druid/v2/sql/?unknown",
        &json!({"query": "SELECT 'a\\' AS x", "header": true, "context": {"sqlQueryId": "mine"}}),
    );
    assert_eq!(reply.text, "[{\"x\":null},{\"x\":\"a\\u005c\"}]\n");
    let header = |name: &str| reply.headers[name].to_str().unwrap();
    assert_eq!(
        [header("x-druid-sql-query-id"), header("x-druid-query-id"), header("x-druid-sql-header-included")],
        ["mine", "mine", "yes"]
    );
}
