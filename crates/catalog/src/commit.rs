//! The one way in which a datasource changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ogham_types::time::{Interval, now_ms};
use ogham_types::{Error, ErrorKind, Result, fail_point};
use sqlx::SqliteConnection;

use crate::timeline::share_columns;
use crate::{
    Catalog, Receipt, SegmentDescription, SegmentRecord, StreamMove, TaskOutcome, Timeline, Tx, begin, failed,
    from_json, tasks, to_json,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitKind {
    Append,
    Replace,
    Drop,
    Merge,
}

#[derive(Clone, Debug)]
pub struct Commit {
    /// Trying a commit again with the same token does nothing if the first try landed.
    pub token: String,
    pub kind: CommitKind,
    pub add: Vec<SegmentDescription>,
    pub hide: Option<Hide>,
    /// The segments whose visible rows those added hold instead. The commit fails if any has changed.
    pub merged: Vec<Arc<SegmentRecord>>,
    pub task: Option<TaskOutcome>,
    pub stream: Option<StreamMove>,
    pub receipts: Vec<Receipt>,
}

/// Hides the rows in some intervals that arrived up to a barrier, and those of the replaces that were queued ahead.
/// Rows appended since the barrier stay.
#[derive(Clone, Debug)]
pub struct Hide {
    /// Condensed.
    pub intervals: Vec<Interval>,
    pub barrier: i64,
}

impl Commit {
    pub fn new(kind: CommitKind) -> Self {
        let token = uuid::Uuid::new_v4().simple().to_string();
        Self {
            token,
            kind,
            add: Vec::new(),
            hide: None,
            merged: Vec::new(),
            task: None,
            stream: None,
            receipts: Vec::new(),
        }
    }
}

impl Catalog {
    /// The timeline of each datasource that has ever had a commit.
    pub async fn timelines(&self) -> Result<Vec<Timeline>> {
        let mut tx = self.readers.begin().await.map_err(failed)?;
        let datasources: Vec<(String, i64)> =
            sqlx::query_as("SELECT name, last_commit FROM datasources").fetch_all(&mut *tx).await.map_err(failed)?;
        let mut timelines = Vec::new();
        for (name, commit) in datasources {
            timelines.push(load(&mut tx, &name, commit).await?);
        }
        Ok(timelines)
    }

    /// Where every segment is, hidden or not.
    pub async fn locations(&self) -> Result<HashSet<String>> {
        let locations =
            sqlx::query_scalar("SELECT location FROM segments").fetch_all(&self.readers).await.map_err(failed)?;
        Ok(locations.into_iter().collect())
    }

    /// Applies a commit, and returns the timeline after it. `known` may be stale.
    pub async fn commit(&self, known: &Timeline, commit: &Commit) -> Result<Timeline> {
        let datasource = known.datasource.as_str();
        let mut tx = begin(&self.writer).await?;
        let state = "SELECT lease, EXISTS (SELECT 1 FROM commits WHERE token = $1), \
                     COALESCE((SELECT last_commit FROM datasources WHERE name = $2), 0) FROM catalog";
        let (lease, has_landed, last_commit): (i64, bool, i64) =
            sqlx::query_as(state).bind(&commit.token).bind(datasource).fetch_one(&mut *tx).await.map_err(failed)?;
        let reloaded =
            if last_commit == known.commit { None } else { Some(load(&mut tx, datasource, last_commit).await?) };
        let before = reloaded.as_ref().unwrap_or(known);
        if has_landed {
            return Ok(before.clone());
        }
        if lease != self.lease {
            return Err(Error::new(
                ErrorKind::Conflict,
                "another server has taken over the catalog, so this one may not write",
            ));
        }

        let number = last_commit + 1;
        let advance = "INSERT INTO datasources VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET last_commit = $2";
        sqlx::query(advance).bind(datasource).bind(number).execute(&mut *tx).await.map_err(failed)?;
        let record = sqlx::query("INSERT INTO commits VALUES ($1, $2, $3, $4, $5)")
            .bind(datasource)
            .bind(number)
            .bind(&commit.token);
        record
            .bind(format!("{:?}", commit.kind).to_lowercase())
            .bind(now_ms())
            .execute(&mut *tx)
            .await
            .map_err(failed)?;

        let mut segments = match &commit.hide {
            Some(hide) => hide.apply(&mut tx, &before.segments, number).await?,
            None => before.segments.clone(),
        };
        remove_merged(&mut tx, &mut segments, &commit.merged, number).await?;
        let arrivals = commit.merged.iter().map(|input| input.arrival);
        let arrival = arrivals.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))).unwrap_or((number, number));
        for mut description in commit.add.iter().cloned() {
            share_columns(&mut description, &segments);
            let (visible, is_replacement) = (vec![description.time], commit.kind == CommitKind::Replace);
            let segment = SegmentRecord { description, arrival, is_replacement, visible };
            insert(&mut tx, datasource, &segment).await?;
            segments.push(Arc::new(segment));
        }
        if let Some(outcome) = &commit.task {
            tasks::finish(&mut tx, outcome).await?;
        }
        if let Some(stream) = &commit.stream {
            stream.apply(&mut tx).await?;
        }
        for receipt in &commit.receipts {
            receipt.insert(&mut tx, datasource).await?;
        }
        fail_point("before-commit");
        tx.commit().await.map_err(failed)?;
        fail_point("after-commit");
        let last_hiding_commit = if commit.hide.is_some() { number } else { before.last_hiding_commit };
        Ok(Timeline::new(datasource, number, last_hiding_commit, segments))
    }
}

