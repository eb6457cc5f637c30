//! Building and merging sketches of any kind.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use ogham_sketches::{Item, Recipe, Sketch};
use ogham_types::{Error, Result, SketchKind};

use super::{Accumulator, Groups, flattened, present};

pub struct Sketches {
    recipe: Recipe,
    /// Whether the argument is the hashes of the values.
    is_hashed: bool,
    sketches: Vec<Option<Box<dyn Sketch>>>,
    heap_bytes: usize,
    /// Sketches grow as rows come, and are measured again after as many rows as there are groups.
    rows_unmeasured: usize,
}

/// A column of sketches.
pub(super) fn column(sketches: impl Iterator<Item = Option<Vec<u8>>>) -> Result<ArrayRef> {
    let mut column = BinaryBuilder::new();
    for bytes in sketches {
        if column.values_slice().len() + bytes.as_ref().map_or(0, Vec::len) > i32::MAX as usize {
            return Err(Error::limit("the sketches of one batch take over 2 GiB; make them smaller or fewer"));
        }
        column.append_option(bytes);
    }
    Ok(Arc::new(column.finish()))
}

impl Sketches {
    pub fn new(recipe: Recipe, is_hashed: bool) -> Self {
        Self { recipe, is_hashed, sketches: Vec::new(), heap_bytes: 0, rows_unmeasured: 0 }
    }

    #[inline]
    fn sketch(&mut self, group: usize) -> &mut dyn Sketch {
        let start = || {
            let sketch = self.recipe.start();
            self.heap_bytes += sketch.size_bytes();
            sketch
        };
        &mut **self.sketches[group].get_or_insert_with(start)
    }

    #[inline(always)]
    fn add_each<'a>(&mut self, groups: Groups, keep: Option<&NullBuffer>, item: impl Fn(usize) -> Item<'a>) {
        groups.for_each(keep, |row, group| self.sketch(group).add(item(row)));
    }

    /// `keep` leaves out the nulls.
    fn add(&mut self, values: &ArrayRef, groups: Groups, keep: Option<&NullBuffer>) {
        match values.data_type() {
            DataType::Int64 => {
                let longs = &values.as_primitive::<Int64Type>().values()[..];
                match self.is_hashed {
                    true => groups.for_each_run(longs, keep, |group, hashes| self.sketch(group).add_hashes(hashes)),
                    false => self.add_each(groups, keep, |row| Item::Long(longs[row])),
                }
            }
            DataType::Float64 => {
                let doubles = values.as_primitive::<Float64Type>().values();
                groups.for_each_run(doubles, keep, |group, doubles| self.sketch(group).add_doubles(doubles));
            }
            DataType::Float32 => {
                let floats = values.as_primitive::<Float32Type>().values();
                self.add_each(groups, keep, |row| Item::Float(floats[row]));
            }
            _ => {
                let texts = values.as_string::<i32>();
                self.add_each(groups, keep, |row| Item::Text(texts.value(row)));
            }
        }
    }

    /// As in Druid, a row with any null value is left out.
    fn add_tuples(&mut self, args: &[ArrayRef], groups: Groups, keep: Option<&NullBuffer>) {
        let keep = args[1..].iter().fold(keep.cloned(), |keep, values| present(values, keep.as_ref()));
        let (keys, offsets) = match args[0].as_list_opt::<i32>() {
            Some(lists) => (lists.values().as_string::<i32>(), Some(lists.value_offsets())),
            None => (args[0].as_string(), None),
        };
        let mut values = Vec::new();
        groups.for_each(keep.as_ref(), |row, group| {
            values.clear();
            values.extend(args[1..].iter().map(|column| column.as_primitive::<Float64Type>().value(row)));
            let positions = offsets.map_or(row..row + 1, |offsets| offsets[row] as usize..offsets[row + 1] as usize);
            for position in positions.filter(|&position| keys.is_valid(position)) {
                self.sketch(group).add(Item::Tuple(keys.value(position), &values));
            }
        });
    }

    fn merge_rows(&mut self, sketches: &ArrayRef, groups: Groups, keep: Option<&NullBuffer>) -> Result<()> {
        let (bytes, mut outcome) = (sketches.as_binary::<i32>(), Ok(()));
        groups.for_each(present(sketches, keep).as_ref(), |row, group| {
            let sketch = self.sketch(group);
            let before = sketch.size_bytes();
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| sketch.merge(bytes.value(row)));
            self.heap_bytes += sketch.size_bytes().saturating_sub(before);
        });
        outcome
    }
}

impl Accumulator for Sketches {
    fn resize(&mut self, groups: usize) {
        self.sketches.resize_with(groups, || None);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        match args[0].data_type() {
            DataType::Binary => self.merge_rows(&args[0], groups, keep)?,
            _ if self.recipe.kind == SketchKind::Tuple => self.add_tuples(args, groups, keep),
            _ => args.iter().for_each(|arg| {
                flattened(arg, groups, keep, |values, groups, keep| {
                    self.add(values, groups, present(values, keep).as_ref());
                    if let Some(nulls) = values.nulls().filter(|_| self.recipe.counts_nulls()) {
                        let nulls = NullBuffer::union(Some(&(!nulls.inner()).into()), keep);
                        self.add_each(groups, nulls.as_ref(), |_| Item::Null);
                    }
                })
            }),
        }
        self.rows_unmeasured += groups.rows();
        if self.rows_unmeasured >= self.sketches.len() {
            self.heap_bytes = self.sketches.iter().flatten().map(|sketch| sketch.size_bytes()).sum();
            self.rows_unmeasured = 0;
        }
        Ok(())
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        let empty = std::cell::LazyCell::new(|| self.recipe.start().to_bytes());
        let bytes = |&group: &u32| {
            self.sketches[group as usize].as_ref().map_or_else(|| empty.clone(), |sketch| sketch.to_bytes())
        };
        column(groups.iter().map(bytes).map(Some))
    }

    fn size_bytes(&self) -> usize {
        self.sketches.capacity() * size_of::<Option<Box<dyn Sketch>>>() + self.heap_bytes
    }
}
