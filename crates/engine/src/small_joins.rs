//! A join of a scan to a small table with distinct keys becomes functions of the scan's own columns.
//!
//! The scan then filters by the keys that the table has, and groups by the table's columns, as it does by any others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use ogham_functions::{Expr, Kernel, comparable};
use ogham_plan::{Join, JoinKind, Plan};
use ogham_types::{Batch, Result, Type, Value};

use crate::QuerySession;
use crate::step::arrow_types;

const MAX_ROWS: usize = 500_000;

/// The row of each key.
enum Rows {
    OfLongs(HashMap<i64, i64>),
    OfBytes(RowConverter, HashMap<Box<[u8]>, i64>),
}

impl QuerySession {
    pub(crate) fn inline_if_small(&self, join: Join) -> Result<Plan> {
        let is_plain = |key: &ogham_plan::JoinKey| {
            !key.matches_null && !key.left.ty().is_nested() && key.left.ty() != Type::Boolean
        };
        let is_inner = join.kind == JoinKind::Inner;
        if !join.keys.is_empty()
            && join.keys.iter().all(is_plain)
            && (is_inner || join.kind == JoinKind::Left && join.test == Expr::TRUE)
        {
            let (left_keys, right_keys): (Vec<_>, Vec<_>) =
                join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
            let joined = |scan: &Plan, test, outputs: [Vec<Expr>; 2]| {
                scan.clone().filter(test)?.project(outputs.concat())?.filter(join.test.clone())
            };
            if let Some((found, columns)) = self.look_up(&join.left, &left_keys, &join.right, &right_keys)? {
                return joined(&join.left, if is_inner { found } else { Expr::TRUE }, [join.left.columns(), columns]);
            }
            if is_inner
                && let Some((found, columns)) = self.look_up(&join.right, &right_keys, &join.left, &left_keys)?
            {
                return joined(&join.right, found, [columns, join.right.columns()]);
            }
        }
        Ok(Plan::Join(Box::new(join)))
    }

    /// As expressions of the scan's columns: whether a row has a partner in the table, and the partner's columns.
    fn look_up(
        &self,
        scan: &Plan,
        keys: &[Expr],
        table: &Plan,
        table_keys: &[Expr],
    ) -> Result<Option<(Expr, Vec<Expr>)>> {
        static TABLES: AtomicU64 = AtomicU64::new(0);
        let types = table.types();
        if !matches!(scan, Plan::Scan(_)) || types.contains(&Type::MultiString) {
            return Ok(None);
        }
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for batch in self.run_fused(&table.clone().limit(0, Some(MAX_ROWS + 1)))? {
            let batch = batch?;
            (rows, bytes) = (rows + batch.rows, bytes + batch.size_bytes() + 64 * batch.rows);
            if rows > MAX_ROWS || bytes > self.engine.memory_bytes / 32 {
                return Ok(None);
            }
            batches.push(batch);
        }
        let table = Batch::concat(&batches, &arrow_types(types.clone()))?;
        let table_keys =
            table_keys.iter().map(|key| key.evaluate(&table.columns, table.rows)).collect::<Result<Vec<_>>>()?;
        let Some(rows) = Rows::of(&table_keys)? else { return Ok(None) };

        let number = TABLES.fetch_add(1, Ordering::Relaxed);
        let row = Kernel::new("joined_row", move |keys| rows.find(keys))
            .with_settings(number.to_string())
            .call(keys.to_vec(), Type::Long);
        let column = |(index, (values, ty)): (usize, (ArrayRef, Type))| {
            let kernel = Kernel::new("joined_column", move |rows| Ok(compute::take(&values, &rows[0], None)?));
            kernel.with_settings(format!("{number} {index}")).call(vec![row.clone()], ty)
        };
        let found = match (keys, &table_keys[..]) {
            ([key], [values]) => {
                key.clone().is_among(&Vec::from_iter((0..table.rows).map(|row| Value::from_array(values, row))))
            }
            _ => row.clone().is_null().negated(),
        };
        Ok(Some((found, table.columns.into_iter().zip(types).enumerate().map(column).collect())))
    }
}

impl Rows {
    /// `None` if a key is repeated. Keys with a null match nothing, and are left out.
    fn of(keys: &[ArrayRef]) -> Result<Option<Self>> {
        let keys: Vec<ArrayRef> = keys.iter().map(comparable).collect();
        let present = Vec::from_iter((0..keys[0].len()).filter(|&row| keys.iter().all(|key| key.is_valid(row))));
        if keys.len() == 1 && *keys[0].data_type() == DataType::Int64 {
            let longs = keys[0].as_primitive::<Int64Type>();
            let rows: HashMap<_, _> = present.iter().map(|&row| (longs.value(row), row as i64)).collect();
            return Ok((rows.len() == present.len()).then_some(Self::OfLongs(rows)));
        }
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let bytes = converter.convert_columns(&keys)?;
        let rows: HashMap<_, _> = present.iter().map(|&row| (bytes.row(row).data().into(), row as i64)).collect();
        Ok((rows.len() == present.len()).then_some(Self::OfBytes(converter, rows)))
    }

    fn find(&self, keys: &[ArrayRef]) -> Result<ArrayRef> {
        let keys: Vec<ArrayRef> = keys.iter().map(comparable).collect();
        Ok(Arc::new(match self {
            Self::OfLongs(rows) => keys[0].as_primitive::<Int64Type>().unary_opt(|key| rows.get(&key).copied()),
            Self::OfBytes(converter, rows) => {
                Int64Array::from_iter(converter.convert_columns(&keys)?.iter().map(|key| rows.get(key.data()).copied()))
            }
        }))
    }
}
