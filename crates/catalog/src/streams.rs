//! What streams and pushes keep beside their rows: supervisors, positions, rejected rows and idempotency keys.

use std::collections::BTreeMap;

use ogham_types::time::{DAY_MS, MINUTE_MS, now_ms};
use ogham_types::{Error, ErrorKind, Result, quoted};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::{Catalog, Tx, begin, failed, from_json, to_json};

const KEY_LIFETIME_MS: i64 = DAY_MS;
const REJECTED_LIFETIME_MS: i64 = 7 * DAY_MS;
/// For each supervisor, the newest are kept.
pub const MAX_REJECTED_ROWS: usize = 10_000;
/// Long enough for any retry to find its token.
const ROUTINE_COMMIT_LIFETIME_MS: i64 = MINUTE_MS;

/// Where reading goes on from, in each partition of one topic, pattern or stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub source: String,
    pub partitions: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct SupervisorRecord {
    pub id: String,
    /// With its secrets. `None` once terminated; the positions stay, for a supervisor that takes the id again.
    pub spec: Option<Json>,
    /// Rises with each change by hand, which fences off the reader that ran before it.
    pub epoch: i64,
    pub positions: Option<Positions>,
    pub ledger: Option<Json>,
}

/// Moves a stream's positions, in the commit that adds its rows.
#[derive(Clone, Debug)]
pub struct StreamMove {
    pub supervisor: String,
    pub epoch: i64,
    pub from: Option<Positions>,
    pub to: Positions,
    pub ledger: Json,
    pub rejected: Vec<RejectedRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RejectedRow {
    pub time_ms: i64,
    pub datasource: String,
    pub supervisor: String,
    pub stream: String,
    pub partition: String,
    pub offset: String,
    pub reason: String,
    /// Whether the row was stored all the same, with null for its bad cell.
    pub is_stored: bool,
    pub message: String,
    pub is_base64: bool,
}

/// What a push under an idempotency key was.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub key: String,
    pub body_hash: Vec<u8>,
    pub received: usize,
    pub sent: usize,
}

type SupervisorRow = (String, Option<String>, i64, Option<String>, Option<String>);

fn supervisor((id, spec, epoch, positions, ledger): SupervisorRow) -> Result<SupervisorRecord> {
    let json = |text: Option<String>| text.as_deref().map(from_json).transpose();
    Ok(SupervisorRecord {
        id,
        spec: json(spec)?,
        epoch,
        positions: positions.as_deref().map(from_json).transpose()?,
        ledger: json(ledger)?,
    })
}

impl Catalog {
    pub async fn supervisors(&self) -> Result<Vec<SupervisorRecord>> {
        let rows =
            sqlx::query_as("SELECT id, spec, epoch, positions, ledger FROM supervisors").fetch_all(&self.readers).await;
        rows.map_err(failed)?.into_iter().map(supervisor).collect()
    }

    /// Sets or, with `None`, ends a supervisor's spec. `shown` is the spec without its secrets, for the history.
    pub async fn put_supervisor(&self, id: &str, spec: Option<&Json>, shown: &Json) -> Result<SupervisorRecord> {
        let mut tx = begin(&self.writer).await?;
        let put = "INSERT INTO supervisors (id, spec, epoch) VALUES ($1, $2, 1) \
                   ON CONFLICT (id) DO UPDATE SET spec = $2, epoch = supervisors.epoch + 1 \
                   RETURNING id, spec, epoch, positions, ledger";
        let row = sqlx::query_as(put).bind(id).bind(spec.map(to_json)).fetch_one(&mut *tx).await.map_err(failed)?;
        let record = supervisor(row)?;
        let history = sqlx::query("INSERT INTO supervisor_history VALUES ($1, $2, $3, $4)").bind(id).bind(record.epoch);
        history.bind(now_ms()).bind(to_json(shown)).execute(&mut *tx).await.map_err(failed)?;
        tx.commit().await.map_err(failed)?;
        Ok(record)
    }

    /// Changes a supervisor's positions by hand. Its reader can commit nothing after this.
    pub async fn change_positions(
        &self,
        id: &str,
        change: impl FnOnce(Option<Positions>) -> Option<Positions>,
    ) -> Result<SupervisorRecord> {
        let mut tx = begin(&self.writer).await?;
        let fence =
            "UPDATE supervisors SET epoch = epoch + 1 WHERE id = $1 RETURNING id, spec, epoch, positions, ledger";
        let mut record = supervisor(sqlx::query_as(fence).bind(id).fetch_one(&mut *tx).await.map_err(failed)?)?;
        record.positions = change(record.positions);
        let update = sqlx::query("UPDATE supervisors SET positions = $1 WHERE id = $2")
            .bind(record.positions.as_ref().map(to_json));
        update.bind(id).execute(&mut *tx).await.map_err(failed)?;
        tx.commit().await.map_err(failed)?;
        Ok(record)
    }

