use ogham_types::time::Interval;
use ogham_types::{Column, ErrorKind, TIME_COLUMN, Type};

use crate::*;

fn adding(kind: CommitKind, location: &str, start: i64, end: i64) -> Commit {
    let interval = Interval { start, end };
    let description = SegmentDescription {
        location: location.into(),
        interval,
        version_ms: 0,
        partition: 0,
        shard_spec: serde_json::Value::Null,
        size_bytes: 1,
        rows: 1,
        time: interval,
        columns: [Column::new(TIME_COLUMN, Type::Long)].into(),
        metric_count: 0,
        merge_rule: None,
        inline: None,
    };
    Commit { add: vec![description], ..Commit::new(kind) }
}

fn replacing(location: &str, start: i64, end: i64, barrier: i64) -> Commit {
    Commit {
        hide: Some(Hide { intervals: vec![Interval { start, end }], barrier }),
        ..adding(CommitKind::Replace, location, start, end)
    }
}

fn visible(timeline: &Timeline) -> Vec<String> {
    let times = |segment: &SegmentRecord| {
        segment.visible.iter().map(|times| format!(" {}..{}", times.start, times.end)).collect::<String>()
    };
    timeline.segments.iter().map(|segment| segment.description.location.clone() + &times(segment)).collect()
}

#[tokio::test]
async fn a_replace_hides_what_arrived_before_its_barrier_and_survives_reopening() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let mut timeline = Timeline::empty("t");
    for commit in [
        adding(CommitKind::Append, "year", 0, 365),
        adding(CommitKind::Append, "late", 10, 11),
        replacing("queued ahead", 10, 11, 1),
        replacing("day", 10, 11, 1),
    ] {
        timeline = catalog.commit(&timeline, &commit).await.unwrap();
    }
    assert_eq!(visible(&timeline), ["year 0..10 11..365", "late 10..11", "day 10..11"]);

    let reopened = Catalog::open(&folder.path().join("catalog")).await.unwrap().timelines().await.unwrap();
    assert_eq!((reopened[0].commit, visible(&reopened[0])), (4, visible(&timeline)));
}

#[tokio::test]
async fn a_commit_tried_twice_lands_once() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let (stale, commit) = (Timeline::empty("t"), adding(CommitKind::Append, "a", 0, 1));
    catalog.commit(&stale, &commit).await.unwrap();
    let timeline = catalog.commit(&stale, &commit).await.unwrap();
    assert_eq!((timeline.commit, visible(&timeline)), (1, vec!["a 0..1".to_owned()]));
}

#[tokio::test]
async fn a_holder_whose_lease_was_taken_cannot_commit() {
    let folder = tempfile::tempdir().unwrap();
    let old = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let new = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let refused = old.commit(&Timeline::empty("t"), &adding(CommitKind::Append, "a", 0, 1)).await;
    assert_eq!(refused.unwrap_err().kind, ErrorKind::Conflict);
    assert!(new.timelines().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_commit_whose_task_has_ended_adds_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let outcome = TaskOutcome {
        id: "gone".into(),
        duration_ms: 0,
        error: None,
        report: serde_json::Value::Null,
        log: String::new(),
    };
    let commit = Commit { task: Some(outcome), ..adding(CommitKind::Append, "a", 0, 1) };
    assert!(catalog.commit(&Timeline::empty("t"), &commit).await.is_err());
    assert!(catalog.timelines().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_merge_keeps_its_inputs_arrival_and_fails_if_they_were_hidden_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let mut timeline = Timeline::empty("t");
    for location in ["a", "b"] {
        timeline = catalog.commit(&timeline, &adding(CommitKind::Append, location, 0, 9)).await.unwrap();
    }
    let merging = |inputs: &Timeline, location| Commit {
        merged: inputs.segments.clone(),
        ..adding(CommitKind::Merge, location, 0, 9)
    };
    let merged = catalog.commit(&timeline, &merging(&timeline, "ab")).await.unwrap();
    assert_eq!((visible(&merged), merged.segments[0].arrival), (vec!["ab 0..9".to_owned()], (1, 2)));
    assert_eq!(catalog.locations().await.unwrap(), ["ab".to_owned()].into());

    // The barrier was set before the merge committed, and still covers its rows.
    let replaced = catalog.commit(&merged, &replacing("new", 0, 1, 2)).await.unwrap();
    assert_eq!(visible(&replaced), ["new 0..1", "ab 1..9"]);
    assert_eq!(catalog.commit(&replaced, &merging(&merged, "stale")).await.unwrap_err().kind, ErrorKind::Conflict);
}

#[tokio::test]
async fn a_stream_commits_only_from_its_stored_positions_and_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let null = serde_json::Value::Null;
    let epoch = catalog.put_supervisor("s", Some(&null), &null).await.unwrap().epoch;
    let at = |offset: &str| Positions { source: "topic".into(), partitions: [("0".into(), offset.into())].into() };
    let moves = async |epoch, from: Option<&str>, to: &str| {
        let stream = StreamMove {
            supervisor: "s".into(),
            epoch,
            from: from.map(at),
            to: at(to),
            ledger: null.clone(),
            rejected: Vec::new(),
        };
        catalog
            .commit(&Timeline::empty("t"), &Commit { stream: Some(stream), ..adding(CommitKind::Append, to, 0, 1) })
            .await
            .is_ok()
    };
    assert!(moves(epoch, None, "5").await);
    assert!(!moves(epoch, None, "6").await && !moves(epoch, Some("4"), "7").await);
    catalog.change_positions("s", |positions| positions).await.unwrap();
    assert!(!moves(epoch, Some("5"), "8").await && moves(epoch + 1, Some("5"), "9").await);
    assert_eq!(visible(&catalog.timelines().await.unwrap()[0]), ["5 0..1", "9 0..1"]);
}

#[tokio::test]
async fn an_idempotency_key_lasts_a_day() {
    use ogham_types::time::{HOUR_MS, now_ms};
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::open(&folder.path().join("catalog")).await.unwrap();
    let receipts = vec![Receipt { key: "k".into(), body_hash: vec![1], received: 1, sent: 1 }];
    catalog.commit(&Timeline::empty("t"), &Commit { receipts, ..Commit::new(CommitKind::Append) }).await.unwrap();
    for (hours, is_kept) in [(23, true), (25, false)] {
        catalog.forget_expired(now_ms() + hours * HOUR_MS).await.unwrap();
        assert_eq!(catalog.receipt("t", "k").await.unwrap().is_some(), is_kept);
    }
}
