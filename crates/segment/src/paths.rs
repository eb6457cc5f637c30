//! The plain values inside a JSON column, split into one typed column for each path.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute;
use ogham_types::{JsonPath, PathStep, Result, Type, Value};

use crate::data::StringData;

/// Further paths are read from the documents.
const MAX_PATHS: usize = 256;

/// The name under which a segment gives the values at a path.
pub fn path_column(column: &str, path: &str) -> String {
    format!("{column}\0{path}")
}

/// Only a path of keys is stored.
pub(crate) fn is_storable(path: &JsonPath) -> bool {
    path.0.iter().all(|step| matches!(step, PathStep::Key(_)))
}

#[derive(Default)]
pub(crate) struct Paths {
    /// For each path, the documents that have a plain value there, by their ids.
    values: BTreeMap<String, Vec<(u32, Value)>>,
    pub has_more: bool,
}

impl Paths {
    pub fn of(documents: &StringData) -> Self {
        let mut paths = Self::default();
        for (id, text) in (0..).zip(&documents.entries) {
            let document = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            JsonPath::default().for_each_leaf(&document, &mut |path, leaf| {
                if leaf.is_null() || leaf.is_array() || !is_storable(path) {
                    return;
                }
                let path = path.to_string();
                if paths.values.len() < MAX_PATHS || paths.values.contains_key(&path) {
                    paths.values.entry(path).or_default().push((id, Value::simplest(leaf)));
                } else {
                    paths.has_more = true;
                }
            });
        }
        paths
    }

    /// Each path with its value in each row, or `None` if its values differ in type.
    pub fn columns(self, documents: &StringData) -> impl Iterator<Item = (String, Option<Result<ArrayRef>>)> {
        self.values.into_iter().map(|(path, values)| {
            let ty: Type = values[0].1.ty();
            let column = || {
                let mut positions = vec![None; documents.entries.len()];
                (0..).zip(&values).for_each(|(position, (id, _))| positions[*id as usize] = Some(position));
                let rows = UInt32Array::from_iter(documents.ids.iter().map(|&id| positions[id as usize]));
                Ok(compute::take(&Value::to_array(values.iter().map(|(_, value)| value), ty), &rows, None)?)
            };
            (path, values.iter().all(|(_, value)| value.ty() == ty).then(column))
        })
    }
}
