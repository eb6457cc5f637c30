//! Functions that count the time between two instants, or since 1970.

use arrow::array::Int64Array;
use ogham_types::time::{Civil, Period, SECOND_MS, Zone};
use ogham_types::{Error, Result, Type, quoted};

use super::rows::row_kernel;
use super::time::read_instant;
use super::{Args, Definition};
use crate::{Arithmetic, Expr};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["TIMESTAMPDIFF"],
        parameters: "unit, from, to",
        summary: "The whole units from one time to another. A day is 24 hours; months follow the calendar.",
        example: ("TIMESTAMPDIFF('MONTH', TIMESTAMP '2024-01-31 00:00:00', TIMESTAMP '2024-04-30 00:00:00')", "3"),
        bind: difference,
    },
    Definition {
        names: &["TIMESTAMP"],
        parameters: "text, [pattern]",
        summary: "Reads ISO 8601, or a Joda pattern, as milliseconds since 1970 in UTC. Text that does not fit is \
                  an error.",
        example: ("TIMESTAMP('1970-01-01T00:01')", "60000"),
        bind: epoch_ms,
    },
    Definition {
        names: &["UNIX_TIMESTAMP"],
        parameters: "text, [pattern]",
        summary: "As `TIMESTAMP`, in seconds.",
        example: ("UNIX_TIMESTAMP('2/1/1970', 'd/M/yyyy')", "86400"),
        bind: |args| epoch_ms(args)?.arithmetic(Arithmetic::Divide, Expr::literal(SECOND_MS)),
    },
];

fn difference(args: Args) -> Result<Expr> {
    let unit = Period::of_unit(args.text(0)?)?;
    let (from, to) = (args.of_type(1, Type::Timestamp)?, args.of_type(2, Type::Timestamp)?);
    if unit.months == 0 {
        return to
            .arithmetic(Arithmetic::Subtract, from)?
            .arithmetic(Arithmetic::Divide, Expr::literal(unit.mean_ms()));
    }
    let (zone, settings) = (args.environment.zone.clone(), format!("{:?}", args.environment.zone));
    let kernel = row_kernel::<Int64Array, _>("months_between", move |row| {
        months_between(zone.to_local(row.long(0)?), zone.to_local(row.long(1)?)).map(Ok)
    });
    let months = kernel.with_settings(settings).call(vec![from, to], Type::Long);
    months.arithmetic(Arithmetic::Divide, Expr::literal(unit.months))
}

/// The most months that can be added to the earlier wall-clock time without passing the later.
fn months_between(from_ms: i64, to_ms: i64) -> Option<i64> {
    let [earlier, later] = [from_ms.min(to_ms), from_ms.max(to_ms)].map(Civil::from_local_ms);
    let months = (later.year - earlier.year) * 12 + later.month - earlier.month;
    let moved = earlier.plus_months(months)?;
    let whole = months - i64::from((moved.day, moved.ms_of_day) > (later.day, later.ms_of_day));
    Some(if from_ms <= to_ms { whole } else { -whole })
}

fn epoch_ms(args: Args) -> Result<Expr> {
    let pattern = args.pattern(1)?;
    let settings = format!("{pattern:?}");
    let kernel = row_kernel::<Int64Array, _>("timestamp", move |row| {
        let text = row.text(0)?;
        let unfit = || Error::invalid(format!("{} is not a time; TIME_PARSE gives null for such text", quoted(text)));
        Some(read_instant(text, pattern.as_ref(), &Zone::UTC).ok_or_else(unfit))
    });
    Ok(kernel.with_settings(settings).call(args.of_types(&[Type::String])?, Type::Long))
}
