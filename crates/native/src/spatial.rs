//! The `spatial` filter. A point is a string of numbers with commas between, which are read as floats.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use ogham_functions::{Expr, Kernel};
use ogham_types::json::Node;
use ogham_types::number::parse_double;
use ogham_types::{Result, Type};

const EARTH_RADIUS_METERS: f64 = 6_371_000.0;
const UNITS: [(&str, Option<f64>); 4] =
    [("euclidean", None), ("meters", Some(1.0)), ("kilometers", Some(1000.0)), ("miles", Some(1609.344))];

#[derive(Debug)]
enum Shape {
    Box {
        min: Vec<f64>,
        max: Vec<f64>,
    },
    Ball {
        center: Vec<f64>,
        radius: f64,
    },
    /// The coordinates are a latitude and a longitude.
    Cap {
        center: Vec<f64>,
        meters: f64,
    },
    Polygon(Vec<(f64, f64)>),
}

pub(crate) fn is_within(point: Expr, bound: &Node) -> Result<Expr> {
    let shape = Shape::from_json(bound)?;
    let settings = format!("{shape:?}");
    let holds = move |text: &str| {
        let point: Option<Vec<f64>> = text.split(',').map(|part| parse_double(part.trim()).map(as_float)).collect();
        point.is_some_and(|point| shape.holds(&point))
    };
    let kernel =
        Kernel::new("spatial", move |args| Ok(Arc::new(BooleanArray::from_unary(args[0].as_string::<i32>(), &holds))));
    Ok(kernel.with_settings(settings).call(vec![point.cast(Type::String)?], Type::Boolean))
}

fn as_float(value: f64) -> f64 {
    f64::from(value as f32)
}

impl Shape {
    fn from_json(node: &Node) -> Result<Self> {
        let numbers = |key| {
            node.require(key)?.items().iter().map(|number| number.double().map(as_float)).collect::<Result<Vec<_>>>()
        };
        let paired = |first, second, least: usize| match (numbers(first)?, numbers(second)?) {
            (a, b) if a.len() == b.len() && a.len() >= least => Ok((a, b)),
            _ => {
                Err(node
                    .error(format_args!("[{first}] and [{second}] must be equally long, with {least} or more numbers")))
            }
        };
        match node.required_str("type")? {
            "rectangular" => paired("minCoords", "maxCoords", 1).map(|(min, max)| Self::Box { min, max }),
            "polygon" => {
                paired("abscissa", "ordinate", 3).map(|(xs, ys)| Self::Polygon(xs.into_iter().zip(ys).collect()))
            }
            "radius" => {
                let (center, radius) = (numbers("coords")?, as_float(node.require("radius")?.double()?));
                match node.optional("radiusUnit", |unit| unit.choice("unit", &UNITS))?.flatten() {
                    _ if center.len() < 2 => Err(node.error("[coords] needs two or more numbers")),
                    Some(meters) => Ok(Self::Cap { center, meters: radius * meters }),
                    None => Ok(Self::Ball { center, radius }),
                }
            }
            other => Err(node.unknown("bound type", other, &["rectangular", "radius", "polygon"])),
        }
    }

    /// The border is inside.
    fn holds(&self, point: &[f64]) -> bool {
        match (self, point) {
            (Self::Box { min, max }, _) => {
                point.len() >= min.len()
                    && min.iter().zip(max).zip(point).all(|((min, max), at)| (min..=max).contains(&at))
            }
            (Self::Ball { center, radius }, _) => {
                let squares: f64 = center.iter().zip(point).map(|(a, b)| as_float(a - b).powi(2)).sum();
                point.len() >= center.len() && squares <= radius * radius
            }
            (Self::Cap { center, meters }, &[latitude, longitude, ..]) => {
                let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
                let narrowing = latitude.to_radians().cos() * center[0].to_radians().cos();
                let whole = haversine(latitude - center[0]) + narrowing * haversine(longitude - center[1]);
                2.0 * EARTH_RADIUS_METERS * whole.sqrt().min(1.0).asin() <= *meters
            }
            (Self::Polygon(corners), &[x, y, ..]) => {
                let mut is_inside = false;
                for (&(x0, y0), &(x1, y1)) in corners.iter().zip(corners.iter().cycle().skip(1)) {
                    let side = (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0);
                    if side == 0.0 && (x - x0) * (x - x1) <= 0.0 && (y - y0) * (y - y1) <= 0.0 {
                        return true;
                    }
                    is_inside ^= (y0 > y) != (y1 > y) && (side > 0.0) == (y1 > y0);
                }
                is_inside
            }
            _ => false,
        }
    }
}
