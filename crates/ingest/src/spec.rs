//! A batch task's spec. Druid's older spellings are turned into today's here.

use ogham_input::{Access, Format, Source};
use ogham_types::json::Node;
use ogham_types::{Error, Result, quoted};

use crate::insert::Query;
use crate::partition::Partitioning;
use crate::schema::{DataSchema, Discovery, check_name};

pub(crate) const DEFAULT_ROWS_PER_SEGMENT: usize = 5_000_000;

const TUNING_KEYS: &str = "type partitionsSpec maxRowsPerSegment targetPartitionSize numShards partitionDimensions \
    forceGuaranteedRollup maxParseExceptions maxSavedParseExceptions logParseExceptions reportParseExceptions ignoreInvalidRows";
/// These tune Druid's JVM, its file format or Hadoop, and mean nothing here.
pub(crate) const JVM_TUNING_KEYS: &str = "maxRowsInMemory maxBytesInMemory skipBytesInMemoryOverheadCheck appendableIndexSpec \
    maxColumnsToMerge maxTotalRows splitHintSpec indexSpec indexSpecForIntermediatePersists maxPendingPersists pushTimeout \
    segmentWriteOutMediumFactory maxNumConcurrentSubTasks maxNumSubTasks maxRetry maxNumSegmentsToMerge totalNumMergeTasks \
    taskStatusCheckPeriodMs chatHandlerTimeout chatHandlerNumRetries awaitSegmentAvailabilityTimeoutMillis \
    maxAllowedLockCount numPersistThreads buildV9Directly rowFlushBoundary forceExtendableShardSpecs publishTimeout \
    workingPath version shardSpecs leaveIntermediate cleanupOnFailure overwriteFiles jobProperties combineText useCombiner \
    numBackgroundPersistThreads useExplicitVersion allowedHadoopPrefix useYarnRMJobStatusFallback basePersistDirectory";

