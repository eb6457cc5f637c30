//! What a task, a query or a preview reads its inputs with.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use ogham_functions::{Expr, true_rows};
use ogham_input::{Access, ArrayKind, Fields, Format, Input, Part, Records, Source, Splits, Stored};
use ogham_segment::{Rows, Segment};
use ogham_storage::{Store, Timelines};
use ogham_types::json::Node;
use ogham_types::{Cancel, Error, Lookups, Result, TIME_COLUMN, did_you_mean, quoted};
use serde_json::Value as Json;

const PART_ROWS: usize = 1 << 16;
const BATCH_ROWS: usize = 1 << 13;

#[derive(Clone)]
pub struct Reading {
    pub store: Arc<Store>,
    pub access: Arc<Access>,
    /// The datasources as they are to be read.
    pub timelines: Timelines,
    pub threads: usize,
}

/// Some rows of a segment.
struct StoredRows {
    name: Arc<str>,
    segment: Arc<Segment>,
    rows: Range<usize>,
    filter: Option<(Arc<Json>, Lookups)>,
}

impl Reading {
    pub(crate) fn inputs(&self, source: &Source) -> Result<Vec<Input>> {
        source.inputs(&self.access, &|stored| self.stored_inputs(stored))
    }

    pub(crate) fn splits(&self, source: &Source, format: &Format, fields: &Fields, cancel: &Cancel) -> Result<Splits> {
        let inputs = self.inputs(source)?.into_iter().map(|input| input.until(cancel)).collect();
        Ok(Splits::new(inputs, format.clone(), fields.clone(), self.store.scratch_folder()))
    }

    fn stored_inputs(&self, Stored { datasource, interval, filter }: &Stored) -> Result<Vec<Input>> {
        let timeline =
            self.timelines.get(datasource).filter(|timeline| !timeline.segments.is_empty()).ok_or_else(|| {
                Error::invalid(format!(
                    "there is no datasource {}{}",
                    quoted(datasource),
                    did_you_mean(datasource, self.timelines.keys().map(String::as_str))
                ))
            })?;
        let (filter, mut inputs) =
            (filter.clone().map(|filter| (Arc::new(filter), self.store.lookups().view())), Vec::new());
        for record in &timeline.segments {
            for times in interval.within(&record.visible) {
                let (segment, name) = (
                    self.store.segment(datasource, &record.description)?,
                    Arc::<str>::from(record.description.id(datasource)),
                );
                let rows = segment.time()?.lower_bound(times.start)..segment.time()?.lower_bound(times.end);
                inputs.extend(rows.clone().step_by(PART_ROWS).map(|start| {
                    let rows = start..rows.end.min(start + PART_ROWS);
                    Input::of_rows(
                        &name,
                        Arc::new(StoredRows {
                            name: name.clone(),
                            segment: segment.clone(),
                            rows,
                            filter: filter.clone(),
                        }),
                    )
                }));
            }
        }
        Ok(inputs)
    }
}

impl StoredRows {
    fn read(&self, name: &str, rows: &Rows) -> Result<ArrayRef> {
        self.segment.column(name)?.expect("the footer lists it").read(rows)
    }

    fn passing(&self, rows: Range<usize>) -> Result<Vec<u32>> {
        let Some((filter, lookups)) = &self.filter else { return Ok((rows.start as u32..rows.end as u32).collect()) };
        let (mut names, rows) = (ogham_native::filter_inputs(filter), Rows::Range(rows));
        names.retain(|name| self.segment.column_type(name).is_some());
        let columns = names.iter().map(|name| self.read(name, &rows)).collect::<Result<Vec<_>>>()?;
        let types = names.iter().filter_map(|name| self.segment.column_type(name));
        let exprs = types.enumerate().map(|(index, ty)| Expr::column(index, ty)).collect();
        let test = ogham_native::bind_filter(&Node::named(filter, "inputSource.filter".into()), names, exprs, lookups)?;
        Ok(rows.at(true_rows(&test.over_values()?.evaluate(&columns, rows.len())?).set_indices_u32().collect()))
    }
}

impl Part for StoredRows {
    fn size_bytes(&self) -> usize {
        self.segment.size_bytes() / self.segment.rows() * self.rows.len()
    }

    fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        let (mut records, stored) = (Records::new(&self.name, "row", fields), &self.segment.footer().columns);
        let wanted = records.wanted(stored.iter().map(|column| column.name.as_str()), fields)?;
        let sketch = |name: &String| Some((name.clone(), self.segment.column_type(name)?.sketch()?));
        records.sketches = records.names.iter().filter_map(sketch).collect();
        for start in self.rows.clone().step_by(BATCH_ROWS) {
            let passing = self.passing(start..self.rows.end.min(start + BATCH_ROWS))?;
            if passing.is_empty() {
                continue;
            }
            let rows = Rows::of(&passing);
            let column = |&(position, column): &(usize, usize)| {
                let array = self.read(&stored[position].name, &rows)?;
                let is_time = stored[position].name == TIME_COLUMN;
                Ok((
                    column,
                    if is_time { cast(&array, &DataType::Timestamp(TimeUnit::Millisecond, None))? } else { array },
                ))
            };
            let columns = wanted.iter().map(column).collect::<Result<Vec<_>>>()?;
            records.set_arrays(columns, rows.iter().map(|row| row as u64 + 1), ArrayKind::Stored)?;
            visit(records.take())?;
        }
        Ok(())
    }
}
