//! Writing the rows of a plan as JSON objects.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use ogham_plan::{Output, Plan};
use ogham_types::json_writer::{CellWriter, ObjectWriter, write_array};
use ogham_types::time::{Zone, write_iso};
use ogham_types::{Batch, Result, Type};

use crate::query::Query;

pub(crate) struct Row<'a> {
    batch: &'a Batch,
    cells: &'a [CellWriter<'a>],
    index: usize,
}

impl Row<'_> {
    pub fn long(&self, column: usize) -> i64 {
        self.batch.columns[column].as_primitive::<Int64Type>().value(self.index)
    }

    /// Writes the first columns, as many as `keys` has.
    pub fn write_object(&self, keys: &ObjectWriter, out: &mut Output) {
        keys.write(&mut out.bytes, |column, bytes| self.cells[column].write(self.index, bytes));
    }

    pub fn write_array(&self, out: &mut Output) {
        write_array(self.cells, &mut out.bytes, |cells, bytes| cells.write(self.index, bytes));
    }
}

pub(crate) fn visit_rows(
    batch: &Batch,
    types: &[Type],
    zone: &Zone,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let cells: Vec<_> = batch.columns.iter().zip(types).map(|(array, &ty)| CellWriter::new(array, ty, zone)).collect();
    (0..batch.rows).try_for_each(|index| visit(Row { batch, cells: &cells, index }))
}

impl Query<'_> {
    pub fn for_each_row(&self, plan: &Plan, out: &mut Output, mut write: impl FnMut(Row, &mut Output)) -> Result<()> {
        let types = plan.types();
        for batch in self.run(plan)? {
            visit_rows(&batch?, &types, self.zone(), |row| {
                write(row, out);
                out.send_if_full()
            })?;
        }
        Ok(())
    }

    /// Writes `"timestamp":"…"`.
    pub fn write_timestamp(&self, instant: i64, out: &mut Output) {
        if self.writes_millis {
            return out.push(&format!("\"timestamp\":{instant}"));
        }
        out.push("\"timestamp\":\"");
        write_iso(instant, self.zone(), &mut out.bytes);
        out.push("\"");
    }

    /// Writes `{"timestamp", "result": [rows]}` for each of `buckets` and each other bucket that has rows, with at
    /// most `limit` rows each. Unless the granularity is `all`, the plan's last column is the bucket, which ascends.
    pub fn write_lists(
        &self,
        plan: &Plan,
        names: &[String],
        buckets: Vec<i64>,
        limit: usize,
        out: &mut Output,
    ) -> Result<()> {
        let keys = ObjectWriter::new(names.iter().map(String::as_str));
        let only_bucket = self.granularity.is_all().then(|| buckets.first().copied().unwrap_or(self.start()));
        let mut empty = buckets.into_iter().peekable();
        let mut open: Option<(i64, usize)> = None;
        let begin = |bucket: i64, open: &mut Option<(i64, usize)>, out: &mut Output| {
            out.push(if open.replace((bucket, 0)).is_some() { "]},{" } else { "{" });
            self.write_timestamp(bucket, out);
            out.push(",\"result\":[");
        };
        self.for_each_row(plan, out, |row, out| {
            let bucket = only_bucket.unwrap_or_else(|| row.long(names.len()));
            while let Some(earlier) = empty.next_if(|&start| start <= bucket) {
                begin(earlier, &mut open, out);
            }
            if open.is_none_or(|(start, _)| start != bucket) {
                begin(bucket, &mut open, out);
            }
            if let Some((_, count)) = open.as_mut().filter(|(_, count)| *count < limit) {
                out.push(if *count == 0 { "" } else { "," });
                row.write_object(&keys, out);
                *count += 1;
            }
        })?;
        empty.for_each(|later| begin(later, &mut open, out));
        out.push(if open.is_some() { "]}" } else { "" });
        Ok(())
    }
}
