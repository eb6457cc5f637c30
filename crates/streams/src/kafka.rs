//! Reading Kafka. Partitions are assigned by hand, and no offset is ever committed to Kafka.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ogham_input::{Message, Messages, Offset, Origin};
use ogham_types::json::Node;
use ogham_types::time::now_ms;
use ogham_types::{Result, quoted};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, ClientContext, Message as _, TopicPartitionList};
use regex::Regex;

use crate::{Cursors, Latest, Reader, Source, kafka_properties};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const SURVEY_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Settings {
    config: ClientConfig,
    pattern: Option<Regex>,
    /// Whether the brokers' names come from the server's environment, which errors must not reveal.
    hides_brokers: bool,
}

/// For each topic and partition: its first offset, and the one after its last.
type Survey = BTreeMap<(String, i32), (i64, i64)>;

pub(crate) struct KafkaReader<'a> {
    source: &'a Source,
    settings: &'a Settings,
    consumer: BaseConsumer<Context>,
    /// Surveys come from a thread of their own, so that waiting for one never delays a message.
    surveys: mpsc::Receiver<Result<Survey>>,
    /// By topic, then by partition number.
    assigned: BTreeMap<String, BTreeMap<i32, Assigned>>,
    /// The cursors of partitions that are not assigned, such as those of a deleted topic.
    stored: Cursors,
    latest: Latest,
    reads_envelope: bool,
}

struct Assigned {
    origin: Arc<Origin>,
    next_offset: i64,
}

/// Keeps the client's last complaint, which says more than the timeout that follows it.
struct Context {
    hides_brokers: bool,
    last_error: Mutex<Option<String>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message, "Kafka client");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(if self.hides_brokers { error.to_string() } else { reason.to_owned() });
        }
    }
}

impl ConsumerContext for Context {}

impl Settings {
    /// Also returns the topic or pattern.
    pub fn from_json(io: &Node, warnings: &mut Vec<String>) -> Result<(String, Self)> {
        io.refuse(&["configOverrides"])?;
        let (name, pattern) = match (io.optional("topic", Node::str)?, io.get("topicPattern")) {
            (Some(topic), None) => (topic, None),
            (None, Some(pattern)) => {
                let whole = Regex::new(&format!("^(?:{})$", pattern.str()?));
                (
                    pattern.str()?,
                    Some(whole.map_err(|error| pattern.error(format_args!("it is not a usable pattern: {error}")))?),
                )
            }
            _ => return Err(io.error("give one of [topic] and [topicPattern]")),
        };
        Ok((name.to_owned(), Self { pattern, ..Self::of_properties(&io.require("consumerProperties")?, warnings)? }))
    }

    pub fn of_properties(properties: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        let config = kafka_properties::translate(properties, warnings)?;
        let hides_brokers = config.get("bootstrap.servers") != properties.json["bootstrap.servers"].as_str();
        Ok(Self { config, pattern: None, hides_brokers })
    }

    /// As in Druid: the number alone for one topic, and `topic:number` for a pattern.
    fn key(&self, topic: &str, partition: impl std::fmt::Display) -> String {
        if self.pattern.is_some() { format!("{topic}:{partition}") } else { partition.to_string() }
    }

