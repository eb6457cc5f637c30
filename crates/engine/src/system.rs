//! The tables of `sys` and `INFORMATION_SCHEMA`, built from the catalog when a query names them.

use ogham_catalog::{RejectedRow, SegmentRecord, Task, TaskState};
use ogham_functions::library::{self, Kind};
use ogham_plan::{Plan, Relation, Session};
use ogham_types::time::iso_text;
use ogham_types::{Column, Result, TIME_COLUMN, Type, Value};

use crate::QuerySession;

struct Table {
    schema: &'static str,
    name: &'static str,
    /// The names, with `#` after those of numbers.
    columns: &'static str,
    rows: fn(&QuerySession) -> Result<Vec<Vec<Value>>>,
}

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(Value::from($value)),*] };
}

const SCHEMAS: [&str; 4] = ["druid", "lookup", "INFORMATION_SCHEMA", "sys"];
const NULL: Value = Value::Null;

const TABLES: &[Table] = &[
    Table {
        schema: "INFORMATION_SCHEMA",
        name: "COLUMNS",
        columns: "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME ORDINAL_POSITION# COLUMN_DEFAULT IS_NULLABLE DATA_TYPE \
                  CHARACTER_MAXIMUM_LENGTH# CHARACTER_OCTET_LENGTH# NUMERIC_PRECISION# NUMERIC_PRECISION_RADIX# \
                  NUMERIC_SCALE# DATETIME_PRECISION# CHARACTER_SET_NAME COLLATION_NAME JDBC_TYPE#",
        rows: |session| {
            Ok(all_tables(session)
                .into_iter()
                .flat_map(|(schema, table, columns)| column_rows(schema, &table, &columns))
                .collect())
        },
    },
    Table {
        schema: "INFORMATION_SCHEMA",
        name: "ROUTINES",
        columns: "ROUTINE_CATALOG ROUTINE_SCHEMA ROUTINE_NAME ROUTINE_TYPE IS_AGGREGATOR SIGNATURES",
        rows: |_| Ok(routine_rows()),
    },
    Table {
        schema: "INFORMATION_SCHEMA",
        name: "SCHEMATA",
        columns: "CATALOG_NAME SCHEMA_NAME SCHEMA_OWNER DEFAULT_CHARACTER_SET_CATALOG DEFAULT_CHARACTER_SET_SCHEMA \
                  DEFAULT_CHARACTER_SET_NAME SQL_PATH",
        rows: |_| Ok(SCHEMAS.into_iter().map(|schema| row!["druid", schema, NULL, NULL, NULL, NULL, NULL]).collect()),
    },
    Table {
        schema: "INFORMATION_SCHEMA",
        name: "TABLES",
        columns: "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME TABLE_TYPE IS_JOINABLE IS_BROADCAST",
        rows: |session| {
            let kind = |schema| if matches!(schema, "druid" | "lookup") { "TABLE" } else { "SYSTEM_TABLE" };
            let is_lookup = |schema| if schema == "lookup" { "YES" } else { "NO" };
            Ok(all_tables(session)
                .into_iter()
                .map(|(schema, table, _)| {
                    row!["druid", schema, table, kind(schema), is_lookup(schema), is_lookup(schema)]
                })
                .collect())
        },
    },
    Table {
        schema: "sys",
        name: "rejected_rows",
        columns: "rejected_time datasource supervisor_id stream partition offset reason is_stored# message is_base64#",
        rows: |session| {
            Ok(session
                .engine
                .runtime
                .block_on(session.engine.store.catalog().rejected_rows())?
                .into_iter()
                .map(rejected_row)
                .collect())
        },
    },
    Table {
        schema: "sys",
        name: "supervisors",
        columns: "supervisor_id datasource state detailed_state healthy# type source suspended# spec",
        rows: |session| Ok((session.engine.supervisors)().iter().map(supervisor_row).collect()),
    },
    Table {
        schema: "sys",
        name: "segments",
        columns: "segment_id datasource start end size# version partition_num# num_replicas# num_rows# is_active# \
                  is_published# is_available# is_realtime# is_overshadowed# shard_spec dimensions metrics \
                  last_compaction_state replication_factor#",
        rows: |session| {
            let timelines = session.timelines.values();
            Ok(timelines
                .flat_map(|timeline| timeline.segments.iter().map(|segment| segment_row(&timeline.datasource, segment)))
                .collect())
        },
    },
    Table {
        schema: "sys",
        name: "tasks",
        columns: "task_id group_id type datasource created_time queue_insertion_time status runner_status duration# \
                  location host plaintext_port# tls_port# error_msg",
        rows: |session| {
            Ok(session
                .engine
                .runtime
                .block_on(session.engine.store.catalog().tasks())?
                .into_iter()
                .map(task_row)
                .collect())
        },
    },
];

impl Table {
    fn columns(&self) -> Vec<Column> {
        let column = |name: &str| {
            name.strip_suffix('#').map_or(Column::new(name, Type::String), |name| Column::new(name, Type::Long))
        };
        self.columns.split_whitespace().map(column).collect()
    }
}

pub(crate) fn table_names(schema: &str) -> Vec<String> {
    TABLES.iter().filter(|table| table.schema == schema).map(|table| table.name.to_owned()).collect()
}

