//! Rows that are pushed over HTTP. A push is stored whole or refused whole, and pushes that wait share a commit.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use ogham_catalog::{Commit, CommitKind, Receipt};
use ogham_input::{Format, Input, Splits};
use ogham_types::time::Interval;
use ogham_types::{Claim, Error, ErrorKind, Result, quoted};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use crate::convert::{Conversion, convert};
use crate::fresh::{self, Written};
use crate::ledger::Ledger;
use crate::realtime::Realtime;
use crate::schema::DataSchema;
use crate::spec::DEFAULT_ROWS_PER_SEGMENT;

const MAX_KEY_BYTES: usize = 255;
const MAX_WARNINGS: usize = 20;
const MAX_TIME_CHUNKS: usize = 10_000;

pub struct Push {
    pub datasource: String,
    /// Unzipped.
    pub body: Bytes,
    /// `None` if the request does not say.
    pub format: Option<Format>,
    pub time_column: Option<String>,
    pub time_format: Option<String>,
    pub idempotency_key: Option<String>,
    /// The memory that handling the body takes.
    pub claims: Vec<Claim>,
}

impl Push {
    /// Of all that decides which rows are stored.
    fn digest(&self) -> Vec<u8> {
        let parameters = serde_json::json!([self.time_column, self.time_format]).to_string();
        Sha256::new().chain_update(parameters).chain_update(&self.body).finalize().to_vec()
    }
}

#[derive(Clone, Debug)]
pub struct Pushed {
    pub received: usize,
    /// Those that were not left out by the spec's intervals or rejection periods.
    pub sent: usize,
    pub warnings: Vec<String>,
}

/// For each datasource whose commit is under way, the pushes that will share the next.
pub(crate) type Queues = Mutex<HashMap<String, Vec<Waiting>>>;

pub(crate) struct Waiting {
    written: Written,
    ledger: Ledger,
    warnings: Vec<String>,
    receipt: Option<Receipt>,
    reply: oneshot::Sender<Result<Pushed>>,
    _claims: Vec<Claim>,
}

impl Realtime {
    /// When this returns, the rows are durable and visible.
    pub async fn push(self: &Arc<Self>, push: Push) -> Result<Pushed> {
        if push.idempotency_key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
            return Err(Error::invalid(format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes")));
        }
        let (realtime, (reply, outcome)) = (self.clone(), oneshot::channel());
        let turn = self.parsers.clone().acquire_owned().await.expect("the semaphore is never closed");
        tokio::task::spawn_blocking(move || {
            let hash = push.idempotency_key.clone().map(|key| (key, push.digest()));
            let prepared = realtime.prepare(&push);
            drop(turn);
            match prepared {
                Ok((written, ledger, warnings)) => {
                    let receipt = hash.map(|(key, body_hash)| Receipt {
                        key,
                        body_hash,
                        received: ledger.read,
                        sent: ledger.accepted(),
                    });
                    realtime.enqueue(
                        push.datasource,
                        Waiting { written, ledger, warnings, receipt, reply, _claims: push.claims },
                    );
                }
                // A repeat is acknowledged even if the same push would be refused now.
                Err(error) => {
                    let earlier = hash.and_then(|(key, body_hash)| {
                        realtime.runtime.block_on(realtime.repeated(&push.datasource, &key, &body_hash))
                    });
                    drop(reply.send(earlier.unwrap_or(Err(error))));
                }
            }
        });
        outcome
            .await
            .unwrap_or_else(|_| Err(Error::internal("the push met a bug in Ogham; the server's log has the details")))
    }

    fn prepare(&self, push: &Push) -> Result<(Written, Ledger, Vec<String>)> {
        let timeline = self.store.timeline(&push.datasource);
        self.check_backlog(&timeline)?;
        let spec = self.supervisors.http_spec(&push.datasource)?;
        let mut schema =
            spec.as_ref().map_or_else(|| DataSchema::discovered(&push.datasource), |spec| Ok(spec.schema.clone()))?;
        schema.timestamp.for_push(spec.is_some(), push.time_column.as_deref(), push.time_format.as_deref())?;
        let looks_like_json = push
            .body
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&push.body)
            .trim_ascii_start()
            .first()
            .is_none_or(|byte| b"{[".contains(byte));
        let format = spec.as_ref().and_then(|spec| spec.push_format.clone()).filter(|format| match format {
            // A log's lines may start with a bracket.
            Format::Lines(_) if push.format.is_none() => true,
            format => matches!(format, Format::Json) == looks_like_json,
        });
        let format = format
            .or(push.format.clone())
            .unwrap_or_else(|| if looks_like_json { Format::Json } else { Format::csv_with_header() });

        let fields = schema.fields();
        let accepted =
            spec.as_ref().map_or(Interval::ETERNITY, |spec| spec.accepted_times(ogham_types::time::now_ms()));
        let conversion = Conversion::new(&schema, &timeline.columns, accepted, self.store.lookups());
        let inputs = vec![Input::in_memory("", push.body.clone())];
        let (mut splits, mut batches) =
            (Splits::new(inputs, format, fields.clone(), self.store.scratch_folder()), Vec::new());
        while let Some(split) = splits.next_split()? {
            split.parse(&fields, &mut |records| {
                let converted = convert(records, &conversion)?;
                if let Some(problem) = converted.problems.first() {
                    return Err(Error::invalid(format!("{problem}. No row of this push was stored")));
                }
                batches.push(converted);
                Ok(())
            })?;
        }
        if batches.iter().flat_map(|batch| &batch.pieces).map(|(chunk, _)| chunk).collect::<HashSet<_>>().len()
            > MAX_TIME_CHUNKS
        {
            return Err(Error::limit(format!(
                "the rows fall in over {MAX_TIME_CHUNKS} time chunks; push them in parts"
            )));
        }
        let warnings: BTreeSet<String> =
            batches.iter_mut().flat_map(|batch| std::mem::take(&mut batch.warnings)).collect();
        let warnings = splits.warnings.into_iter().chain(warnings).take(MAX_WARNINGS).collect();
        let max_rows = spec.as_ref().map_or(DEFAULT_ROWS_PER_SEGMENT, |spec| spec.max_rows);
        let (written, ledger) = fresh::write(&self.store, &schema, max_rows, batches, self.threads)?;
        Ok((written, Ledger { bytes_read: push.body.len(), ..ledger }, warnings))
    }

