//! Crashes on both sides of each durable step, and replaces among pushes and merges.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value as Json, json};

use crate::harness::{SUPERVISORS, Server, eventually, lines, request, task};

const FAIL_POINTS: [&str; 6] =
    ["before-commit", "after-commit", "before-sync", "after-sync", "before-delete", "after-delete"];
const BATCH_ROWS: usize = 4;

fn batch(number: usize) -> impl Iterator<Item = Json> {
    let row = |n: usize| json!({"time": format!("2024-01-0{}T12:00", 1 + n % 2), "n": n});
    (number * BATCH_ROWS..(number + 1) * BATCH_ROWS).map(row)
}

/// Has the server die at each fail point in turn, while `feed` is called again and again.
fn crash_at_each_point(server: &mut Server, seed: u64, mut feed: impl FnMut(&Server)) {
    let mut random = fastrand::Rng::with_seed(seed);
    for point in FAIL_POINTS {
        let passes = random.usize(1..if point.ends_with("commit") { 30 } else { 4 });
        server.restart_to_crash_at(point, passes);
        eventually(point, || {
            feed(server);
            server.has_exited().then_some(())
        });
    }
    server.restart();
}

fn assert_holds_once(server: &Server, batches: usize) {
    let rows = batches * BATCH_ROWS;
    let audit = "SELECT COUNT(*), COUNT(DISTINCT n), MAX(n) + 1 FROM t";
    assert_eq!(server.sql(audit), json!([[rows, rows, rows]]));
    eventually("one file for each day", || (server.segment_files().len() == 2).then_some(()));
    assert_eq!(server.sql(audit), json!([[rows, rows, rows]]));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds have fail points")]
fn pushes_count_once_whichever_step_crashes() {
    let (mut server, mut next) = (Server::start(&[]), 0);
    let mut feed = |server: &Server| {
        let (url, key) = (format!("{}/v1/post/t", server.url), next.to_string());
        if let Ok(reply) = request(&url, "POST", &[("Idempotency-Key", &key)], lines(batch(next)).as_bytes()) {
            reply.ok();
            next += 1;
        }
    };
    crash_at_each_point(&mut server, 1, &mut feed);
    feed(&server);
    assert_holds_once(&server, next);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds have fail points")]
fn kafka_messages_count_once_whichever_step_crashes() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("events", 2, 1).unwrap();
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    let schema = json!({
        "dataSource": "t",
        "timestampSpec": {"column": "time"},
        "dimensionsSpec": {"useSchemaDiscovery": true},
        "granularitySpec": {"rollup": false},
    });
    let io = json!({
        "topic": "events",
        "useEarliestOffset": true,
        "inputFormat": {"type": "json"},
        "consumerProperties": {"bootstrap.servers": cluster.bootstrap_servers()},
    });
    let (mut server, mut batches) = (Server::start(&[]), 0);
    server.post(SUPERVISORS, &json!({"type": "kafka", "spec": {"dataSchema": schema, "ioConfig": io}})).ok();

    crash_at_each_point(&mut server, 2, |_| {
        for message in batch(batches).map(|row| row.to_string()).chain(["not JSON".into()]) {
            producer.send(BaseRecord::<(), _>::to("events").payload(&message)).unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
        batches += 1;
    });
    let ledger = eventually("the last message", || {
        let ledger = server.get(&format!("{SUPERVISORS}/t/status")).ok()["payload"]["ledger"].take();
        (ledger["read"].as_u64() >= Some((batches * (BATCH_ROWS + 1)) as u64)).then_some(ledger)
    });
    assert_eq!((&ledger["stored"], &ledger["rejected"]), (&json!(batches * BATCH_ROWS), &json!(batches)));
    assert_eq!(server.sql("SELECT COUNT(*) FROM sys.rejected_rows"), json!([[batches]]));
    assert_holds_once(&server, batches);
}

#[test]
fn a_replace_among_pushes_and_merges_hides_just_what_came_before_it() {
    const FIRST_DAY: &str = "FROM t WHERE __time < TIMESTAMP '2024-01-02'";
    let (mut server, mut random) = (Server::start(&[]), fastrand::Rng::with_seed(3));
    let acknowledged = AtomicUsize::new(0);
    let mut replace_and_check = |round: usize| {
        std::thread::sleep(Duration::from_millis(random.u64(100..1500)));
        let rows = lines((0..random.usize(1..20_000)).map(|_| json!({"ts": "2024-01-01", "round": round})));
        let day = json!({"dataSchema": {"granularitySpec": {"intervals": ["2024-01-01/2024-01-02"]}}});
        let before = acknowledged.load(SeqCst);
        let path = server.submit(&task("t", &rows, day));
        let after = acknowledged.load(SeqCst) + 1;
        server.wait_for(&path).unwrap();
        eventually("a later push", || (acknowledged.load(SeqCst) > after).then_some(()));

        let summary = server.sql(&format!("SELECT MIN(n), MAX(n), COUNT(n), COUNT(DISTINCT n) {FIRST_DAY}"));
        let [[first, last, count, distinct]]: [[usize; 4]; 1] = serde_json::from_value(summary).unwrap();
        assert!((before..=after).contains(&(first / BATCH_ROWS)), "round {round}: {first} is not in {before}..{after}");
        assert_eq!((count, distinct), ((last - first) / 2 + 1, count), "round {round}");
        let replacements = format!("SELECT \"round\", COUNT(*) {FIRST_DAY} AND n IS NULL GROUP BY 1");
        assert_eq!(server.sql(&replacements), json!([[round, rows.lines().count()]]));
    };
    std::thread::scope(|scope| {
        let replacing = scope.spawn(|| (0..8).for_each(&mut replace_and_check));
        while !replacing.is_finished() {
            server.push("t", None, &lines(batch(acknowledged.load(SeqCst)))).ok();
            acknowledged.fetch_add(1, SeqCst);
        }
    });
    let by_day = "SELECT COUNT(n), COUNT(DISTINCT n) FROM t GROUP BY FLOOR(__time TO DAY)";
    let (answer, second_day) = (server.sql(by_day), acknowledged.into_inner() * BATCH_ROWS / 2);
    assert_eq!(answer[1], json!([second_day, second_day]));
    server.restart();
    assert_eq!(server.sql(by_day), answer);
}
