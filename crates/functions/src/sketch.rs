//! Expressions that read, combine and make sketches. A null sketch counts as an empty one.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use ogham_sketches::{Encoding, Item, Reading, Recipe, SetOperation, bloom, tuple};
use ogham_types::{Error, Result, SketchKind, Type, Value, quoted};

use crate::nested::by_row;
use crate::{Expr, Kernel};

/// Java needs no padding, and ignores the bits that are left over.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub fn decode_base64(text: &str) -> Result<Vec<u8>> {
    BASE64.decode(text).map_err(|_| Error::invalid(format!("{} is not Base64", quoted(text))))
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}

/// Tells apart two calls of one name that have something compiled in.
fn tag(settings: impl std::fmt::Debug) -> Expr {
    Expr::literal(format!("{settings:?}"))
}

pub fn empty(recipe: &Recipe) -> Expr {
    Expr::Literal { value: Value::Bytes(recipe.start().to_bytes().into()), ty: Type::Sketch(recipe.kind) }
}

impl Expr {
    /// This as a sketch of one kind. Text is taken to be Base64.
    pub fn into_sketch(self, kind: SketchKind) -> Result<Self> {
        if self.ty() != Type::String {
            return self.cast(Type::Sketch(kind));
        }
        let decode = |row: &[Value]| {
            Ok(row[0].as_str().map(decode_base64).transpose()?.map(|bytes| Value::Bytes(bytes.into())).into())
        };
        self.as_literal().map(|text| decode(std::slice::from_ref(text))).transpose()?;
        Ok(by_row("from_base64", vec![self], Type::Sketch(kind), decode))
    }

    pub fn into_base64(self) -> Self {
        by_row("to_base64", vec![self], Type::String, |row| Ok(bytes(&row[0]).map(|bytes| BASE64.encode(bytes)).into()))
    }

    /// Asks something of a sketch.
    pub fn read(self, reading: Reading) -> Result<Self> {
        let kind = self.ty().sketch().ok_or_else(|| Error::invalid(format!("it takes a sketch, not {}", self.ty())))?;
        let (ty, empty) = (reading.ty(kind)?, Recipe::of(kind).start().to_bytes());
        Ok(by_row("read_sketch", vec![self, tag(&reading)], ty, move |row| {
            reading.of(kind, bytes(&row[0]).unwrap_or(&empty))
        }))
    }

    /// How many distinct values a sketch has seen, as a double, or rounded to a long.
    pub fn estimate(self, is_rounded: bool) -> Result<Self> {
        let estimate = self.read(Reading::Estimate)?;
        if is_rounded {
            estimate.arithmetic(crate::Arithmetic::Add, Self::literal(0.5))?.cast(Type::Long)
        } else {
            Ok(estimate)
        }
    }

    /// The value and the time that a stored first or last value holds, if this is one.
    pub fn timed_parts(&self) -> Option<[Self; 2]> {
        let kind = self.ty().sketch()?;
        let part = |name, ty, pick: fn((i64, Value)) -> Value| {
            by_row(name, vec![self.clone()], ty, move |row| {
                let malformed = || Error::invalid(format!("the bytes are no {}", kind.name()));
                Ok(bytes(&row[0])
                    .map(|bytes| kind.read_timed(bytes).ok_or_else(malformed))
                    .transpose()?
                    .map(pick)
                    .into())
            })
        };
        Some([
            part("timed_value", kind.timed_type()?, |(_, value)| value),
            part("timed_time", Type::Timestamp, |(time, _)| time.into()),
        ])
    }
}

/// The mean, from the bytes of a sum and a count.
pub fn mean(parts: Expr) -> Expr {
    by_row("mean_of_parts", vec![parts], Type::Double, |row| {
        let Some((&[sum, count], [])) = bytes(&row[0]).map(<[u8]>::as_chunks) else { return Ok(Value::Null) };
        Ok((f64::from_be_bytes(sum) / i64::from_be_bytes(count).max(1) as f64).into())
    })
}

pub fn combine(operation: SetOperation, recipe: Recipe, sketches: Vec<Expr>) -> Result<Expr> {
    if sketches.is_empty() {
        return Err(Error::invalid("it takes one sketch or more"));
    }
    let sketches = sketches.into_iter().map(|sketch| sketch.into_sketch(recipe.kind));
    let args = [Ok(tag((operation, recipe)))].into_iter().chain(sketches).collect::<Result<_>>()?;
    Ok(by_row("combine_sketches", args, Type::Sketch(recipe.kind), move |row| {
        Ok(Value::Bytes(operation.apply(&recipe, &row[1..].iter().map(bytes).collect::<Vec<_>>())?.into()))
    }))
}

