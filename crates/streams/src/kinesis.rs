//! Reading Kinesis. Rows need no order across shards, so a parent and its children are read side by side.
//!
//! | Cursor | Reading goes on from |
//! |---|---|
//! | `start` | The oldest record |
//! | `time::T` | The first record that arrived at T or later |
//! | `at:N:T`, `after:N:T` | Sequence number N, or the next. Nothing unread arrived before T |
//! | `end` | Nowhere: the shard is closed and read |

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::{Record, ShardIteratorType};
use aws_smithy_http_client::tls;
use ogham_input::{Access, Message, Messages, Offset, Origin};
use ogham_types::json::Node;
use ogham_types::time::{HOUR_MS, iso_text, now_ms};
use ogham_types::{Result, quoted};
use prost_reflect::prost::{self, Message as _};
use tokio::runtime::Handle;

use crate::{Cursors, Latest, Reader, Source};

const START: &str = "start";
const END: &str = "end";
/// Kinesis allows each shard five reads a second.
const READ_PERIOD: Duration = Duration::from_millis(220);
const LIST_PERIOD: Duration = Duration::from_secs(2);
const AGGREGATE_MAGIC: &[u8] = b"\xf3\x89\x9a\xc2";
const AGGREGATE_DIGEST_BYTES: usize = 16;

pub(crate) struct Settings {
    url: Option<String>,
    region: Option<String>,
    role: Option<(String, Option<String>)>,
}

pub(crate) struct KinesisReader<'a> {
    source: &'a Source,
    runtime: Handle,
    client: Client,
    shards: BTreeMap<String, Shard>,
    next_listing: Instant,
    retention_ms: i64,
    latest: Latest,
}

struct Shard {
    origin: Arc<Origin>,
    cursor: String,
    iterator: Option<String>,
    is_closed: bool,
    /// A reader that starts at the oldest record may be beyond the retention at first, and lose nothing.
    was_within_retention: bool,
    next_read: Instant,
}

pub(crate) fn cursor_at(sequence: &str) -> String {
    format!("at:{sequence}:")
}

pub(crate) fn cursor_after(message: &Message) -> (String, String) {
    (
        message.origin.partition.clone(),
        format!("after:{}:{}", message.offset, message.timestamp_ms.unwrap_or_else(now_ms)),
    )
}

pub(crate) fn shown(cursor: &str) -> &str {
    match parts(cursor) {
        (END, ..) => "EOS",
        (_, "", _) => "UNREAD_TRIM_HORIZON",
        (_, sequence, _) => sequence,
    }
}

fn parts(cursor: &str) -> (&str, &str, Option<i64>) {
    let mut parts = cursor.split(':');
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
        parts.next().and_then(|time| time.parse().ok()),
    )
}

impl Settings {
    pub fn from_json(io: &Node, access: &Access) -> Result<Self> {
        let endpoint = io.optional("endpoint", Node::str)?;
        let url = endpoint
            .map(|endpoint| if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") });
        url.as_deref().map(|url| access.fetch.check_url(url)).transpose().map_err(|error| io.locate(error))?;
        let region = endpoint.and_then(|endpoint| {
            endpoint
                .split(".amazonaws.")
                .next()
                .filter(|start| *start != endpoint)?
                .split('.')
                .find(|label| label.ends_with(|char: char| char.is_ascii_digit()) && !label.contains("vpce"))
        });
        let external_id = io.optional("awsExternalId", Node::str)?.map(str::to_owned);
        let role = io.optional("awsAssumedRoleArn", Node::str)?.map(|role| (role.to_owned(), external_id));
        Ok(Self { url, region: region.map(str::to_owned), role })
    }

    async fn client(&self) -> Client {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring))
            .build_https();
        let region =
            self.region.clone().or_else(|| std::env::var("AWS_REGION").ok()).unwrap_or_else(|| "us-east-1".into());
        let timeouts = TimeoutConfig::builder().operation_timeout(Duration::from_secs(20)).build();
        let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http).region(Region::new(region));
        let shared = loader.timeout_config(timeouts).load().await;
        let mut config = aws_sdk_kinesis::config::Builder::from(&shared);
        if let Some(url) = &self.url {
            config = config.endpoint_url(url);
        }
        if let Some((role, external_id)) = &self.role {
            let provider = AssumeRoleProvider::builder(role).session_name("ogham").configure(&shared);
            config = config.credentials_provider(
                external_id.iter().fold(provider, |provider, id| provider.external_id(id)).build().await,
            );
        }
        Client::from_conf(config.build())
    }
}