    /// The answer for a key that has been used.
    async fn repeated(&self, datasource: &str, key: &str, body_hash: &[u8]) -> Option<Result<Pushed>> {
        let answer = |earlier: Receipt| match earlier.body_hash == body_hash {
            true => Ok(Pushed { received: earlier.received, sent: earlier.sent, warnings: Vec::new() }),
            false => Err(Error::new(
                ErrorKind::Conflict,
                format!("the Idempotency-Key {} was used for another body; use a new key", quoted(key)),
            )),
        };
        self.store.catalog().receipt(datasource, key).await.transpose().map(|earlier| earlier.and_then(answer))
    }

    fn enqueue(self: Arc<Self>, datasource: String, waiting: Waiting) {
        let mut queues = self.push_queues.lock();
        if let Some(queue) = queues.get_mut(&datasource) {
            return queue.push(waiting);
        }
        queues.insert(datasource.clone(), Vec::new());
        drop(queues);
        self.runtime.clone().spawn(async move {
            let mut group = vec![waiting];
            while !group.is_empty() {
                group = self.commit_group(&datasource, group).await;
                let mut queues = self.push_queues.lock();
                group.append(queues.get_mut(&datasource).expect("only this task removes the queue"));
                if group.is_empty() {
                    queues.remove(&datasource);
                }
            }
        });
    }

    /// Returns the pushes that must wait for the next commit, because another in this one has their key.
    async fn commit_group(&self, datasource: &str, group: Vec<Waiting>) -> Vec<Waiting> {
        let (mut written, mut commit) = (Written::default(), Commit::new(CommitKind::Append));
        let (mut replies, mut deferred, mut total) = (Vec::new(), Vec::new(), Ledger::default());
        for waiting in group {
            if let Some(Receipt { key, body_hash, .. }) = &waiting.receipt {
                if commit.receipts.iter().any(|receipt| receipt.key == *key) {
                    deferred.push(waiting);
                    continue;
                }
                if let Some(answer) = self.repeated(datasource, key, body_hash).await {
                    drop(waiting.reply.send(answer));
                    continue;
                }
            }
            total.add(&waiting.ledger);
            written.append(waiting.written);
            commit.receipts.extend(waiting.receipt);
            replies.push((
                waiting.reply,
                Pushed { received: waiting.ledger.read, sent: waiting.ledger.accepted(), warnings: waiting.warnings },
            ));
        }
        let changes_nothing = written.rows() == 0 && commit.receipts.is_empty();
        let outcome = if changes_nothing { Ok(()) } else { written.commit(&self.store, datasource, commit).await };
        if outcome.is_ok() {
            self.supervisors.count_pushed(datasource, &total);
        }
        replies.into_iter().for_each(|(reply, pushed)| drop(reply.send(outcome.clone().map(|()| pushed))));
        deferred
    }
}