pub(crate) fn table(session: &QuerySession, schema: &str, name: &str) -> Result<Option<Relation>> {
    if schema == "lookup" {
        return Ok(Some(Relation::of_lookup(&*session.context.environment.lookups.get(name)?)));
    }
    let Some(table) = TABLES.iter().find(|table| (table.schema, table.name) == (schema, name)) else { return Ok(None) };
    let (names, types) = table.columns().into_iter().map(|column| (column.name, column.ty)).unzip();
    Ok(Some(Relation { names, plan: Plan::values(types, (table.rows)(session)?) }))
}

fn all_tables(session: &QuerySession) -> Vec<(&'static str, String, Vec<Column>)> {
    let datasources = session
        .table_names("druid")
        .into_iter()
        .map(|name| ("druid", name.clone(), session.timelines[&name].columns.clone()));
    let columns = Relation::of_lookup(&Default::default()).columns();
    let lookups = session.table_names("lookup").into_iter().map(|name| ("lookup", name, columns.clone()));
    datasources
        .chain(lookups)
        .chain(TABLES.iter().map(|table| (table.schema, table.name.to_owned(), table.columns())))
        .collect()
}

fn routine_rows() -> Vec<Vec<Value>> {
    let rows = library::reference().flat_map(|(_, kind, entry)| {
        let is_aggregator = if kind == Kind::Scalar { "NO" } else { "YES" };
        entry.names.iter().map(move |name| {
            row![
                "druid",
                "INFORMATION_SCHEMA",
                *name,
                "FUNCTION",
                is_aggregator,
                format!("'{name}({})'", entry.parameters)
            ]
        })
    });
    rows.collect()
}

fn column_rows(schema: &str, table: &str, columns: &[Column]) -> Vec<Vec<Value>> {
    let row = |(position, Column { name, ty }): (i64, &Column)| {
        let (precision, jdbc_type) = match ty {
            Type::Long => (Some(19), -5),
            Type::Float => (Some(15), 6),
            Type::Double => (Some(15), 8),
            Type::Timestamp => (None, 93),
            Type::Array(_) => (None, 2003),
            _ => (None, if ty.is_string() { 12 } else { 1111 }),
        };
        let (scale, radix) =
            (precision.map(|_| if *ty == Type::Long { 0 } else { i64::from(i32::MIN) }), precision.map(|_| 10));
        let (charset, collation) = ty.is_string().then_some(("UTF-16LE", "UTF-16LE$en_US$primary")).unzip();
        let (is_nullable, time_precision) = (if name == TIME_COLUMN { "NO" } else { "YES" }, ty.is_time().then_some(3));
        row![
            "druid",
            schema,
            table,
            name.as_str(),
            position,
            "",
            is_nullable,
            ty.sql_name(),
            NULL,
            NULL,
            precision,
            radix,
            scale,
            time_precision,
            charset,
            collation,
            jdbc_type,
        ]
    };
    (1..).zip(columns).map(row).collect()
}

fn segment_row(datasource: &str, SegmentRecord { description: segment, .. }: &SegmentRecord) -> Vec<Value> {
    let names = |columns: &[Column]| {
        serde_json::Value::from_iter(columns.iter().map(|column| column.name.as_str())).to_string()
    };
    let (dimensions, metrics) = segment.dimensions_and_metrics();
    let [start, end, version] = [segment.interval.start, segment.interval.end, segment.version_ms].map(iso_text);
    row![
        segment.id(datasource),
        datasource,
        start,
        end,
        segment.size_bytes as i64,
        version,
        segment.partition as i64,
        1,
        segment.rows as i64,
        1,
        1,
        1,
        i64::from(segment.inline.is_some()),
        0,
        segment.shard_spec.to_string(),
        names(dimensions),
        names(metrics),
        NULL,
        1,
    ]
}

fn task_row(task: Task) -> Vec<Value> {
    let runner_status = if task.state == TaskState::Running { "RUNNING" } else { "NONE" };
    row![
        task.id.clone(),
        task.id,
        task.kind,
        task.datasource,
        iso_text(task.created_ms),
        iso_text(task.created_ms),
        task.state.name(),
        runner_status,
        task.duration_ms.unwrap_or(0),
        NULL,
        NULL,
        -1,
        -1,
        task.error,
    ]
}

fn rejected_row(row: RejectedRow) -> Vec<Value> {
    let [is_stored, is_base64] = [row.is_stored, row.is_base64].map(i64::from);
    row![
        iso_text(row.time_ms),
        row.datasource,
        row.supervisor,
        row.stream,
        row.partition,
        row.offset,
        row.reason,
        is_stored,
        row.message,
        is_base64
    ]
}

fn supervisor_row(summary: &serde_json::Value) -> Vec<Value> {
    let cell =
        |key| summary[key].as_bool().map_or_else(|| summary[key].as_str().into(), |flag| Value::Long(flag.into()));
    let cells = ["id", "dataSource", "state", "detailedState", "healthy", "type", "source", "suspended"].map(cell);
    cells.into_iter().chain([summary["spec"].to_string().into()]).collect()
}