impl<'a> KinesisReader<'a> {
    pub fn connect(source: &'a Source, settings: &Settings, cursors: Option<Cursors>, runtime: Handle) -> Result<Self> {
        let client = runtime.block_on(settings.client());
        let summary =
            runtime.block_on(client.describe_stream_summary().stream_name(&source.name).send()).map_err(failed)?;
        let retention_ms = HOUR_MS
            * summary.stream_description_summary.map_or(24, |summary| i64::from(summary.retention_period_hours));
        let mut reader = Self {
            source,
            retention_ms,
            runtime,
            client,
            shards: BTreeMap::new(),
            next_listing: Instant::now(),
            latest: Latest::default(),
        };
        // A time, unlike the service's own LATEST, means the same after a restart.
        let fresh = if source.starts_at_earliest { START.to_owned() } else { format!("time::{}", now_ms()) };
        let listed = reader.list()?;
        let Some(mut cursors) = cursors else {
            reader.adopt(listed, |_| fresh.clone());
            return Ok(reader);
        };

        // Kinesis skips expired records in silence, so a cursor older than the retention is caught here.
        let oldest_ms = now_ms() - retention_ms;
        for (shard, cursor) in cursors.iter_mut().filter(|(_, cursor)| *cursor != END) {
            let loss = match parts(cursor).2.filter(|&read_ms| read_ms < oldest_ms) {
                _ if !listed.contains_key(shard) => "it has expired before it was read to its end".to_owned(),
                Some(read_ms) => {
                    format!("it was last read up to {}, which is beyond the stream's retention", iso_text(read_ms))
                }
                None => continue,
            };
            reader.latest.notices.push(
                source.gone(format!("Kinesis may have deleted unread records of shard {}: {loss}", quoted(shard)))?,
            );
            cursor.clone_from(&fresh);
        }
        reader.adopt(listed, |shard| cursors.get(shard).map_or(START, String::as_str).to_owned());
        Ok(reader)
    }

    /// Each shard, with whether it is closed.
    fn list(&mut self) -> Result<BTreeMap<String, bool>> {
        let (mut shards, mut request) = (BTreeMap::new(), self.client.list_shards().stream_name(&self.source.name));
        loop {
            let page = self.runtime.block_on(request.send()).map_err(failed)?;
            for shard in page.shards() {
                shards.insert(
                    shard.shard_id.clone(),
                    shard.sequence_number_range().is_some_and(|range| range.ending_sequence_number.is_some()),
                );
            }
            let Some(token) = page.next_token else { break };
            request = self.client.list_shards().next_token(token);
        }
        self.next_listing = Instant::now() + LIST_PERIOD;
        Ok(shards)
    }

    fn adopt(&mut self, listed: BTreeMap<String, bool>, first_cursor: impl Fn(&str) -> String) {
        self.shards.retain(|id, shard| listed.contains_key(id) || shard.cursor != END);
        for (id, is_closed) in listed {
            let origin = Arc::new(Origin { stream: self.source.name.clone(), partition: id.clone() });
            let new = || Shard {
                origin,
                cursor: first_cursor(&id),
                iterator: None,
                is_closed,
                was_within_retention: false,
                next_read: Instant::now(),
            };
            self.shards.entry(id.clone()).or_insert_with(new).is_closed = is_closed;
        }
    }
}

impl Shard {
    /// Returns the records, and how far behind the shard then is.
    async fn read(&mut self, client: &Client) -> Result<(Vec<Record>, i64)> {
        let (kind, sequence, read_ms) = parts(&self.cursor);
        let (asked_ms, iterator) = (now_ms(), self.iterator.take());
        self.next_read = Instant::now() + READ_PERIOD;
        let request = client.get_shard_iterator().stream_name(&self.origin.stream).shard_id(&self.origin.partition);
        let request = match kind {
            "after" => {
                request.shard_iterator_type(ShardIteratorType::AfterSequenceNumber).starting_sequence_number(sequence)
            }
            "at" => request.shard_iterator_type(ShardIteratorType::AtSequenceNumber).starting_sequence_number(sequence),
            "time" => request
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .set_timestamp(read_ms.map(DateTime::from_millis)),
            _ => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
        };
        let iterator = if iterator.is_some() { iterator } else { request.send().await.map_err(failed)?.shard_iterator };
        let reply = match client.get_records().set_shard_iterator(iterator).send().await {
            Err(error)
                if matches!(
                    error.code(),
                    Some("ExpiredIteratorException" | "ProvisionedThroughputExceededException")
                ) =>
            {
                return Ok((Vec::new(), -1));
            }
            other => other.map_err(failed)?,
        };
        let is_caught_up = reply.records.is_empty() && reply.millis_behind_latest == Some(0);
        if reply.next_shard_iterator.is_none() || (self.is_closed && is_caught_up) {
            self.cursor = END.into();
        } else if let Some(last) = reply.records.last() {
            self.cursor = format!("after:{}:{}", last.sequence_number, arrival_ms(last).unwrap_or(asked_ms));
        } else if is_caught_up && read_ms.is_none_or(|read_ms| read_ms < asked_ms - 2 * HOUR_MS) {
            // An idle shard's time moves on, well behind the clock, so that it does not seem to have expired.
            self.cursor = format!("{}:{sequence}:{}", if kind == START { "time" } else { kind }, asked_ms - HOUR_MS);
        }
        self.iterator = reply.next_shard_iterator;
        Ok((reply.records, reply.millis_behind_latest.unwrap_or(0)))
    }
}

