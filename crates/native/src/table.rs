//! Named columns, and the dimension specs that pick from them.

use ogham_functions::Expr;
use ogham_functions::library::SortOrder;
use ogham_types::json::Node;
use ogham_types::{Lookups, Result, TIME_COLUMN, Type, did_you_mean, quoted};

use crate::expression::{Expression, as_values};

#[derive(Clone)]
pub(crate) struct Table {
    pub names: Vec<String>,
    pub exprs: Vec<Expr>,
    pub lookups: Lookups,
}

pub(crate) const VALUE_TYPES: [(&str, Type); 4] =
    [("STRING", Type::String), ("LONG", Type::Long), ("FLOAT", Type::Float), ("DOUBLE", Type::Double)];

impl Table {
    pub fn new(names: Vec<String>, exprs: Vec<Expr>, lookups: &Lookups) -> Self {
        Self { names, exprs, lookups: lookups.clone() }
    }

    pub fn find(&self, name: &str) -> Option<Expr> {
        self.names.iter().position(|known| known == name).map(|index| self.exprs[index].clone())
    }

    /// A stored column. In a native query, one that does not exist is null.
    pub fn column(&self, name: &str) -> Expr {
        self.find(name).unwrap_or(Expr::null(Type::String))
    }

    /// Reads an `expression`, and any `outputType`.
    pub fn expression(&self, node: &Node) -> Result<Expr> {
        let value = node
            .require("expression")?
            .parsed(|text| Expression::parse(text)?.bind(&|name| self.column(name), &self.lookups))?;
        match node.optional("outputType", |ty| ty.parsed(Type::named))? {
            Some(Type::String) => as_values(value).cast(Type::String),
            Some(ty) => value.cast(ty),
            None if value.ty().is_time() => value.cast(Type::Long),
            None => Ok(value),
        }
        .map_err(|error| node.locate(error))
    }

    /// Reads the text of an expression as a test.
    pub fn test(&self, text: &Node) -> Result<Expr> {
        text.parsed(|text| Expression::parse(text)?.bind_test(&|name| self.column(name), &self.lookups))
    }

    /// Adds a column, or puts it in the place of one with its name.
    pub fn set(&mut self, node: &Node, name: &str, value: Expr) -> Result<()> {
        match self.names.iter().position(|known| known == name) {
            Some(0) => return Err(node.error(format_args!("a virtual column cannot be named {TIME_COLUMN}"))),
            Some(index) => self.exprs[index] = value,
            None => self.add(node, name, value)?,
        }
        Ok(())
    }

    pub fn time(&self) -> Expr {
        self.column(TIME_COLUMN)
    }

    /// The result column that `name` names, which must exist.
    pub fn output(&self, name: &Node) -> Result<Expr> {
        self.position(name).map(|position| self.exprs[position].clone())
    }

    pub fn position(&self, name: &Node) -> Result<usize> {
        let text = name.str()?;
        self.names.iter().position(|known| known == text).ok_or_else(|| {
            let hint = did_you_mean(text, self.names.iter().map(String::as_str));
            name.error(format_args!(
                "{} is not a dimension, aggregator or post-aggregator of this query{hint}",
                quoted(text)
            ))
        })
    }

    /// Adds a result column, whose name must be new.
    pub fn add(&mut self, node: &Node, name: &str, expr: Expr) -> Result<()> {
        if self.find(name).is_some() {
            return Err(node.error(format_args!("the name {} is used twice; give each output its own", quoted(name))));
        }
        self.names.push(name.to_owned());
        self.exprs.push(expr);
        Ok(())
    }
}

/// Reads a sort order, given by name or as an object with a `type`.
pub(crate) fn sort_order(parent: &Node, key: &str) -> Result<SortOrder> {
    use SortOrder::*;
    let Some(node) = parent.get(key) else { return Ok(Lexicographic) };
    let name = if node.json.is_object() { node.require("type")? } else { node };
    name.choice(
        "sort order",
        &[
            ("lexicographic", Lexicographic),
            ("numeric", Numeric),
            ("alphanumeric", Alphanumeric),
            ("strlen", Strlen),
            ("version", Version),
        ],
    )
}

/// Expressions that sort a dimension in this order. Druid sorts numbers as text unless told otherwise.
pub(crate) fn order_keys(dimension: Expr, order: SortOrder) -> Result<Vec<Expr>> {
    if order == SortOrder::Numeric && dimension.ty().is_number() { Ok(vec![dimension]) } else { order.keys(dimension) }
}
