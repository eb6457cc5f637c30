//! Druid's result formats. Each ends with a blank line or a bracket, by which a client can tell that it is whole.

use ogham_plan::{Batches, Output, QueryContext, Session};
use ogham_types::json::Node;
use ogham_types::json_writer::{CellWriter, ObjectWriter, write_array, write_string};
use ogham_types::{Column, Result, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Object,
    Array,
    Csv,
}

#[derive(Clone, Copy, Debug)]
pub struct ResultFormat {
    shape: Shape,
    is_one_row_per_line: bool,
    pub has_header: bool,
    has_native_types: bool,
    has_sql_types: bool,
}

const FORMATS: [(&str, (Shape, bool)); 5] = [
    ("object", (Shape::Object, false)),
    ("array", (Shape::Array, false)),
    ("objectLines", (Shape::Object, true)),
    ("arrayLines", (Shape::Array, true)),
    ("csv", (Shape::Csv, true)),
];

impl ResultFormat {
    pub fn from_json(request: &Node) -> Result<Self> {
        let (shape, is_one_row_per_line) =
            request.optional("resultFormat", |name| name.choice("result format", &FORMATS))?.unwrap_or(FORMATS[0].1);
        let (has_header, has_native_types, has_sql_types) =
            (request.flag("header")?, request.flag("typesHeader")?, request.flag("sqlTypesHeader")?);
        if (has_native_types || has_sql_types) && !has_header {
            return Err(request.error("[typesHeader] and [sqlTypesHeader] need [header] to be true"));
        }
        Ok(Self { shape, is_one_row_per_line, has_header, has_native_types, has_sql_types })
    }

    pub fn content_type(self) -> &'static str {
        match (self.shape, self.is_one_row_per_line) {
            (Shape::Csv, _) => "text/csv; charset=utf-8",
            (_, true) => "text/plain; charset=utf-8",
            (_, false) => "application/json",
        }
    }

    pub fn write(
        self,
        columns: &[Column],
        batches: Batches,
        session: &dyn Session,
        context: &QueryContext,
        out: &mut Output,
    ) -> Result<()> {
        let (zone, stringifies_arrays) =
            (&context.environment.zone, context.stringifies_arrays || self.shape == Shape::Csv);
        let objects = ObjectWriter::new(columns.iter().map(|column| column.name.as_str()));
        let mut rows = RowWriter { format: self, objects: &objects, width: columns.len(), is_first: true };
        out.push(if self.is_one_row_per_line { "" } else { "[" });
        if self.has_header {
            self.write_header(columns, &mut rows, &mut out.bytes);
        }
        let is_plain = columns
            .iter()
            .all(|column| !column.ty.is_nested() && column.ty != Type::MultiString && column.ty.sketch().is_none());
        out.write_batches(batches, session, |batch, is_first| {
            let mut rows = RowWriter { is_first: is_first && !self.has_header, ..rows };
            let mut text = Vec::with_capacity(batch.rows * columns.len() * 16);
            let cells: Vec<_> = batch
                .columns
                .iter()
                .zip(columns)
                .map(|(array, column)| CellWriter::new(array, column.ty, zone))
                .collect();
            for row in 0..batch.rows {
                rows.write(
                    &mut text,
                    #[inline(always)]
                    |column, bytes| {
                        if is_plain {
                            return cells[column].write(row, bytes);
                        }
                        let start = bytes.len();
                        cells[column].write(row, bytes);
                        // SQL gives these as a string that holds their JSON.
                        let is_wrapped = match (columns[column].ty, bytes[start]) {
                            (Type::MultiString, b'[') | (Type::Sketch(_), b'"' | b'{') => true,
                            (Type::Json, first) => first != b'n',
                            (Type::Array(_), b'[') => stringifies_arrays,
                            _ => false,
                        };
                        if is_wrapped {
                            write_string(&String::from_utf8_lossy(&bytes.split_off(start)), bytes);
                        }
                    },
                );
            }
            text
        })?;
        out.push(if self.is_one_row_per_line { "\n" } else { "]\n" });
        Ok(())
    }

    fn write_header(self, columns: &[Column], rows: &mut RowWriter, out: &mut Vec<u8>) {
        type Describe = fn(Type) -> String;
        let kinds: [(bool, &str, Describe); 2] =
            [(self.has_native_types, "type", Type::native_name), (self.has_sql_types, "sqlType", Type::sql_name)];
        let kinds: Vec<_> = kinds.into_iter().filter(|kind| kind.0).collect();
        if self.shape == Shape::Object {
            let types = ObjectWriter::new(kinds.iter().map(|kind| kind.1));
            return rows.write(out, |column, bytes| match kinds.len() {
                0 => bytes.extend_from_slice(b"null"),
                _ => types.write(bytes, |kind, bytes| write_string(&kinds[kind].2(columns[column].ty), bytes)),
            });
        }
        rows.write(out, |column, bytes| write_string(&columns[column].name, bytes));
        for (_, _, describe) in kinds {
            rows.write(out, |column, bytes| write_string(&describe(columns[column].ty), bytes));
        }
    }
}

#[derive(Clone, Copy)]
struct RowWriter<'a> {
    format: ResultFormat,
    objects: &'a ObjectWriter,
    width: usize,
    is_first: bool,
}

impl RowWriter<'_> {
    /// `write_json` writes the cell of a column as JSON.
    #[inline]
    fn write(&mut self, out: &mut Vec<u8>, mut write_json: impl FnMut(usize, &mut Vec<u8>)) {
        if !self.format.is_one_row_per_line && !std::mem::take(&mut self.is_first) {
            out.push(b',');
        }
        match self.format.shape {
            Shape::Object => self.objects.write(out, write_json),
            Shape::Array => write_array(0..self.width, out, write_json),
            Shape::Csv => {
                for column in 0..self.width {
                    out.extend((column > 0).then_some(b','));
                    let start = out.len();
                    write_json(column, out);
                    json_to_csv(out, start);
                }
            }
        }
        if self.format.is_one_row_per_line {
            out.push(b'\n');
        }
    }
}

/// Rewrites the JSON value at the end of `bytes` as a CSV field.
fn json_to_csv(bytes: &mut Vec<u8>, start: usize) {
    match bytes[start] {
        b'n' => bytes.truncate(start),
        b'"' => {
            let text: String = serde_json::from_slice(&bytes[start..]).expect("this was just written as JSON");
            bytes.truncate(start);
            let field =
                if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text };
            bytes.extend_from_slice(field.as_bytes());
        }
        _ => {}
    }
}
