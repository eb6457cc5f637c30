//! The settings of one query. Keys that only tune Druid's own machinery are accepted and have no effect.

use std::time::Duration;

use ogham_functions::library::Environment;
use ogham_types::json::Node;
use ogham_types::time::{Zone, now_ms, parse_iso};
use ogham_types::{Lookups, Result};

const DEFAULT_TIMEOUT_MS: usize = 300_000;

#[derive(Clone, Debug)]
pub struct QueryContext {
    pub environment: Environment,
    pub timeout: Option<Duration>,
    /// Off, filters and aggregates run above the scan. The answer is the same.
    pub uses_pushdown: bool,
    pub approximates_distinct: bool,
    pub groups_multi_values: bool,
    pub stringifies_arrays: bool,
    pub finalizes_sketches: bool,
    /// Off, an `INSERT` stores what its aggregates keep, so that they can be combined further.
    pub finalizes_aggregates: bool,
    pub outer_limit: Option<usize>,
}

impl QueryContext {
    pub fn from_json(context: &Node, lookups: &Lookups) -> Result<Self> {
        let zone = context.optional("sqlTimeZone", |zone| zone.parsed(Zone::parse))?.unwrap_or(Zone::UTC);
        let now = context.optional("sqlCurrentTimestamp", |now| {
            parse_iso(now.str()?, &zone).ok_or_else(|| now.error(format_args!("{} is not an ISO 8601 time", now.json)))
        })?;
        let timeout_ms = context.optional("timeout", Node::count)?.unwrap_or(DEFAULT_TIMEOUT_MS);
        Ok(Self {
            environment: Environment { zone, now_ms: now.unwrap_or_else(now_ms), lookups: lookups.view() },
            timeout: (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms as u64)),
            uses_pushdown: context.optional("pushdown", Node::bool)?.unwrap_or(true),
            approximates_distinct: context.flag("useApproximateCountDistinct")?,
            groups_multi_values: context.optional("groupByEnableMultiValueUnnesting", Node::bool)?.unwrap_or(true),
            stringifies_arrays: context.optional("sqlStringifyArrays", Node::bool)?.unwrap_or(true),
            finalizes_sketches: context.flag("sqlFinalizeOuterSketches")?,
            finalizes_aggregates: context.optional("finalizeAggregations", Node::bool)?.unwrap_or(true),
            outer_limit: context.optional("sqlOuterLimit", Node::count)?,
        })
    }
}
