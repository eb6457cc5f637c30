//! The `dataSchema` of a spec: what a datasource's rows are made of.

use std::collections::HashSet;

use ogham_input::Fields;
use ogham_types::json::Node;
use ogham_types::time::{Granularity, Interval, Zone};
use ogham_types::{Error, Result, TIME_COLUMN, Type, quoted};
use serde_json::{Value as Json, json};

use crate::metric::{Metric, metrics};
use crate::timestamp::TimestampSpec;
use crate::transform::{Derived, Transforms};

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct DataSchema {
    pub datasource: String,
    pub timestamp: TimestampSpec,
    pub transforms: Transforms,
    pub dimensions: Vec<Dimension>,
    pub discovery: Discovery,
    /// Whether a discovered field with only nulls becomes a column.
    pub stores_empty_discovered: bool,
    /// Fields that are never discovered.
    pub excluded: HashSet<String>,
    pub metrics: Vec<Metric>,
    pub segment_granularity: Granularity,
    /// The segment granularity as the spec gives it.
    pub chunking: Json,
    pub query_granularity: Granularity,
    /// What segments record of their roll-up; `None` without one.
    pub rollup: Option<Json>,
    /// Widened to whole time chunks and condensed; `None` for any time.
    pub intervals: Option<Vec<Interval>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Discovery {
    Off,
    Strings,
    Typed,
    /// Typed, for a push that comes with no spec.
    Pushed,
}

#[derive(Clone, Debug)]
pub(crate) struct Dimension {
    pub name: String,
    /// `None` if the values decide.
    pub ty: Option<Type>,
    pub lists: ListHandling,
    pub may_index: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListHandling {
    AsGiven,
    Sorted,
    SortedSet,
}

pub(crate) fn check_sorted_by_time(settings: &Node) -> Result<()> {
    if settings.optional("forceSegmentSortByTime", Node::bool)? == Some(false) {
        return Err(settings.locate(Error::unsupported("[forceSegmentSortByTime] set to false")));
    }
    Ok(())
}

impl DataSchema {
    pub fn from_json(node: &Node, io: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        let keys =
            "dataSource timestampSpec dimensionsSpec metricsSpec granularitySpec transformSpec projections parser";
        node.warn_of_unknown_keys(keys, warnings);
        node.refuse(&["projections"])?;
        // Older specs keep these two inside the parser.
        let parse_spec = node.section("parser")?.section("parseSpec")?;
        let format = io.section("inputFormat")?;
        let flatten = [format.section("valueFormat")?, format, parse_spec.clone()]
            .iter()
            .find_map(|holder| holder.get("flattenSpec"));
        let flatten = flatten.map_or_else(|| parse_spec.section("flattenSpec"), Ok)?;
        let mut transforms = Transforms::from_json(&flatten, &node.section("transformSpec")?, warnings)?;
        let holder = |key| if parse_spec.get(key).is_some() { parse_spec.section(key) } else { node.section(key) };
        let (timestamp, spec) =
            (TimestampSpec::from_json(&holder("timestampSpec")?, warnings)?, holder("dimensionsSpec")?);

        let keys = "dimensions dimensionExclusions spatialDimensions includeAllDimensions useSchemaDiscovery forceSegmentSortByTime";
        spec.warn_of_unknown_keys(keys, warnings);
        check_sorted_by_time(&spec)?;
        let mut dimensions = spec.list("dimensions", |dimension| Dimension::from_json(dimension, warnings))?;
        let mut excluded: HashSet<String> = spec.strings("dimensionExclusions")?.into_iter().collect();
        let [listed, spatial] =
            ["dimensions", "spatialDimensions"].map(|key| spec.get(key).map(|list| list.items()).unwrap_or_default());
        let points = listed.iter().filter(|dimension| dimension.json["type"] == "spatial").map(|point| (point, "name"));
        for (point, name_key) in points.chain(spatial.iter().map(|point| (point, "dimName"))) {
            let (name, axes) = (point.required_str(name_key)?, point.strings("dims")?);
            excluded.extend(axes.clone());
            transforms.derived.push((name.to_owned(), Derived::Point(axes)));
        }
        let discovery =
            match (spec.flag("useSchemaDiscovery")?, dimensions.is_empty() || spec.flag("includeAllDimensions")?) {
                (true, _) => Discovery::Typed,
                (false, true) => Discovery::Strings,
                (false, false) => Discovery::Off,
            };
        let stores_empty_discovered = discovery == Discovery::Typed || spec.flag("includeAllDimensions")?;
        if dimensions.first().is_some_and(|first| first.name == TIME_COLUMN) {
            dimensions.remove(0);
        }
        for point in &spatial {
            dimensions.push(Dimension::new(point.required_str("dimName")?, Some(Type::String)));
        }
        let metrics = metrics(node, warnings)?;
        transforms.derived.extend(metrics.iter().flat_map(|metric| metric.derived.clone()));
        excluded.extend(transforms.derived.iter().map(|(name, _)| name.clone()));

        let mut names = HashSet::from([TIME_COLUMN]);
        let mut outputs =
            dimensions.iter().map(|dimension| &dimension.name).chain(metrics.iter().map(|metric| &metric.name));
        if let Some(name) = outputs.find(|name| name.is_empty() || !names.insert(name)) {
            return Err(
                node.error(format_args!("the column name {} is empty or used twice; give each its own", quoted(name)))
            );
        }
        excluded.extend(names.into_iter().map(String::from));

        let spec = node.section("granularitySpec")?;
        spec.warn_of_unknown_keys("type segmentGranularity queryGranularity rollup intervals", warnings);
        spec.optional("type", |ty| ty.choice("granularity spec", &[("uniform", ())]))?;
        let segment_granularity =
            spec.optional("segmentGranularity", Granularity::from_json)?.unwrap_or(Granularity::DAY);
        let intervals = spec.list("intervals", |interval| interval.parsed(|text| Interval::parse(text, &Zone::UTC)))?;
        let rollup = spec.optional("rollup", Node::bool)?.unwrap_or(true);
        Ok(Self {
            datasource: node.require("dataSource")?.parsed(|name| check_name("datasource", name))?.to_owned(),
            query_granularity: spec.optional("queryGranularity", Granularity::from_json)?.unwrap_or(Granularity::NONE),
            rollup: rollup.then(
                || json!({"queryGranularity": spec.json["queryGranularity"], "metricsSpec": node.json["metricsSpec"]}),
            ),
            intervals: (!intervals.is_empty())
                .then(|| Interval::condense(intervals.into_iter().map(|interval| segment_granularity.widen(interval)))),
            chunking: spec.get("segmentGranularity").map_or(json!("day"), |granularity| granularity.json.clone()),
            stores_empty_discovered,
            timestamp,
            transforms,
            dimensions,
            discovery,
            excluded,
            metrics,
            segment_granularity,
        })
    }

    /// What a push gets when no supervisor says otherwise.
    pub fn discovered(datasource: &str) -> Result<Self> {
        let json = json!({"dataSource": check_name("datasource", datasource)?, "granularitySpec": {"rollup": false}});
        Ok(Self {
            discovery: Discovery::Pushed,
            ..Self::from_json(&Node::root(&json), &Node::root(&json!({})), &mut Vec::new())?
        })
    }

    /// The fields that become the time, a declared dimension or a metric. None of them is discovered.
    pub fn declared_fields(&self) -> Vec<String> {
        let dimensions = self.dimensions.iter().map(|dimension| &dimension.name);
        let (all, mut seen) = (self.timestamp.columns.iter().chain(dimensions), HashSet::new());
        all.chain(self.metrics.iter().flat_map(|metric| &metric.fields))
            .filter(|name| seen.insert(*name))
            .cloned()
            .collect()
    }

    /// The declared fields, then those that transforms read.
    pub fn fields(&self) -> Fields {
        let mut named = self.declared_fields();
        for name in self.transforms.inputs() {
            ogham_functions::position_or_push(&mut named, name);
        }
        let needs_time = self.timestamp.missing_value.is_none()
            && !self.timestamp.columns.iter().any(|name| self.transforms.makes(name));
        Fields {
            named,
            discovers: self.discovery != Discovery::Off,
            time: if needs_time { self.timestamp.columns.clone() } else { Vec::new() },
        }
    }
}

/// Druid's rule for the names of datasources and tasks.
pub(crate) fn check_name<'a>(what: &str, name: &'a str) -> Result<&'a str> {
    let is_odd = |char: char| char == '/' || char.is_control() || (char.is_whitespace() && char != ' ');
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.starts_with('.') || name.contains(is_odd) {
        return Err(Error::invalid(format!(
            "{} cannot name a {what}: use 1 to {MAX_NAME_BYTES} bytes, with no slash, control character or leading dot",
            quoted(name)
        )));
    }
    Ok(name)
}