    /// Each spec that supervisors have had, with its id and time, the newest first.
    pub async fn supervisor_history(&self) -> Result<Vec<(String, i64, Json)>> {
        let select = sqlx::query_as::<_, (String, i64, String)>(
            "SELECT id, time_ms, spec FROM supervisor_history ORDER BY id, epoch DESC",
        );
        let rows = select.fetch_all(&self.readers).await.map_err(failed)?;
        rows.into_iter().map(|(id, time_ms, spec)| Ok((id, time_ms, from_json(&spec)?))).collect()
    }

    /// The oldest first.
    pub async fn rejected_rows(&self) -> Result<Vec<RejectedRow>> {
        let select =
            sqlx::query_as::<_, (String,)>("SELECT description FROM rejected_rows ORDER BY supervisor, number");
        select
            .fetch_all(&self.readers)
            .await
            .map_err(failed)?
            .iter()
            .map(|(description,)| from_json(description))
            .collect()
    }

    pub async fn receipt(&self, datasource: &str, key: &str) -> Result<Option<Receipt>> {
        let select = "SELECT body_hash, received, sent FROM idempotency_keys WHERE datasource = $1 AND key = $2";
        let row: Option<(Vec<u8>, i64, i64)> =
            sqlx::query_as(select).bind(datasource).bind(key).fetch_optional(&self.readers).await.map_err(failed)?;
        Ok(row.map(|(body_hash, received, sent)| Receipt {
            key: key.to_owned(),
            body_hash,
            received: received as usize,
            sent: sent as usize,
        }))
    }

    /// Deletes the records that have outlived their use by `now_ms`, so that the catalog stays small.
    pub async fn forget_expired(&self, now_ms: i64) -> Result<()> {
        let mut tx = begin(&self.writer).await?;
        for (delete, lifetime_ms) in [
            ("DELETE FROM idempotency_keys WHERE time_ms < $1", KEY_LIFETIME_MS),
            ("DELETE FROM rejected_rows WHERE time_ms < $1", REJECTED_LIFETIME_MS),
            ("DELETE FROM commits WHERE time_ms < $1 AND kind IN ('append', 'merge')", ROUTINE_COMMIT_LIFETIME_MS),
        ] {
            sqlx::query(delete).bind(now_ms - lifetime_ms).execute(&mut *tx).await.map_err(failed)?;
        }
        tx.commit().await.map_err(failed)
    }
}

impl StreamMove {
    pub(crate) async fn apply(&self, tx: &mut Tx) -> Result<()> {
        let update = "UPDATE supervisors SET positions = $1, ledger = $2 WHERE id = $3 AND epoch = $4 AND positions IS NOT DISTINCT FROM $5";
        let update = sqlx::query(update)
            .bind(to_json(&self.to))
            .bind(to_json(&self.ledger))
            .bind(&self.supervisor)
            .bind(self.epoch);
        if update.bind(self.from.as_ref().map(to_json)).execute(&mut **tx).await.map_err(failed)?.rows_affected() == 0 {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("supervisor {} or its offsets have changed", quoted(&self.supervisor)),
            ));
        }
        if self.rejected.is_empty() {
            return Ok(());
        }
        let last = sqlx::query_as("SELECT COALESCE(MAX(number), 0) FROM rejected_rows WHERE supervisor = $1");
        let (mut number,): (i64,) = last.bind(&self.supervisor).fetch_one(&mut **tx).await.map_err(failed)?;
        for row in &self.rejected[self.rejected.len().saturating_sub(MAX_REJECTED_ROWS)..] {
            number += 1;
            let insert =
                sqlx::query("INSERT INTO rejected_rows VALUES ($1, $2, $3, $4)").bind(&self.supervisor).bind(number);
            insert.bind(row.time_ms).bind(to_json(row)).execute(&mut **tx).await.map_err(failed)?;
        }
        let trim =
            sqlx::query("DELETE FROM rejected_rows WHERE supervisor = $1 AND number <= $2").bind(&self.supervisor);
        trim.bind(number - MAX_REJECTED_ROWS as i64).execute(&mut **tx).await.map_err(failed)?;
        Ok(())
    }
}

impl Receipt {
    /// The table's key refuses a second receipt, so no race can add a push's rows twice.
    pub(crate) async fn insert(&self, tx: &mut Tx, datasource: &str) -> Result<()> {
        let insert = sqlx::query("INSERT INTO idempotency_keys VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(datasource)
            .bind(&self.key);
        let insert = insert.bind(&self.body_hash).bind(self.received as i64).bind(self.sent as i64).bind(now_ms());
        insert.execute(&mut **tx).await.map(drop).map_err(failed)
    }
}