impl Hide {
    /// Returns the segments that are still visible.
    async fn apply(
        &self,
        tx: &mut Tx,
        segments: &[Arc<SegmentRecord>],
        number: i64,
    ) -> Result<Vec<Arc<SegmentRecord>>> {
        let mut kept = Vec::new();
        for segment in segments {
            let hidden: Vec<Interval> =
                segment.visible.iter().flat_map(|times| times.within(&self.intervals)).collect();
            if hidden.is_empty() || segment.came_after(self.barrier) {
                kept.push(segment.clone());
                continue;
            }
            let location = &segment.description.location;
            for times in &hidden {
                let insert =
                    sqlx::query("INSERT INTO hidden_times VALUES ($1, $2, $3, $4)").bind(location).bind(number);
                insert.bind(times.start).bind(times.end).execute(&mut **tx).await.map_err(failed)?;
            }
            let visible: Vec<Interval> = segment.visible.iter().flat_map(|times| times.without(&hidden)).collect();
            if visible.is_empty() {
                mark_hidden(tx, location, number).await?;
            } else {
                kept.push(Arc::new(SegmentRecord { visible, ..SegmentRecord::clone(segment) }));
            }
        }
        Ok(kept)
    }
}

async fn mark_hidden(tx: &mut Tx, location: &str, number: i64) -> Result<()> {
    let update = sqlx::query("UPDATE segments SET hidden_commit = $1 WHERE location = $2");
    update.bind(number).bind(location).execute(&mut **tx).await.map(drop).map_err(failed)
}

/// An input is forgotten, unless it has hidden rows, which undoing their replace will need.
async fn remove_merged(
    tx: &mut Tx,
    segments: &mut Vec<Arc<SegmentRecord>>,
    inputs: &[Arc<SegmentRecord>],
    number: i64,
) -> Result<()> {
    if inputs.is_empty() {
        return Ok(());
    }
    let as_read: HashMap<&String, _> =
        inputs.iter().map(|input| (&input.description.location, &input.visible)).collect();
    let count = segments.len();
    segments.retain(|segment| as_read.get(&segment.description.location) != Some(&&segment.visible));
    if count - segments.len() != inputs.len() {
        return Err(Error::new(ErrorKind::Conflict, "rows were hidden while they were being merged"));
    }
    for input in inputs.iter().filter(|input| !input.is_whole()) {
        mark_hidden(tx, &input.description.location, number).await?;
    }
    let whole: Vec<&String> =
        inputs.iter().filter(|input| input.is_whole()).map(|input| &input.description.location).collect();
    let delete = sqlx::query("DELETE FROM segments WHERE location IN (SELECT value FROM json_each($1))");
    delete.bind(to_json(&whole)).execute(&mut **tx).await.map(drop).map_err(failed)
}

async fn insert(tx: &mut Tx, datasource: &str, segment: &SegmentRecord) -> Result<()> {
    let insert = sqlx::query("INSERT INTO segments VALUES ($1, $2, $3, $4, $5, $6, NULL, $7)");
    let insert = insert.bind(&segment.description.location).bind(datasource).bind(to_json(&segment.description));
    insert
        .bind(segment.arrival.0)
        .bind(segment.arrival.1)
        .bind(segment.is_replacement)
        .bind(segment.description.inline.as_deref())
        .execute(&mut **tx)
        .await
        .map_err(failed)?;
    Ok(())
}

type SegmentRow = (String, i64, i64, bool, Option<Vec<u8>>);

async fn load(connection: &mut SqliteConnection, datasource: &str, commit: i64) -> Result<Timeline> {
    let hidden_times = "SELECT location, start_ms, end_ms FROM hidden_times JOIN segments USING (location) \
                        WHERE datasource = $1 AND hidden_commit IS NULL";
    let rows: Vec<(String, i64, i64)> =
        sqlx::query_as(hidden_times).bind(datasource).fetch_all(&mut *connection).await.map_err(failed)?;
    let mut hidden: HashMap<String, Vec<Interval>> = HashMap::new();
    for (location, start, end) in rows {
        hidden.entry(location).or_default().push(Interval { start, end });
    }

    let visible_segments = "SELECT description, first_commit, last_commit, is_replacement, inline_bytes FROM segments \
                            WHERE datasource = $1 AND hidden_commit IS NULL";
    let rows: Vec<SegmentRow> =
        sqlx::query_as(visible_segments).bind(datasource).fetch_all(connection).await.map_err(failed)?;
    let mut segments = Vec::with_capacity(rows.len());
    for (description, first_commit, last_commit, is_replacement, inline_bytes) in rows {
        let mut description = SegmentDescription { inline: inline_bytes.map(Into::into), ..from_json(&description)? };
        share_columns(&mut description, &segments);
        let visible =
            description.time.without(&Interval::condense(hidden.remove(&description.location).unwrap_or_default()));
        segments.push(Arc::new(SegmentRecord {
            description,
            arrival: (first_commit, last_commit),
            is_replacement,
            visible,
        }));
    }
    Ok(Timeline::new(datasource, commit, commit, segments))
}
