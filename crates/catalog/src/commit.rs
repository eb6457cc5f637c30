//! The one way in which a datasource changes.

use std::collections::HashMap;
use std::sync::Arc;

use ogham_types::time::{Interval, now_ms};
use ogham_types::{Error, ErrorKind, Result};
use sqlx::SqliteConnection;

use crate::timeline::share_columns;
use crate::{
    Catalog, SegmentDescription, SegmentRecord, TaskOutcome, Timeline, Tx, begin, failed, from_json, tasks, to_json,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitKind {
    Append,
    Replace,
    Drop,
}

#[derive(Clone, Debug)]
pub struct Commit {
    /// Trying a commit again with the same token does nothing if the first try landed.
    pub token: String,
    pub kind: CommitKind,
    pub add: Vec<SegmentDescription>,
    pub hide: Option<Hide>,
    pub task: Option<TaskOutcome>,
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
        Self { token: uuid::Uuid::new_v4().simple().to_string(), kind, add: Vec::new(), hide: None, task: None }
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
        for mut description in commit.add.iter().cloned() {
            share_columns(&mut description, &segments);
            let (visible, is_replacement) = (vec![description.time], commit.kind == CommitKind::Replace);
            let segment = SegmentRecord { description, arrival: (number, number), is_replacement, visible };
            insert(&mut tx, datasource, &segment).await?;
            segments.push(Arc::new(segment));
        }
        if let Some(outcome) = &commit.task {
            tasks::finish(&mut tx, outcome).await?;
        }
        tx.commit().await.map_err(failed)?;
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
            if hidden.is_empty() || (segment.arrival.1 > self.barrier && !segment.is_replacement) {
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
                let update = sqlx::query("UPDATE segments SET hidden_commit = $1 WHERE location = $2");
                update.bind(number).bind(location).execute(&mut **tx).await.map_err(failed)?;
            } else {
                kept.push(Arc::new(SegmentRecord { visible, ..SegmentRecord::clone(segment) }));
            }
        }
        Ok(kept)
    }
}

async fn insert(tx: &mut Tx, datasource: &str, segment: &SegmentRecord) -> Result<()> {
    let insert = sqlx::query("INSERT INTO segments VALUES ($1, $2, $3, $4, $5, $6, NULL)");
    let insert = insert.bind(&segment.description.location).bind(datasource).bind(to_json(&segment.description));
    insert
        .bind(segment.arrival.0)
        .bind(segment.arrival.1)
        .bind(segment.is_replacement)
        .execute(&mut **tx)
        .await
        .map_err(failed)?;
    Ok(())
}

async fn load(connection: &mut SqliteConnection, datasource: &str, commit: i64) -> Result<Timeline> {
    let hidden_times = "SELECT location, start_ms, end_ms FROM hidden_times JOIN segments USING (location) \
                        WHERE datasource = $1 AND hidden_commit IS NULL";
    let rows: Vec<(String, i64, i64)> =
        sqlx::query_as(hidden_times).bind(datasource).fetch_all(&mut *connection).await.map_err(failed)?;
    let mut hidden: HashMap<String, Vec<Interval>> = HashMap::new();
    for (location, start, end) in rows {
        hidden.entry(location).or_default().push(Interval { start, end });
    }

    let visible_segments = "SELECT description, first_commit, last_commit, is_replacement FROM segments \
                            WHERE datasource = $1 AND hidden_commit IS NULL";
    let rows: Vec<(String, i64, i64, bool)> =
        sqlx::query_as(visible_segments).bind(datasource).fetch_all(connection).await.map_err(failed)?;
    let mut segments = Vec::with_capacity(rows.len());
    for (description, first_commit, last_commit, is_replacement) in rows {
        let mut description: SegmentDescription = from_json(&description)?;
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
