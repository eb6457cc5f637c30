//! A lookup's spec: where its table comes from, and how often.

use std::time::Duration;

use ogham_input::Access;
use ogham_types::json::Node;
use ogham_types::time::Period;
use ogham_types::{LookupTable, Result};

use crate::file::File;
use crate::postgres::Postgres;

/// How long the request that sets a lookup waits for its table, unless the spec asks for longer.
const USUAL_PATIENCE: Duration = Duration::from_secs(5);
const MAX_PATIENCE: Duration = Duration::from_secs(120);
const MIN_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Spec {
    pub origin: Origin,
    /// `None` to load it once.
    pub period: Option<Duration>,
    pub patience: Duration,
}

pub(crate) enum Origin {
    Inline(LookupTable),
    File(Box<File>),
    Postgres(Box<Postgres>),
    Kafka(Box<ogham_streams::Source>),
}

impl Spec {
    pub fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        let factory = node.require("lookupExtractorFactory")?;
        factory.warn_of_unknown_keys(
            "type map isOneToOne injective extractionNamespace firstCacheTimeout kafkaTopic kafkaProperties \
             connectTimeout dataFetcher cacheFactory pollPeriod",
            warnings,
        );
        let polled = factory.get("extractionNamespace").unwrap_or(factory.clone());
        let origin = match (factory.required_str("type")?, polled.required_str("type")?) {
            ("map", _) | ("cachedNamespace", "staticMap") => Origin::Inline(polled.require("map")?.lookup_table()?),
            ("cachedNamespace", "uri") => Origin::File(File::from_json(&polled, access, warnings)?.into()),
            ("cachedNamespace", "jdbc") => Origin::Postgres(Postgres::from_json(&polled, access, warnings)?.into()),
            ("cachedNamespace", other) => {
                return Err(factory.require("extractionNamespace")?.unknown(
                    "namespace type",
                    other,
                    &["uri", "jdbc", "staticMap"],
                ));
            }
            ("pollingLookup", _) => {
                Origin::Postgres(Postgres::from_json(&factory.require("dataFetcher")?, access, warnings)?.into())
            }
            ("kafka", _) => {
                let (topic, properties) = (factory.required_str("kafkaTopic")?, factory.require("kafkaProperties")?);
                Origin::Kafka(ogham_streams::Source::of_whole_topic(topic, &properties, warnings)?.into())
            }
            (other, _) => {
                return Err(factory.unknown(
                    "lookup type",
                    other,
                    &["map", "cachedNamespace", "kafka", "pollingLookup"],
                ));
            }
        };
        let milliseconds = |count: usize| Duration::from_millis(count as u64);
        let period =
            |period: &Node| period.count().or_else(|_| Ok(period.parsed(Period::parse)?.mean_ms().max(0) as usize));
        let timeout = factory.get("firstCacheTimeout").or(factory.get("connectTimeout"));
        Ok(Self {
            origin,
            period: polled
                .optional("pollPeriod", period)?
                .filter(|&ms| ms > 0)
                .map(|ms| milliseconds(ms).max(MIN_PERIOD)),
            patience: milliseconds(timeout.map_or(Ok(0), |timeout| timeout.count())?)
                .clamp(USUAL_PATIENCE, MAX_PATIENCE),
        })
    }
}
