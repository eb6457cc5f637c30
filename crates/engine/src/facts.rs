//! Reading what segments say of themselves.

use ogham_catalog::SegmentDescription;
use ogham_plan::{ColumnFacts, SegmentFacts};
use ogham_segment::{ColumnReader, Segment};
use ogham_types::{Column, Result};

const NUMBER_BYTES: usize = 8;

pub(crate) fn of_segment(
    datasource: &str,
    description: &SegmentDescription,
    segment: &Segment,
) -> Result<SegmentFacts> {
    Ok(SegmentFacts {
        id: description.id(datasource),
        interval: description.interval,
        rows: description.rows,
        rollup: segment.footer().rollup.clone(),
        has_metrics: description.metric_count > 0,
        columns: description.columns.iter().map(|column| of_column(column, segment)).collect::<Result<_>>()?,
    })
}

fn of_column(Column { name, ty }: &Column, segment: &Segment) -> Result<ColumnFacts> {
    let reader = segment.column(name)?;
    let has_nulls = reader.is_none_or(ColumnReader::may_be_null);
    let flat_bytes = NUMBER_BYTES * segment.rows();
    let facts = ColumnFacts {
        name: name.clone(),
        ty: *ty,
        has_nulls,
        flat_bytes,
        cardinality: None,
        least: None,
        greatest: None,
    };
    let Some(ColumnReader::Strings(strings)) = reader else { return Ok(facts) };
    // The first id is null's, and the others are in order.
    let count = strings.dictionary().id_count();
    let ends = strings.dictionary().take(&[1.min(count as u32 - 1), count as u32 - 1])?;
    let mut ends = ends.iter().map(|end| end.map(str::to_owned));
    Ok(ColumnFacts {
        flat_bytes: segment.dictionary_bytes(name) / count * strings.codes().len(),
        cardinality: Some(count - usize::from(!has_nulls)),
        least: ends.next().flatten().filter(|_| !has_nulls),
        greatest: ends.next().flatten(),
        ..facts
    })
}