    pub fn locate<'a>(&self, name: &'a str, key: &'a str) -> Option<(&'a str, i32)> {
        let (topic, partition) = if self.pattern.is_some() { key.rsplit_once(':')? } else { (name, key) };
        Some((topic, partition.parse().ok()?))
    }

    fn client(&self) -> Result<BaseConsumer<Context>> {
        self.config
            .create_with_context(Context { hides_brokers: self.hides_brokers, last_error: Mutex::default() })
            .map_err(unreachable)
    }

    fn survey(&self, client: &BaseConsumer<Context>, name: &str) -> Result<Survey> {
        let explained = |error: KafkaError| {
            while client.poll(Duration::from_millis(10)).is_some() {}
            unreachable(client.context().last_error.lock().clone().unwrap_or_else(|| error.to_string()))
        };
        let metadata =
            client.fetch_metadata(self.pattern.is_none().then_some(name), REQUEST_TIMEOUT).map_err(explained)?;
        let mut partitions = TopicPartitionList::new();
        for topic in metadata
            .topics()
            .iter()
            .filter(|topic| self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(topic.name())))
        {
            if let Some(error) = topic.error() {
                return Err(unreachable(format_args!(
                    "topic {}: {}",
                    quoted(topic.name()),
                    RDKafkaErrorCode::from(error)
                )));
            }
            // Kafka's own topics, which a loose pattern would match, are not data.
            if !matches!(topic.name(), "__consumer_offsets" | "__transaction_state" | "__share_group_state") {
                for partition in topic.partitions() {
                    partitions.add_partition(topic.name(), partition.id());
                }
            }
        }
        if partitions.count() == 0 {
            return Ok(Survey::new());
        }
        let offsets_at = |end| {
            let mut asked = partitions.clone();
            asked.set_all_offsets(end)?;
            client.offsets_for_times(asked, REQUEST_TIMEOUT).map(|found| found.to_topic_map())
        };
        let (firsts, ends) = (
            offsets_at(rdkafka::Offset::Beginning).map_err(explained)?,
            offsets_at(rdkafka::Offset::End).map_err(explained)?,
        );
        let both = |(partition, first): ((String, i32), rdkafka::Offset)| match (first, ends.get(&partition)) {
            (rdkafka::Offset::Offset(first), Some(&rdkafka::Offset::Offset(end))) => Ok((partition, (first, end))),
            _ => Err(unreachable(format_args!("partition {} of {} has no leader", partition.1, quoted(&partition.0)))),
        };
        firsts.into_iter().map(both).collect()
    }
}

impl<'a> KafkaReader<'a> {
    pub fn connect(
        source: &'a Source,
        settings: &'a Settings,
        cursors: Option<Cursors>,
        reads_envelope: bool,
    ) -> Result<Self> {
        let surveyor = settings.client()?;
        let survey = settings.survey(&surveyor, &source.name)?;
        let starts_at_end = cursors.is_none() && !source.starts_at_earliest;
        let (sender, surveys) = mpsc::sync_channel(0);
        let (own_settings, name) = (settings.clone(), source.name.clone());
        std::thread::spawn(move || {
            std::thread::sleep(SURVEY_PERIOD);
            while sender.send(own_settings.survey(&surveyor, &name)).is_ok() {
                while surveyor.poll(SURVEY_PERIOD).is_some() {}
            }
        });
        let (stored, latest) = (cursors.unwrap_or_default(), Latest::default());
        let mut reader = Self {
            source,
            settings,
            consumer: settings.client()?,
            surveys,
            assigned: BTreeMap::new(),
            stored,
            latest,
            reads_envelope,
        };
        reader.assign_new(survey, starts_at_end)?;
        Ok(reader)
    }

    fn assign_new(&mut self, survey: Survey, starts_at_end: bool) -> Result<()> {
        let mut added = TopicPartitionList::new();
        self.latest.partitions =
            survey.iter().map(|((topic, partition), (_, end))| (self.settings.key(topic, partition), *end)).collect();
        self.latest.updated_ms = Some(now_ms());
        for ((topic, partition), (first, end)) in survey {
            if self.assigned.get(&topic).is_some_and(|partitions| partitions.contains_key(&partition)) {
                continue;
            }
            let next_offset = match self
                .stored
                .remove(&self.settings.key(&topic, partition))
                .and_then(|cursor| cursor.parse().ok())
            {
                Some(stored) if (first..=end).contains(&stored) => stored,
                // Past the committed end there may still be offsets that an open transaction holds.
                Some(stored)
                    if stored > end
                        && self
                            .consumer
                            .fetch_watermarks(&topic, partition, REQUEST_TIMEOUT)
                            .map_err(unreachable)?
                            .1
                            >= stored =>
                {
                    stored
                }
                Some(stored) => {
                    let what = format!(
                        "Kafka no longer has offset {stored} of partition {partition} of {}, which now runs from {first} to {end}",
                        quoted(&topic)
                    );
                    self.latest.notices.push(self.source.gone(what)?);
                    if self.source.starts_at_earliest { first } else { end }
                }
                None if starts_at_end => end,
                None => first,
            };
            added.add_partition_offset(&topic, partition, rdkafka::Offset::Offset(next_offset)).map_err(unreachable)?;
            let origin = Arc::new(Origin { stream: topic.clone(), partition: partition.to_string() });
            self.assigned.entry(topic).or_default().insert(partition, Assigned { origin, next_offset });
        }
        if added.count() == 0 { Ok(()) } else { self.consumer.incremental_assign(&added).map_err(unreachable) }
    }
}

