//! Aggregators that keep one of their values: the first, the last, any, and the least or greatest string.
//!
//! Rows that tie on time are told apart by value, so that the answer does not depend on how rows are stored.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Int64Type;
use ogham_types::{Result, SketchKind, Type, Value};

use super::sum::pair;
use super::{Accumulator, Aggregator, Groups, present};

pub struct Pick {
    aggregator: Aggregator,
    ty: Type,
    picks: Vec<Option<(i64, Value)>>,
    text_bytes: usize,
}

impl Pick {
    pub fn new(aggregator: Aggregator, ty: Type) -> Self {
        Self { aggregator, ty, picks: Vec::new(), text_bytes: 0 }
    }

    fn values(&self, groups: &[u32]) -> ArrayRef {
        let value = |&group: &u32| self.picks[group as usize].as_ref().map_or(&Value::Null, |(_, value)| value);
        Value::to_array(groups.iter().map(value), self.ty.sketch().and_then(SketchKind::timed_type).unwrap_or(self.ty))
    }

    fn offer(&mut self, groups: Groups, values: &ArrayRef, times: Option<&[i64]>, keep: Option<&NullBuffer>) {
        let wins = if matches!(self.aggregator, Aggregator::Last | Aggregator::Max) {
            Ordering::Greater
        } else {
            Ordering::Less
        };
        let mut rows = Vec::with_capacity(groups.rows());
        groups.for_each(keep, |row, group| rows.push((row, group)));
        // Rows mostly come in order of time, so from this end few replace another.
        if wins == Ordering::Greater {
            rows.reverse();
        }
        let text_bytes = |value: &Value| value.size_bytes() - size_of::<Value>();
        for (row, group) in rows {
            let time = times.map_or(0, |times| times[row]);
            let is_better = |(kept_time, kept): &(i64, Value)| {
                self.aggregator != Aggregator::Any
                    && time.cmp(kept_time).then_with(|| compare(values, row, kept)) == wins
            };
            if self.picks[group].as_ref().is_none_or(is_better) {
                let value = Value::from_array(values, row);
                self.text_bytes += text_bytes(&value);
                self.text_bytes -= self.picks[group].replace((time, value)).map_or(0, |(_, old)| text_bytes(&old));
            }
        }
    }
}

fn compare(values: &ArrayRef, row: usize, kept: &Value) -> Ordering {
    match values.as_string_opt::<i32>() {
        Some(texts) => texts.is_valid(row).then(|| texts.value(row)).cmp(&kept.as_str()),
        None => Value::from_array(values, row).compare(kept),
    }
}

impl Accumulator for Pick {
    fn resize(&mut self, groups: usize) {
        self.picks.resize(groups, None);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        // A null value can be the first or last; it is a null time that leaves a row out.
        let keep = present(&args[args.len() - 1], keep);
        self.offer(
            groups,
            &args[0],
            args.get(1).map(|times| &times.as_primitive::<Int64Type>().values()[..]),
            keep.as_ref(),
        );
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        let times = groups.iter().map(|&group| self.picks[group as usize].as_ref().map(|(time, _)| *time));
        Ok(pair(self.values(groups), Arc::new(Int64Array::from_iter(times))))
    }

    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        self.update(Groups::Each(groups), state.as_struct().columns(), None)
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        let Some(kind) = self.ty.sketch() else { return Ok(self.values(groups)) };
        let bytes =
            |&group: &u32| self.picks[group as usize].as_ref().map(|(time, value)| kind.write_timed(*time, value));
        super::sketches::column(groups.iter().map(bytes))
    }

    fn size_bytes(&self) -> usize {
        self.picks.capacity() * size_of::<Option<(i64, Value)>>() + self.text_bytes
    }
}
