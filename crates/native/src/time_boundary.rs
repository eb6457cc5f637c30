//! `timeBoundary` and `dataSourceMetadata`: the times of the first and last row.

use ogham_plan::{Output, SortKey};
use ogham_types::time::iso_text;
use ogham_types::{Result, Value};
use serde_json::{Map, json};

use crate::query::Query;

/// The names of the two ends, and whether each is the last.
const BOUNDS: [(&str, bool); 2] = [("minTime", false), ("maxTime", true)];

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let only = query
        .json
        .get("bound")
        .filter(|bound| bound.json != "")
        .map(|bound| bound.choice("bound", &BOUNDS))
        .transpose()?;
    write_ends(query, BOUNDS.into_iter().filter(|(_, is_last)| only.is_none_or(|only| only == *is_last)), out)
}

pub(crate) fn run_metadata(query: &Query, out: &mut Output) -> Result<()> {
    write_ends(query, [("maxIngestedEventTime", true)].into_iter(), out)
}

fn write_ends<'a>(query: &Query, ends: impl Iterator<Item = (&'a str, bool)>, out: &mut Output) -> Result<()> {
    let mut result = Map::new();
    for (name, is_last) in ends {
        let time = query.table.time();
        let plan = query.rows.clone().select(vec![time.clone()], vec![SortKey::new(time, is_last)], 0, Some(1))?;
        for batch in query.run(&plan)? {
            result.extend(Value::from_array(&batch?.columns[0], 0).as_long().map(|instant| {
                (name.to_owned(), if query.writes_millis { instant.into() } else { iso_text(instant).into() })
            }));
        }
    }
    if let Some(first) = result.values().next() {
        out.push(&json!({"timestamp": first, "result": result}).to_string());
    }
    Ok(())
}
