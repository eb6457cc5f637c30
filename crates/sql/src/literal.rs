//! Literals, parameters and the names of types.

use ogham_functions::Expr;
use ogham_functions::library::time::cast_in_zone;
use ogham_types::json::Node;
use ogham_types::number::parse_double;
use ogham_types::time::{Period, Zone};
use ogham_types::{Error, Result, Type, Value, quoted};
use sqlparser::ast;

const TYPES: [(&str, Type); 14] = [
    ("BIGINT", Type::Long),
    ("INTEGER", Type::Long),
    ("INT", Type::Long),
    ("SMALLINT", Type::Long),
    ("TINYINT", Type::Long),
    ("FLOAT", Type::Float),
    ("DOUBLE", Type::Double),
    ("REAL", Type::Double),
    ("DECIMAL", Type::Double),
    ("VARCHAR", Type::String),
    ("CHAR", Type::String),
    ("BOOLEAN", Type::Boolean),
    ("TIMESTAMP", Type::Timestamp),
    ("DATE", Type::Date),
];

pub(crate) fn value(value: &ast::Value, parameters: &[Expr]) -> Result<Expr> {
    match value {
        ast::Value::Null => Ok(Expr::NULL),
        ast::Value::Boolean(value) => Ok(Expr::literal(*value)),
        ast::Value::Number(digits, _) => number(digits),
        ast::Value::SingleQuotedString(text) | ast::Value::UnicodeStringLiteral(text) => {
            Ok(Expr::literal(text.as_str()))
        }
        ast::Value::Placeholder(mark)
            if let Some(Ok(number @ 1..)) = mark.strip_prefix('?').map(str::parse::<usize>) =>
        {
            let missing =
                || Error::invalid(format!("parameter {number} has no value; [parameters] has {}", parameters.len()));
            parameters.get(number - 1).cloned().ok_or_else(missing)
        }
        other => Err(Error::unsupported(format_args!("the literal {}", quoted(&other.to_string())))),
    }
}

pub(crate) fn number(digits: &str) -> Result<Expr> {
    if !digits.contains(['.', 'e', 'E']) {
        return digits
            .parse::<i64>()
            .map(Expr::literal)
            .map_err(|_| Error::invalid(format!("{} does not fit a BIGINT", quoted(digits))));
    }
    parse_double(digits).map(Expr::literal).ok_or_else(|| Error::invalid(format!("{} is not a number", quoted(digits))))
}

/// Converts as `CAST` does, but a literal that does not fit is a mistake and not null.
pub(crate) fn typed(expr: Expr, ty: Type, zone: &Zone) -> Result<Expr> {
    let converted = cast_in_zone(expr.clone(), ty, zone)?;
    match (expr.as_literal(), converted.as_literal()) {
        (Some(Value::String(text)), Some(Value::Null)) => {
            let example = if ty.is_time() { "; write it like '2024-05-01 10:00:00'" } else { "" };
            Err(Error::invalid(format!("{} is not a {ty}{example}", quoted(text))))
        }
        _ => Ok(converted),
    }
}

pub(crate) fn parameter(parameter: &Node, zone: &Zone) -> Result<Expr> {
    let Some(value) = parameter.get("value") else { return Ok(Expr::NULL) };
    if parameter.json["type"] == "ARRAY" {
        let array = Some(Value::simplest(value.json)).filter(|array| array.as_list().is_some());
        return array.map(Expr::literal).ok_or_else(|| value.error("an ARRAY must be a list of plain values"));
    }
    let ty = parameter.require("type")?.choice("parameter type", &TYPES)?;
    typed(Expr::literal(value.scalar()?), ty, zone).map_err(|error| value.locate(error))
}

/// Lengths and precisions have no effect, as in Druid.
pub(crate) fn data_type(data_type: &ast::DataType) -> Result<Type> {
    if let ast::DataType::Array(
        ast::ArrayElemTypeDef::SquareBracket(element, _) | ast::ArrayElemTypeDef::AngleBracket(element),
    ) = data_type
    {
        return self::data_type(element).map(Type::array_of);
    }
    let written = data_type.to_string();
    let name = match written.split('(').next().unwrap_or_default() {
        "DOUBLE PRECISION" => "DOUBLE",
        "NUMERIC" => "DECIMAL",
        "CHARACTER" | "CHARACTER VARYING" => "VARCHAR",
        name => name,
    };
    let found = TYPES.iter().find(|(known, _)| *known == name);
    found.map(|(_, ty)| *ty).ok_or_else(|| {
        Error::invalid(format!(
            "type {} is unknown or not implemented; use one of {}",
            quoted(&written),
            TYPES.map(|(name, _)| name).join(", ")
        ))
    })
}

/// Reads `INTERVAL '3' DAY` and `INTERVAL '1 02:30' DAY TO MINUTE`. As in Druid, a day is always 24 hours here.
pub(crate) fn interval(interval: &ast::Interval) -> Result<Period> {
    const UNITS: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
    let read = || {
        let text = interval.value.to_string().replace('\'', "");
        let text = text.trim();
        let (sign, counts) = text.strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
        let first = interval.leading_field.as_ref()?.to_string();
        let units = match &interval.last_field {
            Some(last) => UNITS
                .get(
                    UNITS.iter().position(|unit| *unit == first)?
                        ..=UNITS.iter().position(|unit| *unit == last.to_string())?,
                )?
                .to_vec(),
            None => vec![first.as_str()],
        };
        let counts: Vec<&str> = counts.split([' ', ':', '-']).collect();
        (counts.len() == units.len()).then_some(())?;
        counts.into_iter().zip(units).try_fold(Period::default(), |total, (count, unit)| {
            let count = sign
                * parse_double(count).filter(|count| *count < 1e9 && (count.fract() == 0.0 || unit == "SECOND"))?;
            let unit = Period::of_unit(unit).ok()?;
            let ms = if unit.months == 0 { (count * unit.mean_ms() as f64).round() as i64 } else { 0 };
            Some(Period { months: total.months + unit.months * count as i64, ms: total.ms + ms, ..total })
        })
    };
    read().ok_or_else(|| {
        Error::invalid(format!("{} is not an interval; write it like INTERVAL '3' DAY", quoted(&interval.to_string())))
    })
}