#[derive(Clone)]
pub(crate) struct TaskSpec {
    pub id: Option<String>,
    pub kind: String,
    pub schema: DataSchema,
    pub rows: Rows,
    pub partitioning: Partitioning,
    pub mode: Mode,
    /// How many bad rows are tolerated.
    pub max_bad_rows: usize,
    /// How many of them the report describes.
    pub saved_problems: usize,
    pub may_store_nothing: bool,
    pub stores_empty_columns: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Rows {
    Files(Source, Format),
    Query(Query),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Append,
    /// Replaces the time chunks that it writes.
    Replace,
    /// Replaces all of its intervals.
    ReplaceIntervals,
}

impl TaskSpec {
    pub fn from_json(task: &Node, access: &Access) -> Result<Self> {
        let (kind, known) = (task.required_str("type")?, ["index_parallel", "index", "index_hadoop"]);
        if !known.contains(&kind) {
            return Err(task.unknown("task type", kind, &known));
        }
        let mut warnings = Vec::new();
        let keys = "type id spec context groupId resource dataSource hadoopDependencyCoordinates hadoopCoordinates classpathPrefix";
        task.warn_of_unknown_keys(keys, &mut warnings);
        let spec = task.require("spec")?;
        spec.warn_of_unknown_keys("type dataSchema ioConfig tuningConfig uniqueId context", &mut warnings);
        let (data_schema, io, tuning) =
            (spec.require("dataSchema")?, spec.require("ioConfig")?, spec.section("tuningConfig")?);
        let keys = "type inputSource inputFormat appendToExisting dropExisting firehose inputSpec metadataUpdateSpec segmentOutputPath";
        io.warn_of_unknown_keys(keys, &mut warnings);
        tuning.warn_of_unknown_keys(&format!("{TUNING_KEYS} {JVM_TUNING_KEYS}"), &mut warnings);

        let schema = DataSchema::from_json(&data_schema, &io, &mut warnings)?;
        let (source, format) = files_of(&io, &data_schema, access, &mut warnings)?;
        let mode = match (io.flag("appendToExisting")?, io.flag("dropExisting")?) {
            (true, true) => return Err(io.error("[appendToExisting] and [dropExisting] cannot both be true")),
            (false, true) if schema.intervals.is_none() => {
                return Err(io.error("[dropExisting] needs [intervals] in the granularitySpec"));
            }
            (true, _) => Mode::Append,
            (_, true) => Mode::ReplaceIntervals,
            _ => Mode::Replace,
        };
        let max_bad_rows = match tuning.optional("maxParseExceptions", Node::count)? {
            _ if tuning.flag("reportParseExceptions")? => 0,
            Some(count) => count,
            None if tuning.flag("ignoreInvalidRows")? => usize::MAX,
            None => 0,
        };
        let fails_if_empty = task.section("context")?.optional("failOnEmptyInsert", Node::bool)?.unwrap_or(true);
        Ok(Self {
            id: task.optional("id", |id| id.parsed(|id| check_name("task", id)))?.map(str::to_owned),
            kind: kind.to_owned(),
            rows: Rows::Files(source, format),
            saved_problems: tuning.optional("maxSavedParseExceptions", Node::count)?.unwrap_or(0).clamp(100, 10_000),
            partitioning: partitioning(&tuning, &schema, &mut warnings)?,
            may_store_nothing: mode == Mode::ReplaceIntervals || !fails_if_empty,
            stores_empty_columns: task.section("context")?.optional("storeEmptyColumns", Node::bool)?.unwrap_or(true),
            schema,
            mode,
            max_bad_rows,
            warnings,
        })
    }
}

pub(crate) fn files_of(
    io: &Node,
    data_schema: &Node,
    access: &Access,
    warnings: &mut Vec<String>,
) -> Result<(Source, Format)> {
    let source = io.get("inputSpec").or(io.get("firehose")).map_or_else(|| io.require("inputSource"), Ok)?;
    let source = Source::from_json(&source, access, warnings)?;
    let format = if source.needs_format() { input_format(io, data_schema, access, warnings)? } else { Format::Json };
    Ok((source, format))
}

pub(crate) fn input_format(
    io: &Node,
    data_schema: &Node,
    access: &Access,
    warnings: &mut Vec<String>,
) -> Result<Format> {
    let Some(parser) = data_schema.get("parser").filter(|_| io.get("inputFormat").is_none()) else {
        return Format::of_files(&io.require("inputFormat")?, access, warnings);
    };
    let parse_spec = parser.require("parseSpec")?;
    if parser.optional("encoding", Node::str)?.is_some_and(|encoding| !encoding.eq_ignore_ascii_case("UTF-8")) {
        return Err(parser.locate(Error::unsupported("an [encoding] other than UTF-8")));
    }
    match parser.optional("type", Node::str)?.unwrap_or("string") {
        // Druid's parse specs were TSV unless they said otherwise.
        "string" | "hadoopyString" | "map" => {
            Format::from_json(&parse_spec, parse_spec.optional("format", Node::str)?.unwrap_or("tsv"), warnings)
        }
        kind @ ("parquet" | "orc" | "avro_hadoop") => {
            let format = serde_json::json!({"binaryAsString": parser.flag("binaryAsString")?});
            Format::from_json(&Node::root(&format), if kind == "avro_hadoop" { "avro_ocf" } else { kind }, warnings)
        }
        other => Err(parser.unknown(
            "parser type",
            other,
            &["string", "hadoopyString", "map", "parquet", "orc", "avro_hadoop"],
        )),
    }
}

fn partitioning(tuning: &Node, schema: &DataSchema, warnings: &mut Vec<String>) -> Result<Partitioning> {
    // Before there was a partitionsSpec, its keys stood in the tuningConfig.
    let spec = tuning.get("partitionsSpec").unwrap_or(tuning.clone());
    if tuning.get("partitionsSpec").is_some() {
        let keys = "type maxRowsPerSegment targetRowsPerSegment targetPartitionSize maxPartitionSize maxTotalRows numShards \
                    partitionDimension partitionDimensions partitionFunction assumeGrouped";
        spec.object()?.warn_of_unknown_keys(keys, warnings);
    }
    // Old specs write -1 for a count that they leave out.
    let count = |key| spec.get(key).filter(|count| count.json != -1).map(|count| count.positive()).transpose();
    let target_rows = count("targetRowsPerSegment")?.or(count("targetPartitionSize")?);
    let rows =
        target_rows.or(count("maxRowsPerSegment")?).or(count("maxPartitionSize")?).unwrap_or(DEFAULT_ROWS_PER_SEGMENT);
    let (shards, mut dimensions) = (count("numShards")?, spec.strings("partitionDimensions")?);
    dimensions.extend(spec.strings("partitionDimension")?);
    // Druid takes a metric here, but rows that roll up together must stay together.
    for name in dimensions.iter_mut().filter(|name| schema.metrics.iter().any(|metric| metric.name == **name)) {
        *name = ogham_types::TIME_COLUMN.into();
    }
    if let Some(name) = dimensions.iter().find(|name| {
        *name != ogham_types::TIME_COLUMN
            && schema.discovery == Discovery::Off
            && schema.dimensions.iter().all(|known| known.name != **name)
    }) {
        let hint = ogham_types::did_you_mean(name, schema.dimensions.iter().map(|known| known.name.as_str()));
        return Err(
            spec.error(format_args!("{} is not a dimension, so it cannot be partitioned by{hint}", quoted(name)))
        );
    }
    let is_hashed = shards.is_some() || tuning.flag("forceGuaranteedRollup")? || tuning.json["type"] == "hadoop";
    let kind = tuning.section("partitionsSpec")?.optional("type", Node::str)?;
    match kind.unwrap_or(if is_hashed { "hashed" } else { "dynamic" }) {
        "dynamic" if tuning.flag("forceGuaranteedRollup")? => {
            Err(spec.error("[forceGuaranteedRollup] needs hashed or range partitions"))
        }
        "dynamic" => Ok(Partitioning::Dynamic { rows }),
        "hashed" if shards.is_some() && target_rows.is_some() => {
            Err(spec.error("give [numShards] or a target number of rows, not both"))
        }
        "hashed" => Ok(Partitioning::Hashed { rows, shards, dimensions }),
        "range" | "single_dim" | "dimension" if dimensions.is_empty() => {
            Err(spec.error("[partitionDimensions] is missing"))
        }
        "range" | "single_dim" | "dimension" => Ok(Partitioning::Range { rows, dimensions }),
        other => Err(spec.unknown("partitions type", other, &["dynamic", "hashed", "range", "single_dim"])),
    }
}