impl Dimension {
    pub fn new(name: &str, ty: Option<Type>) -> Self {
        Self { name: name.to_owned(), ty, lists: ListHandling::Sorted, may_index: true }
    }

    fn from_json(node: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        if let Some(name) = node.json.as_str() {
            return Ok(Self::new(name, Some(Type::String)));
        }
        node.warn_of_unknown_keys(
            "type name createBitmapIndex multiValueHandling maxStringLength castToType columnFormatSpec dims",
            warnings,
        );
        node.refuse(&["maxStringLength"])?;
        let types = [
            ("string", Some(Type::String)),
            ("long", Some(Type::Long)),
            ("float", Some(Type::Float)),
            ("double", Some(Type::Double)),
            ("json", Some(Type::Json)),
            ("spatial", Some(Type::String)),
            ("auto", None),
        ];
        // An array of documents is stored as the document that lists them.
        let cast_to = node
            .optional("castToType", |ty| match ty.parsed(Type::named)? {
                Type::Sketch(_) => Err(ty.error("a sketch cannot be a dimension; list it in the metricsSpec")),
                other => Ok(other),
            })?
            .map(|ty| if ty.element() == Some(Type::Json) { Type::Json } else { ty });
        let handlings = [
            ("sorted_array", ListHandling::Sorted),
            ("sorted_set", ListHandling::SortedSet),
            ("array", ListHandling::AsGiven),
        ];
        Ok(Self {
            name: node.required_str("name")?.to_owned(),
            ty: cast_to
                .or(node.optional("type", |ty| ty.choice("dimension type", &types))?.unwrap_or(Some(Type::String))),
            lists: node
                .optional("multiValueHandling", |name| name.choice("handling", &handlings))?
                .unwrap_or(ListHandling::Sorted),
            may_index: node.optional("createBitmapIndex", Node::bool)?.unwrap_or(true),
        })
    }
}
