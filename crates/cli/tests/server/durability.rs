use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::harness::{Server, assert_mentions, eventually, lines, ogham, task};

fn rows_of(load: usize, days: impl Iterator<Item = usize>, per_day: usize) -> String {
    lines(days.flat_map(|day| {
        (0..per_day).map(move |n| json!({"ts": format!("2024-01-{day:02}T12:00"), "load": load, "n": n}))
    }))
}

fn appending() -> Json {
    json!({"ioConfig": {"appendToExisting": true}})
}

#[test]
fn a_kill_at_any_moment_leaves_each_task_whole_or_absent() {
    const ROWS: usize = 3 * 2000;
    let (mut server, mut random, mut loads) = (Server::start(&[]), fastrand::Rng::with_seed(3), Vec::new());
    let started = std::time::Instant::now();
    server.load(&task("t", &rows_of(0, 1..4, ROWS / 3), appending())).unwrap();
    let one_load = started.elapsed();
    for load in 1..=12 {
        let path = server.submit(&task("t", &rows_of(load, 1..4, ROWS / 3), appending()));
        std::thread::sleep(one_load.mul_f64(random.f64() * 1.3));
        server.restart();
        loads.extend(server.wait_for(&path).is_ok().then_some(load));
    }
    let expected: Json = [0].iter().chain(&loads).map(|load| json!([load, ROWS])).collect();
    assert_eq!(server.sql("SELECT load, COUNT(*) FROM t GROUP BY 1"), expected);
}

#[test]
fn a_second_server_on_the_same_folder_is_refused() {
    let server = Server::start(&[]);
    let second = ogham().args(["serve", "--listen", "127.0.0.1:0"]).current_dir(&server.folder).output().unwrap();
    assert!(!second.status.success());
    assert_mentions(&String::from_utf8_lossy(&second.stderr), &["another server is using the data folder"]);
    assert_eq!(server.get("/status/health").ok(), json!(true));
}

#[test]
fn overlapping_replaces_and_appends_leave_each_row_once() {
    for seed in 0..4 {
        let (mut server, mut random) = (Server::start(&[]), fastrand::Rng::with_seed(seed));
        let mut tasks = Vec::new();
        for load in 0..16 {
            let (first, is_append, per_day) = (random.usize(1..6), random.bool(), random.usize(1..800));
            let days = first..first + random.usize(1..4);
            let interval = format!("2024-01-{:02}/2024-01-{:02}", days.start, days.end);
            let changes = match is_append {
                true => {
                    json!({"ioConfig": {"appendToExisting": true}, "dataSchema": {"granularitySpec": {"segmentGranularity": "month"}}})
                }
                false => json!({"dataSchema": {"granularitySpec": {"intervals": random.bool().then_some([interval])}}}),
            };
            tasks.push((
                server.submit(&task("t", &rows_of(load, days.clone(), per_day), changes)),
                days,
                is_append,
                per_day,
            ));
        }
        tasks.iter().for_each(|(path, ..)| drop(server.wait_for(path).unwrap()));

        let query = "SELECT load, EXTRACT(DAY FROM __time), COUNT(*), COUNT(DISTINCT n) FROM t GROUP BY 1, 2";
        let answer = server.sql(query);
        let rows: Vec<(usize, usize, usize, usize)> = serde_json::from_value(answer.clone()).unwrap();
        let found: BTreeMap<_, _> =
            rows.into_iter().map(|(load, day, rows, distinct)| ((load, day), (rows, distinct))).collect();
        for (load, (_, days, is_append, per_day)) in tasks.iter().enumerate() {
            for day in days.clone() {
                let is_replaced =
                    tasks[load + 1..].iter().any(|(_, days, is_append, _)| !is_append && days.contains(&day));
                // An append that was still running when a replace was submitted may fall on either side of it.
                match found.get(&(load, day)) {
                    Some(counts) => assert!(
                        *counts == (*per_day, *per_day) && (*is_append || !is_replaced),
                        "seed {seed}, load {load}, day {day}"
                    ),
                    None => assert!(is_replaced, "seed {seed}: load {load} lost day {day}"),
                }
            }
        }
        server.restart();
        assert_eq!(server.sql(query), answer);
    }
}

#[test]
fn a_dropped_datasource_stays_dropped_and_its_name_can_be_used_again() {
    let mut server = Server::start(&[]);
    server.load(&task("t", &rows_of(1, 1..3, 2), json!({}))).unwrap();
    assert_eq!(server.get("/druid/coordinator/v1/loadstatus").ok(), json!({"t": 100.0}));
    assert_eq!(
        server.send("DELETE", "/druid/coordinator/v1/datasources/t", &[], &[]).ok(),
        json!({"numChangedSegments": 2})
    );
    server.restart();
    assert_eq!(server.get("/druid/coordinator/v1/loadstatus").ok(), json!({}));
    assert_mentions(&server.query("SELECT * FROM t", json!({})).message(), &["[t] not found"]);
    server.load(&task("t", r#"{"ts": "2024-01-01", "other": "x"}"#, appending())).unwrap();
    assert_eq!(server.sql("SELECT * FROM t"), json!([["2024-01-01T00:00:00.000Z", "x"]]));
}

#[test]
fn a_damaged_or_missing_segment_fails_the_query_and_is_named() {
    let mut server = Server::start(&[]);
    server.load(&task("t", &rows_of(1, 1..2, 100), json!({}))).unwrap();
    let file = eventually("the segment", || server.segment_files().pop());
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[10] ^= 1;
    server.kill();
    std::fs::write(&file, bytes).unwrap();
    server.restart();
    let reply = server.query("SELECT MAX(__time) FROM t", json!({}));
    assert_eq!(reply.status, 500);
    assert_mentions(&reply.message(), &["0.ogh", "checksum of column [__time]"]);

    std::fs::remove_file(&file).unwrap();
    server.restart();
    assert_mentions(
        &server.query("SELECT COUNT(*) FROM t", json!({})).message(),
        &["segment [t_2024-01-01", "cannot open"],
    );
}
