//! A preview of what a spec would load.

use ogham_input::{Cell, Fields, Records};
use ogham_types::json::Node;
use ogham_types::time::Interval;
use ogham_types::{Column, Result, TIME_COLUMN, Type, Value};
use serde_json::{Map, Value as Json, json};

use crate::build::{Shape, time_column};
use crate::convert::{Conversion, convert};
use crate::reading::Reading;
use crate::schema::DataSchema;
use crate::spec::files_of;

const DEFAULT_ROWS: usize = 200;
const MAX_ROWS: usize = 5000;

impl Reading {
    /// Answers a request to the sampler.
    pub fn sample(&self, request: &Node) -> Result<Json> {
        let (spec, mut warnings) = (request.require("spec")?, Vec::new());
        request.optional("type", |kind| kind.choice("sampler type", &[("index", ()), ("index_parallel", ())]))?;
        let limit = request.section("samplerConfig")?.optional("numRows", Node::positive)?.unwrap_or(DEFAULT_ROWS);
        if limit > MAX_ROWS {
            return Err(request.error(format_args!("[numRows] may be at most {MAX_ROWS}")));
        }
        let bare = json!({"dataSource": "sample", "timestampSpec": {"missingValue": "1970"}});
        let (io, data_schema) = (spec.require("ioConfig")?, spec.get("dataSchema").unwrap_or(Node::root(&bare)));
        let schema = DataSchema::from_json(&data_schema, &io, &mut warnings)?;
        let (source, format) = files_of(&io, &data_schema, &self.access, &mut warnings)?;
        let (fields, mut sample) = (Fields { discovers: true, ..schema.fields() }, Sample::default());
        let mut splits = self.splits(&source, &format, &fields, &Default::default())?;
        while sample.read < limit
            && let Some(split) = splits.next_split()?
        {
            split.parse(&fields, &mut |records| sample.add(records, limit, &schema, self))?;
        }

        let shape = Shape::new(&schema, &sample.found, |_, _| true);
        let dimensions = |name: &dyn Fn(&Column) -> String| {
            Json::from_iter(shape.dimensions.iter().map(|column| json!({"name": column.name, "type": name(column)})))
        };
        let logical = |column: &Column| {
            if column.ty.is_nested() { "auto".into() } else { column.ty.native_name().to_lowercase() }
        };
        let is_declared =
            |column: &Column| schema.dimensions.iter().any(|known| known.name == column.name && known.ty.is_some());
        let physical = |column: &Column| {
            if is_declared(column) || column.ty == Type::String { logical(column) } else { "auto".into() }
        };
        let columns =
            stored_columns(&shape).map(|column| json!({"name": column.name, "type": column.ty.native_name()}));
        warnings.append(&mut splits.warnings);
        Ok(json!({
            "numRowsRead": sample.read,
            "numRowsIndexed": sample.data.iter().filter(|row| row.get("parsed").is_some()).count(),
            "logicalDimensions": dimensions(&logical),
            "physicalDimensions": dimensions(&physical),
            "logicalSegmentSchema": Json::from_iter(columns),
            "data": sample.data,
            "warnings": warnings,
        }))
    }
}

fn stored_columns(shape: &Shape) -> impl Iterator<Item = Column> {
    [time_column()]
        .into_iter()
        .chain(shape.dimensions.iter().chain(shape.metrics.iter().map(|(column, _)| column)).cloned())
}

#[derive(Default)]
struct Sample {
    read: usize,
    data: Vec<Json>,
    found: Vec<Column>,
}

impl Sample {
    fn add(&mut self, mut records: Records, limit: usize, schema: &DataSchema, reading: &Reading) -> Result<()> {
        records.keep_first(limit - self.read);
        self.read += records.rows() + records.rejected.len();
        let input = |row: usize| {
            let cells = records.names.iter().zip(&records.columns).filter(|(_, cells)| cells[row] != Cell::Null);
            let fields: Map<_, _> =
                cells.map(|(name, cells)| (name.clone(), records.json(cells[row]).unwrap_or_default())).collect();
            (records.problem(row, String::new()).place, json!({"input": fields}))
        };
        let mut rows: Vec<_> = (0..records.rows()).map(input).collect();
        let converted =
            convert(records, &Conversion::new(schema, &self.found, Interval::ETERNITY, reading.store.lookups()))?;
        for (name, ty) in converted.found {
            match self.found.iter_mut().find(|known| known.name == name) {
                Some(known) => known.ty = known.ty.unify(ty).unwrap_or(ty),
                None => self.found.push(Column::new(name, ty)),
            }
        }
        for column in stored_columns(&Shape::new(schema, &self.found, |_, _| true)) {
            for (_, piece) in &converted.pieces {
                let values = piece.column(&column)?.to_array()?;
                for (index, kept) in piece.rows().iter().enumerate() {
                    let value = match Value::from_array(&values, index) {
                        Value::List(items) if items.len() == 1 && column.ty.is_string() => items[0].clone(),
                        value => value,
                    };
                    rows[converted.kept[kept]].1["parsed"][&column.name] = value.to_json();
                }
            }
        }
        for problem in converted.problems {
            let position = rows.iter().position(|(place, _)| *place == problem.place).unwrap_or_else(|| {
                rows.push((problem.place, json!({})));
                rows.len() - 1
            });
            (rows[position].1["unparseable"], rows[position].1["error"]) = (true.into(), problem.to_string().into());
        }
        rows.sort_by_key(|(place, _)| *place);
        // As in Druid, a row that is filtered out is not shown.
        self.data.extend(
            rows.into_iter()
                .map(|(_, row)| row)
                .filter(|row| !row["parsed"][TIME_COLUMN].is_null() || row["unparseable"] == true),
        );
        Ok(())
    }
}
