//! Functions of time.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, StringArray};
use arrow::datatypes::Int64Type;
use ogham_types::time::*;
use ogham_types::{Error, Result, Type, quoted};

use super::{Args, Definition, text_kernel};
use crate::{Expr, Kernel};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["CURRENT_TIMESTAMP"],
        parameters: "",
        summary: "The time at which the query started.",
        example: ("CURRENT_TIMESTAMP > TIMESTAMP '2020-01-01 00:00:00'", "true"),
        bind: |args| Ok(Expr::timestamp(args.environment.now_ms)),
    },
    Definition {
        names: &["CURRENT_DATE"],
        parameters: "",
        summary: "The day on which the query started, in its time zone.",
        example: ("CURRENT_DATE <= CURRENT_TIMESTAMP", "true"),
        bind: |args| cast_in_zone(Expr::timestamp(args.environment.now_ms), Type::Date, &args.environment.zone),
    },
    Definition {
        names: &["TIME_FLOOR"],
        parameters: "time, period, [origin], [zone]",
        summary: "Rounds down to the start of an ISO 8601 period.",
        example: ("TIME_FLOOR(TIMESTAMP '2024-05-01 10:20:00', 'PT15M')", r#""2024-05-01T10:15:00.000Z""#),
        bind: |args| {
            args.with_varying("time_floor", &[1, 2, 3], Type::Timestamp, |args| {
                Ok(floor(args.of_type(0, Type::Timestamp)?, args.granularity()?))
            })
        },
    },
    Definition {
        names: &["TIME_CEIL"],
        parameters: "time, period, [origin], [zone]",
        summary: "Rounds up to the start of an ISO 8601 period.",
        example: ("TIME_CEIL(TIMESTAMP '2024-05-01 10:20:00', 'P1M')", r#""2024-06-01T00:00:00.000Z""#),
        bind: |args| {
            args.with_varying("time_ceil", &[1, 2, 3], Type::Timestamp, |args| {
                Ok(ceil(args.of_type(0, Type::Timestamp)?, args.granularity()?))
            })
        },
    },
    Definition {
        names: &["DATE_TRUNC"],
        parameters: "unit, time",
        summary: "Rounds down to the start of a unit, from `millisecond` to `millennium`.",
        example: ("DATE_TRUNC('week', TIMESTAMP '2024-05-01 10:20:00')", r#""2024-04-29T00:00:00.000Z""#),
        bind: |args| Ok(floor(args.of_type(1, Type::Timestamp)?, of_unit(args.text(0)?, &args.environment.zone)?)),
    },
    Definition {
        names: &["TIME_SHIFT"],
        parameters: "time, period, steps, [zone]",
        summary: "Moves a time by a number of ISO 8601 periods. `time + INTERVAL '1' DAY` does the same.",
        example: ("TIME_SHIFT(TIMESTAMP '2024-03-31 00:00:00', 'P1M', -1)", r#""2024-02-29T00:00:00.000Z""#),
        bind: |args| {
            args.with_varying("time_shift", &[1, 3], Type::Timestamp, |args| {
                shift(args.of_type(0, Type::Timestamp)?, Period::parse(args.text(1)?)?, args.get(2), args.zone(3)?)
            })
        },
    },
    Definition {
        names: &["TIMESTAMPADD"],
        parameters: "unit, steps, time",
        summary: "Moves a time by a number of units.",
        example: ("TIMESTAMPADD(HOUR, 2, TIMESTAMP '2024-05-01 10:00:00')", r#""2024-05-01T12:00:00.000Z""#),
        bind: |args| {
            shift(
                args.of_type(2, Type::Timestamp)?,
                Period::of_unit(args.text(0)?)?,
                args.get(1),
                args.environment.zone.clone(),
            )
        },
    },
    Definition {
        names: &["TIME_EXTRACT"],
        parameters: "time, unit, [zone]",
        summary: "A field of a time, as `EXTRACT(unit FROM time)` gives it. The units are EPOCH, MILLISECOND, SECOND, \
                  MINUTE, HOUR, DAY, DOW, ISODOW, DOY, WEEK, MONTH, QUARTER, YEAR, ISOYEAR, DECADE, CENTURY and MILLENNIUM.",
        example: ("TIME_EXTRACT(TIMESTAMP '2024-05-01 02:00:00', 'DAY', 'America/Chicago')", "30"),
        bind: |args| {
            args.with_varying("time_extract", &[1, 2], Type::Long, |args| {
                extract(args.of_type(0, Type::Timestamp)?, args.text(1)?, args.zone(2)?)
            })
        },
    },
    Definition {
        names: &["TIME_PARSE"],
        parameters: "text, [pattern], [zone]",
        summary: "Reads ISO 8601, or a Joda pattern. Null where the text does not fit.",
        example: ("TIME_PARSE('1/5/2024', 'd/M/yyyy')", r#""2024-05-01T00:00:00.000Z""#),
        bind: |args| Ok(parse(args.of_type(0, Type::String)?, args.pattern(1)?, args.zone(2)?)),
    },
    Definition {
        names: &["TIME_FORMAT"],
        parameters: "time, [pattern], [zone]",
        summary: "Writes ISO 8601, or a Joda pattern.",
        example: ("TIME_FORMAT(TIMESTAMP '2024-05-01 10:00:00', 'EEE HH:mm', '+02:00')", r#""Wed 12:00""#),
        bind: |args| Ok(format(args.of_type(0, Type::Timestamp)?, args.pattern(1)?, args.zone(2)?)),
    },
    Definition {
        names: &["TIME_IN_INTERVAL"],
        parameters: "time, interval",
        summary: "Whether a time lies in an ISO 8601 interval, which leaves out its end.",
        example: ("TIME_IN_INTERVAL(TIMESTAMP '2024-05-02 00:00:00', '2024-05-01/P1D')", "false"),
        bind: |args| {
            args.of_type(0, Type::Timestamp)?.is_within(&[Interval::parse(args.text(1)?, &args.environment.zone)?])
        },
    },
    Definition {
        names: &["MILLIS_TO_TIMESTAMP"],
        parameters: "milliseconds",
        summary: "The time that many milliseconds after 1970 began.",
        example: ("MILLIS_TO_TIMESTAMP(1000)", r#""1970-01-01T00:00:01.000Z""#),
        bind: |args| args.of_type(0, Type::Long)?.cast(Type::Timestamp),
    },
    Definition {
        names: &["TIMESTAMP_TO_MILLIS"],
        parameters: "time",
        summary: "The milliseconds since 1970 began.",
        example: ("TIMESTAMP_TO_MILLIS(TIMESTAMP '1970-01-01 00:00:01')", "1000"),
        bind: |args| args.of_type(0, Type::Timestamp)?.cast(Type::Long),
    },
];

impl Args<'_> {
    /// From the period, origin and zone that follow the time.
    fn granularity(&self) -> Result<Granularity> {
        let origin = (self.args.len() > 2).then(|| self.of_type(2, Type::Timestamp)).transpose()?;
        Granularity::new(
            Period::parse(self.text(1)?)?,
            origin.and_then(|origin| origin.as_literal()?.as_long()),
            self.zone(3)?,
        )
    }

    pub(super) fn pattern(&self, index: usize) -> Result<Option<Pattern>> {
        self.optional_text(index)?.map(Pattern::compile).transpose()
    }
}

/// SQL's `CAST`, which reads and writes times on the clock of `zone`.
pub fn cast_in_zone(expr: Expr, to: Type, zone: &Zone) -> Result<Expr> {
    let write = |expr, pattern| Ok(format(expr, Some(Pattern::compile(pattern)?), zone.clone()));
    match (expr.ty().single(), to) {
        (Type::Timestamp, Type::String) => write(expr, "yyyy-MM-dd HH:mm:ss"),
        (Type::Date, Type::String) => write(expr, "yyyy-MM-dd"),
        (Type::String, Type::Timestamp) => Ok(parse(expr, None, zone.clone())),
        (Type::Date | Type::Null, _) => expr.cast(to),
        (_, Type::Date) => floor(cast_in_zone(expr, Type::Timestamp, zone)?, of_unit("DAY", zone)?).cast(to),
        _ => expr.cast(to),
    }
}

pub fn of_unit(unit: &str, zone: &Zone) -> Result<Granularity> {
    Granularity::new(Period::of_unit(unit)?, None, zone.clone())
}

pub fn floor(time: Expr, granularity: Granularity) -> Expr {
    rounded("time_floor", granularity.clone(), |_, bucket| bucket.start)
        .with_steps(granularity)
        .call(vec![time], Type::Timestamp)
}

pub fn ceil(time: Expr, granularity: Granularity) -> Expr {
    let round = |instant, bucket: Interval| if instant == bucket.start { instant } else { bucket.end };
    rounded("time_ceil", granularity, round).call(vec![time], Type::Timestamp)
}

fn rounded(name: &'static str, granularity: Granularity, pick: fn(i64, Interval) -> i64) -> Kernel {
    let settings = format!("{granularity:?}");
    let kernel = Kernel::new(name, move |args| {
        let (times, mut bucket) = (args[0].as_primitive::<Int64Type>(), granularity.bucketer());
        let values = times.values().iter().map(|&instant| pick(instant, bucket(instant)));
        Ok(Arc::new(Int64Array::from_iter_values_with_nulls(values, args[0].nulls().cloned())))
    });
    kernel.with_settings(settings)
}

pub fn shift(time: Expr, period: Period, steps: Expr, zone: Zone) -> Result<Expr> {
    let settings = format!("{period:?} {zone:?}");
    let kernel = Kernel::new("time_shift", move |args| {
        let moved = |(time, steps): (Option<i64>, Option<i64>)| {
            let Some((time, steps)) = time.zip(steps) else { return Ok(None) };
            let beyond =
                || Error::invalid(format!("moving {} by {steps} periods leaves the range of time", iso_text(time)));
            period.shift(time, steps, &zone).map(Some).ok_or_else(beyond)
        };
        let pairs = args[0].as_primitive::<Int64Type>().iter().zip(args[1].as_primitive::<Int64Type>());
        Ok(Arc::new(pairs.map(moved).collect::<Result<Int64Array>>()?))
    });
    Ok(kernel.with_settings(settings).call(vec![time, steps.cast(Type::Long)?], Type::Timestamp))
}

pub fn extract(time: Expr, unit: &str, zone: Zone) -> Result<Expr> {
    let unit = unit.to_ascii_uppercase();
    let (steps, field): (&str, fn(Civil) -> i64) = match unit.as_str() {
        "EPOCH" => return time.arithmetic(crate::Arithmetic::Divide, Expr::literal(SECOND_MS)),
        "MILLISECOND" => ("MILLISECOND", Civil::millisecond),
        "SECOND" => ("SECOND", Civil::second),
        "MINUTE" => ("MINUTE", Civil::minute),
        "HOUR" => ("HOUR", Civil::hour),
        "DAY" => ("DAY", |civil| civil.day),
        "DOW" | "ISODOW" => ("DAY", Civil::weekday),
        "DOY" => ("DAY", Civil::day_of_year),
        "WEEK" => ("WEEK", |civil| civil.iso_week().1),
        "ISOYEAR" => ("WEEK", |civil| civil.iso_week().0),
        "MONTH" => ("MONTH", |civil| civil.month),
        "QUARTER" => ("QUARTER", |civil| (civil.month + 2) / 3),
        "YEAR" => ("YEAR", |civil| civil.year),
        "DECADE" => ("YEAR", |civil| civil.year.div_euclid(10)),
        "CENTURY" => ("YEAR", |civil| (civil.year + 99).div_euclid(100)),
        "MILLENNIUM" => ("YEAR", |civil| (civil.year + 999).div_euclid(1000)),
        _ => {
            return Err(Error::invalid(format!(
                "{} is not a field of a time; use YEAR, MONTH, DAY, DOW, HOUR or the like",
                quoted(&unit)
            )));
        }
    };
    // A named zone may change its clocks in the middle of a bucket, which moves the fields below a day.
    let is_steady = matches!(zone, Zone::Fixed { .. }) || Period::of_unit(steps)?.ms == 0;
    let (settings, steps) = (format!("{unit} {zone:?}"), of_unit(steps, &zone)?);
    let kernel = Kernel::new("time_extract", move |args| {
        let times = args[0].as_primitive::<Int64Type>();
        Ok(Arc::new(times.unary::<_, Int64Type>(|instant| field(Civil::from_local_ms(zone.to_local(instant))))))
    });
    let kernel = if is_steady { kernel.with_steps(steps) } else { kernel };
    Ok(kernel.with_settings(settings).call(vec![time], Type::Long))
}

pub(super) fn read_instant(text: &str, pattern: Option<&Pattern>, zone: &Zone) -> Option<i64> {
    pattern.map_or_else(|| parse_iso(text, zone), |pattern| pattern.parse(text, zone))
}

fn parse(text: Expr, pattern: Option<Pattern>, zone: Zone) -> Expr {
    let settings = format!("{pattern:?} {zone:?}");
    let read = move |text: &str| read_instant(text, pattern.as_ref(), &zone);
    text_kernel::<Int64Array, _>("time_parse", read).with_settings(settings).call(vec![text], Type::Timestamp)
}

fn format(time: Expr, pattern: Option<Pattern>, zone: Zone) -> Expr {
    let settings = format!("{pattern:?} {zone:?}");
    let write = move |instant| {
        pattern.as_ref().map_or_else(|| iso_text_in(instant, &zone), |pattern| pattern.format(instant, &zone))
    };
    let kernel = Kernel::new("time_format", move |args| {
        Ok(Arc::new(args[0].as_primitive::<Int64Type>().iter().map(|time| time.map(&write)).collect::<StringArray>()))
    });
    kernel.with_settings(settings).call(vec![time], Type::String)
}
