//! Kafka and Kinesis behind one interface. Nothing here remembers a position: the caller commits them with the rows.

mod kafka;
mod kafka_properties;
mod kinesis;

use std::collections::BTreeMap;
use std::time::Duration;

use ogham_input::{Access, Message, Messages};
use ogham_types::json::Node;
use ogham_types::{Error, ErrorKind, Result};

/// For each partition, where reading goes on from.
pub type Cursors = BTreeMap<String, String>;

/// An error of the kind [`ErrorKind::Busy`] may pass; any other needs the operator.
pub trait Reader {
    /// Adds what has arrived, until the batch has `max_bytes`, waiting up to `patience` for the first message.
    fn poll(&mut self, batch: &mut Messages, max_bytes: usize, patience: Duration) -> Result<()>;
    /// Past every message that has been added so far.
    fn cursors(&mut self) -> Cursors;
    fn latest(&self) -> Latest;
}

/// What is known of the stream's far end.
#[derive(Clone, Debug, Default)]
pub struct Latest {
    /// For Kafka each partition's next offset; for Kinesis how many milliseconds each shard is behind.
    pub partitions: BTreeMap<String, i64>,
    pub updated_ms: Option<i64>,
    /// What was skipped because the spec allows a reset.
    pub notices: Vec<String>,
}

pub struct Source {
    /// The topic, the pattern of topics, or the stream.
    pub name: String,
    starts_at_earliest: bool,
    resets_automatically: bool,
    service: Service,
}

enum Service {
    Kafka(kafka::Settings),
    Kinesis(kinesis::Settings),
}

pub const IO_KEYS: &str = "topic topicPattern consumerProperties useEarliestOffset pollTimeout configOverrides stream endpoint \
    useEarliestSequenceNumber fetchDelayMillis recordsPerFetch awsAssumedRoleArn awsExternalId deaggregate";

impl Source {
    /// `kind` is `kafka` or `kinesis`.
    pub fn from_json(
        kind: &str,
        io: &Node,
        tuning: &Node,
        access: &Access,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (name, service) = match kind {
            "kafka" => {
                kafka::Settings::from_json(io, warnings).map(|(name, settings)| (name, Service::Kafka(settings)))?
            }
            _ => (io.required_str("stream")?.to_owned(), Service::Kinesis(kinesis::Settings::from_json(io, access)?)),
        };
        let starts_at_earliest = io.flag("useEarliestOffset")? || io.flag("useEarliestSequenceNumber")?;
        Ok(Self { name, starts_at_earliest, resets_automatically: tuning.flag("resetOffsetAutomatically")?, service })
    }

    /// A Kafka topic that is read from the first message that it still has.
    pub fn of_whole_topic(topic: &str, properties: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        let service = Service::Kafka(kafka::Settings::of_properties(properties, warnings)?);
        Ok(Self { name: topic.to_owned(), starts_at_earliest: true, resets_automatically: true, service })
    }

    /// With no cursors this is the first start, at the end of the stream that the spec names. A partition that
    /// appears later is read from its beginning, so that none of its messages is lost.
    pub fn connect<'a>(
        &'a self,
        cursors: Option<Cursors>,
        reads_envelope: bool,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Box<dyn Reader + 'a>> {
        Ok(match &self.service {
            Service::Kafka(settings) => Box::new(kafka::KafkaReader::connect(self, settings, cursors, reads_envelope)?),
            Service::Kinesis(settings) => {
                Box::new(kinesis::KinesisReader::connect(self, settings, cursors, runtime.clone())?)
            }
        })
    }

    /// Checks a partition and an offset that an operator gives, and returns the cursor that stands for them.
    pub fn cursor_at(&self, partition: &str, offset: &Node) -> Result<String> {
        match &self.service {
            Service::Kafka(settings) => {
                settings
                    .locate(&self.name, partition)
                    .ok_or_else(|| offset.error("name the partition as the supervisor's status does"))?;
                offset.count().map(|offset| offset.to_string())
            }
            Service::Kinesis(_) => offset.str().map(kinesis::cursor_at),
        }
    }

    /// The partition of a message, and the cursor just past it.
    pub fn cursor_after(&self, message: &Message) -> (String, String) {
        match &self.service {
            Service::Kafka(settings) => kafka::cursor_after(settings, message),
            Service::Kinesis(_) => kinesis::cursor_after(message),
        }
    }

    /// A cursor as the status shows it.
    pub fn shown(&self, cursor: &str) -> serde_json::Value {
        match &self.service {
            Service::Kafka(_) => cursor.parse::<i64>().ok().into(),
            Service::Kinesis(_) => kinesis::shown(cursor).into(),
        }
    }

    fn gone(&self, what: String) -> Result<String> {
        if self.resets_automatically {
            tracing::warn!(stream = self.name, what, "resetting, as the spec allows");
            return Ok(format!("{what}; it was reset, as resetOffsetAutomatically allows"));
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format!("{what}; call reset or resetOffsets, or set resetOffsetAutomatically in the tuningConfig"),
        ))
    }
}

fn unreachable(service: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Busy, format!("cannot read from {service}: {cause}"))
}