fn add(message: &BorrowedMessage, assigned: &mut Assigned, reads_envelope: bool, batch: &mut Messages) {
    assigned.next_offset = message.offset() + 1;
    let value = batch.store(message.payload().unwrap_or_default());
    let (origin, offset) = (assigned.origin.clone(), Offset::Number(message.offset()));
    let mut item = Message {
        origin,
        offset,
        timestamp_ms: None,
        key: None,
        headers: Vec::new(),
        value,
        is_tombstone: message.payload().is_none(),
    };
    if reads_envelope {
        (item.timestamp_ms, item.key) = (message.timestamp().to_millis(), message.key().map(|key| batch.store(key)));
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        item.headers =
            headers.map(|header| (header.key.to_owned(), header.value.map(|value| batch.store(value)))).collect();
    }
    batch.items.push(item);
}

impl Reader for KafkaReader<'_> {
    fn poll(&mut self, batch: &mut Messages, max_bytes: usize, mut patience: Duration) -> Result<()> {
        if let Ok(survey) = self.surveys.try_recv() {
            self.assign_new(survey?, false)?;
        }
        while batch.size_bytes() < max_bytes {
            match self.consumer.poll(std::mem::take(&mut patience)) {
                None => break,
                Some(Ok(message)) => {
                    let assigned = self
                        .assigned
                        .get_mut(message.topic())
                        .and_then(|partitions| partitions.get_mut(&message.partition()));
                    // After a fault the client may fetch messages again.
                    if let Some(assigned) = assigned.filter(|assigned| message.offset() >= assigned.next_offset) {
                        add(&message, assigned, self.reads_envelope, batch);
                    }
                }
                // The client reconnects by itself, and the survey tells if that takes long.
                Some(Err(error))
                    if matches!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::BrokerTransportFailure)) => {}
                // Connecting again checks the offsets, and so names one that Kafka has deleted.
                Some(Err(error)) => {
                    return Err(unreachable(
                        self.consumer.context().last_error.lock().clone().unwrap_or_else(|| error.to_string()),
                    ));
                }
            }
        }
        Ok(())
    }

    fn cursors(&mut self) -> Cursors {
        // The markers of transactions take offsets too, and only the client sees those go by.
        for passed in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            let assigned =
                self.assigned.get_mut(passed.topic()).and_then(|partitions| partitions.get_mut(&passed.partition()));
            if let (Some(assigned), rdkafka::Offset::Offset(offset)) = (assigned, passed.offset()) {
                assigned.next_offset = assigned.next_offset.max(offset);
            }
        }
        let cursor = |Assigned { origin, next_offset }: &Assigned| {
            (self.settings.key(&origin.stream, &origin.partition), next_offset.to_string())
        };
        self.stored.clone().into_iter().chain(self.assigned.values().flat_map(BTreeMap::values).map(cursor)).collect()
    }

    fn latest(&self) -> Latest {
        self.latest.clone()
    }
}

pub(crate) fn cursor_after(settings: &Settings, Message { origin, offset, .. }: &Message) -> (String, String) {
    let Offset::Number(offset) = offset else { unreachable!("Kafka's offsets are numbers") };
    (settings.key(&origin.stream, &origin.partition), (offset + 1).to_string())
}

fn unreachable(cause: impl std::fmt::Display) -> ogham_types::Error {
    crate::unreachable("Kafka", cause)
}