pub fn t_test(left: Expr, right: Expr) -> Result<Expr> {
    let args = vec![left.into_sketch(SketchKind::Tuple)?, right.into_sketch(SketchKind::Tuple)?];
    Ok(by_row("t_test", args, Type::Double.array_of(), |row| {
        bytes(&row[0]).zip(bytes(&row[1])).map_or(Ok(Value::Null), |(left, right)| tuple::t_test(left, right))
    }))
}

/// The types that sketches hash: strings and numbers.
pub(crate) fn hashable(value: Expr) -> Result<Expr> {
    match value.ty() {
        Type::Null => value.cast(Type::String),
        Type::Boolean => value.cast(Type::Long),
        ty if ty.is_nested() || ty.sketch().is_some() => {
            Err(Error::invalid(format!("a value of type {ty} cannot go into this sketch; give a string or a number")))
        }
        _ => Ok(value),
    }
}

fn item(value: &Value, ty: Type) -> Item<'_> {
    match *value {
        Value::String(ref text) => Item::Text(text),
        Value::Long(long) => Item::Long(long),
        Value::Double(float) if ty == Type::Float => Item::Float(float as f32),
        Value::Double(double) => Item::Double(double),
        _ => Item::Null,
    }
}

/// Whether a Bloom filter may hold the value. It is never unknown, since a filter may hold null.
pub fn bloom_test(value: Expr, filter: Expr) -> Result<Expr> {
    let (value, filter) = (hashable(value)?, filter.into_sketch(SketchKind::Bloom)?);
    filter.as_literal().and_then(bytes).map(|filter| bloom::may_hold(filter, Item::Null)).transpose()?;
    let ty = value.ty();
    Ok(by_row("bloom_filter_test", vec![value, filter], Type::Boolean, move |row| {
        bytes(&row[1]).map_or(Ok(false), |filter| bloom::may_hold(filter, item(&row[0], ty))).map(Value::from)
    }))
}

/// A Bloom filter or a `hyperUnique` with one more value, or another of its kind, in it.
pub fn with_value(kind: SketchKind, value: Expr, sketch: Expr) -> Result<Expr> {
    let value = if value.ty() == Type::Sketch(kind) { value } else { hashable(value)? };
    let (ty, recipe) = (value.ty(), Recipe::of(kind).with_encoding(Encoding::Utf16));
    Ok(by_row("add_to_sketch", vec![value, sketch.into_sketch(kind)?], Type::Sketch(kind), move |row| {
        let mut sketch = recipe.start();
        match bytes(&row[1]) {
            Some(filter) if kind == SketchKind::Bloom => sketch = bloom::resume(filter)?,
            earlier => earlier.into_iter().try_for_each(|earlier| sketch.merge(earlier))?,
        }
        match bytes(&row[0]) {
            Some(other) => sketch.merge(other)?,
            None => sketch.add(item(&row[0], ty)),
        }
        Ok(Value::Bytes(sketch.to_bytes().into()))
    }))
}

const HASH: &str = "sketch_hash";

impl Expr {
    /// For what a sketch keeps of a column's strings: the name of the hash function.
    pub fn as_hash_of_column(&self) -> Option<&str> {
        let Self::Call { function: crate::Function::Kernel(kernel), args, .. } = self else { return None };
        (kernel.name == HASH && args[0].as_column().is_some()).then_some(&kernel.settings)
    }
}

/// What a sketch keeps of a string, if that is a short hash. A scan then hashes each dictionary entry once.
pub(crate) fn hash_of(text: &Expr, recipe: &Recipe) -> Option<Expr> {
    let (hash, encoding) = (recipe.hasher().filter(|_| text.ty() == Type::String)?, recipe.encoding);
    let kernel = Kernel::new(HASH, move |args: &[ArrayRef]| {
        let hashes = args[0].as_string::<i32>().iter().map(|text| hash(Item::Text(text?), encoding).map(i64::from));
        Ok(Arc::new(Int64Array::from_iter(hashes)))
    });
    Some(kernel.with_settings(format!("{:?} {encoding:?}", recipe.kind)).call(vec![text.clone()], Type::Long))
}