fn arrival_ms(record: &Record) -> Option<i64> {
    record.approximate_arrival_timestamp?.to_millis().ok()
}

impl Reader for KinesisReader<'_> {
    fn poll(&mut self, batch: &mut Messages, max_bytes: usize, patience: Duration) -> Result<()> {
        const MAX_READ_BYTES: usize = 10 << 20;
        if Instant::now() >= self.next_listing {
            let listed = self.list()?;
            self.adopt(listed, |_| START.to_owned());
        }
        let oldest_ms = now_ms() - self.retention_ms;
        for (id, shard) in &mut self.shards {
            let Some(read_ms) = parts(&shard.cursor).2 else { continue };
            if read_ms < oldest_ms && shard.was_within_retention {
                // Connecting again stops or resets, as the spec says.
                return Err(crate::unreachable(
                    "Kinesis",
                    format_args!("shard {} has fallen behind the retention", quoted(id)),
                ));
            }
            shard.was_within_retention |= read_ms >= oldest_ms;
        }
        let mut due: Vec<&mut Shard> =
            self.shards.values_mut().filter(|shard| shard.cursor != END && shard.next_read <= Instant::now()).collect();
        due.sort_by_key(|shard| shard.next_read);
        due.truncate(max_bytes.saturating_sub(batch.size_bytes()).div_ceil(MAX_READ_BYTES));
        if due.is_empty() {
            std::thread::sleep(patience.min(READ_PERIOD / 4));
        }
        let replies = self
            .runtime
            .block_on(futures::future::try_join_all(due.iter_mut().map(|shard| shard.read(&self.client))))?;
        for (shard, (records, behind_ms)) in due.into_iter().zip(replies) {
            self.latest.partitions.extend((behind_ms >= 0).then(|| (shard.origin.partition.clone(), behind_ms)));
            self.latest.updated_ms = Some(now_ms());
            records.iter().for_each(|record| add(record, &shard.origin, batch));
        }
        Ok(())
    }

    fn cursors(&mut self) -> Cursors {
        self.shards.iter().map(|(id, shard)| (id.clone(), shard.cursor.clone())).collect()
    }

    fn latest(&self) -> Latest {
        self.latest.clone()
    }
}

/// Several of a user's records in one of Kinesis's, as its Producer Library packs them.
#[derive(prost::Message)]
#[prost(prost_path = "prost")]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<Aggregated>,
}

#[derive(prost::Message)]
#[prost(prost_path = "prost")]
struct Aggregated {
    #[prost(uint64, tag = "1")]
    key_index: u64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

fn add(record: &Record, origin: &Arc<Origin>, batch: &mut Messages) {
    let (offset, data) = (Offset::Sequence(record.sequence_number.as_str().into()), record.data.as_ref());
    let mut push = |key: Option<&str>, data: &[u8]| {
        let (key, value) = (key.map(|key| batch.store(key.as_bytes())), batch.store(data));
        batch.items.push(Message {
            origin: origin.clone(),
            offset: offset.clone(),
            timestamp_ms: arrival_ms(record),
            key,
            headers: Vec::new(),
            value,
            is_tombstone: false,
        });
    };
    let packed =
        data.strip_prefix(AGGREGATE_MAGIC).and_then(|rest| rest.get(..rest.len().checked_sub(AGGREGATE_DIGEST_BYTES)?));
    match packed.and_then(|packed| Aggregate::decode(packed).ok()) {
        Some(Aggregate { keys, records }) => {
            records.iter().for_each(|part| push(keys.get(part.key_index as usize).map(String::as_str), &part.data))
        }
        None => push(record.partition_key(), data),
    }
}

fn failed<E: ProvideErrorMetadata + std::error::Error + 'static, R: std::fmt::Debug>(
    error: SdkError<E, R>,
) -> ogham_types::Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = match (error.code(), error.message()) {
        (Some(code), message) => format!("{code}: {}", message.unwrap_or_default()),
        _ => causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
    };
    crate::unreachable("Kinesis", cause)
}
