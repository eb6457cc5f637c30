//! A supervisor's spec.

use ogham_input::{Access, Format, MessageFormat};
use ogham_streams::Source;
use ogham_types::Result;
use ogham_types::json::Node;
use ogham_types::time::{HOUR_MS, Interval, Period, Zone, parse_iso};

use crate::schema::{DataSchema, check_name};
use crate::spec::{DEFAULT_ROWS_PER_SEGMENT, JVM_TUNING_KEYS, input_format};

const IO_KEYS: &str = "type inputFormat taskDuration lateMessageRejectionPeriod lateMessageRejectionStartDateTime \
    earlyMessageRejectionPeriod boundedStreamConfig";
/// These arrange Druid's tasks, of which Ogham has none.
const TASK_KEYS: &str = "taskCount replicas startDelay period completionTimeout autoScalerConfig stopTaskCount idleConfig \
    serverPriorityToReplicas intermediateHandoffPeriod intermediatePersistPeriod handoffConditionTimeout workerThreads \
    chatThreads chatAsync chatRetries httpTimeout shutdownTimeout offsetFetchPeriod recordBufferSize recordBufferSizeBytes \
    recordBufferOfferTimeout recordBufferFullWait fetchThreads fetchSequenceNumberTimeout maxRecordsPerPoll maxBytesPerPoll \
    repartitionTransitionDuration useListShards streamingPartitionsSpec skipSequenceNumberAvailabilityCheck skipOffsetGaps";
const TUNING_KEYS: &str = "type maxRowsPerSegment resetOffsetAutomatically maxParseExceptions maxSavedParseExceptions \
    logParseExceptions reportParseExceptions";

pub(crate) struct SupervisorSpec {
    pub schema: DataSchema,
    /// `None` for the type `http`.
    pub stream: Option<(Source, MessageFormat)>,
    pub push_format: Option<Format>,
    pub max_rows: usize,
    /// How many bad rows are tolerated since it was last started.
    pub max_bad_rows: usize,
    pub task_duration_ms: i64,
    late_period: Option<Period>,
    late_start: Option<i64>,
    early_period: Option<Period>,
}

/// What can be told of a spec without reaching for its files and secrets.
pub(crate) struct Heading {
    pub id: String,
    pub kind: String,
    pub datasource: String,
    pub source: String,
    pub is_suspended: bool,
}

/// Older specs have their parts at the top.
fn body<'a>(root: &Node<'a>) -> Node<'a> {
    root.get("spec").unwrap_or(root.clone())
}

impl Heading {
    pub fn from_json(root: &Node) -> Result<Self> {
        let kind =
            root.require("type")?.choice("supervisor type", &["kafka", "kinesis", "http"].map(|kind| (kind, kind)))?;
        let (datasource, io) =
            (body(root).require("dataSchema")?.required_str("dataSource")?, body(root).section("ioConfig")?);
        let source = ["topic", "topicPattern", "stream"].into_iter().find_map(|key| io.json[key].as_str());
        Ok(Self {
            id: root
                .optional("id", |id| id.parsed(|id| check_name("supervisor", id)))?
                .unwrap_or(datasource)
                .to_owned(),
            kind: kind.to_owned(),
            datasource: datasource.to_owned(),
            source: source.unwrap_or(kind).to_owned(),
            is_suspended: root.flag("suspended")?,
        })
    }
}

impl SupervisorSpec {
    pub fn from_json(root: &Node, kind: &str, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        let spec = body(root);
        for node in [root].into_iter().chain(root.get("spec").as_ref()) {
            node.warn_of_unknown_keys("type id spec context suspended dataSchema ioConfig tuningConfig", warnings);
        }
        let (data_schema, io, tuning) =
            (spec.require("dataSchema")?, spec.section("ioConfig")?, spec.section("tuningConfig")?);
        io.warn_of_unknown_keys(&format!("{IO_KEYS} {TASK_KEYS} {}", ogham_streams::IO_KEYS), warnings);
        tuning.warn_of_unknown_keys(&format!("{TUNING_KEYS} {TASK_KEYS} {JVM_TUNING_KEYS}"), warnings);
        io.refuse(&["boundedStreamConfig"])?;
        let schema = DataSchema::from_json(&data_schema, &io, warnings)?;

        let (mut stream, mut push_format) = (None, None);
        if kind == "http" {
            let has_format = io.get("inputFormat").is_some() || data_schema.get("parser").is_some();
            push_format = has_format.then(|| input_format(&io, &data_schema, access, warnings)).transpose()?;
            if push_format.as_ref().is_some_and(|format| !format.is_text()) {
                return Err(io.error("a push is JSON, CSV or TSV; load other formats with a task"));
            }
        } else {
            let format = match io.get("inputFormat") {
                Some(format) => MessageFormat::from_json(&format, access, warnings)?,
                None => MessageFormat::of_text(input_format(&io, &data_schema, access, warnings)?),
            };
            stream = Some((Source::from_json(kind, &io, &tuning, access, warnings)?, format));
        }

        let period = |key| io.optional(key, |period| period.parsed(Period::parse));
        let late_start = io.optional("lateMessageRejectionStartDateTime", |start| {
            parse_iso(start.str()?, &Zone::UTC)
                .ok_or_else(|| start.error(format_args!("{} is not an ISO 8601 time", start.json)))
        })?;
        if late_start.is_some() && io.get("lateMessageRejectionPeriod").is_some() {
            return Err(io.error("give [lateMessageRejectionPeriod] or [lateMessageRejectionStartDateTime], not both"));
        }
        let max_bad_rows = tuning.optional("maxParseExceptions", Node::count)?.unwrap_or(usize::MAX);
        Ok(Self {
            schema,
            stream,
            push_format,
            max_rows: tuning.optional("maxRowsPerSegment", Node::positive)?.unwrap_or(DEFAULT_ROWS_PER_SEGMENT),
            max_bad_rows: if tuning.flag("reportParseExceptions")? { 0 } else { max_bad_rows },
            task_duration_ms: period("taskDuration")?.map_or(HOUR_MS, Period::mean_ms).max(1),
            late_period: period("lateMessageRejectionPeriod")?,
            early_period: period("earlyMessageRejectionPeriod")?,
            late_start,
        })
    }

    /// Druid counts the rejection periods from the start and the end of its current task.
    pub fn accepted_times(&self, task_start_ms: i64) -> Interval {
        let late = self.late_period.and_then(|period| period.shift(task_start_ms, -1, &Zone::UTC));
        let early = self
            .early_period
            .and_then(|period| period.shift(task_start_ms.saturating_add(self.task_duration_ms), 1, &Zone::UTC));
        Interval {
            start: self.late_start.or(late).unwrap_or(Interval::ETERNITY.start),
            end: early.map_or(Interval::ETERNITY.end, |last| last + 1),
        }
    }
}
