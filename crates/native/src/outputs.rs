//! The columns of a grouping's result. An aggregator has two values: the one that it keeps, and what that is finished to.

use ogham_functions::{Comparison, Expr};
use ogham_sketches::Reading;
use ogham_types::json::Node;
use ogham_types::{Lookups, Result, SketchKind, Type};
use serde_json::Value as Json;

use crate::aggregators::finished;
use crate::dimension::call;
use crate::table::Table;

pub(crate) struct Stages {
    pub raw: Expr,
    pub finished: Expr,
    /// What it sorts by, if not by itself.
    pub order: Option<Result<Vec<Expr>>>,
}

pub(crate) struct Outputs {
    /// What `having` and expressions read.
    pub finished: Table,
    /// In the same order: what the result has.
    pub shown: Vec<Expr>,
    stages: Vec<Stages>,
}

impl From<Expr> for Stages {
    fn from(value: Expr) -> Self {
        Self { raw: value.clone(), finished: value, order: None }
    }
}

impl Stages {
    /// Puts finite numbers above all others.
    pub fn with_numbers_first(self) -> Result<Self> {
        let size = call("ABS", vec![self.finished.clone().cast(Type::Double)?])?;
        let is_finite = size.compare(Comparison::Less, Expr::literal(f64::INFINITY))?;
        Ok(Self { order: Some(Ok(vec![is_finite, self.finished.clone()])), ..self })
    }
}

/// Where a plain value is needed, a sketch is what its aggregator gives by default.
pub(crate) fn as_value(value: Expr) -> Result<Expr> {
    finished(value, &Node::root(&Json::Null))
}

impl Outputs {
    pub fn new(lookups: &Lookups) -> Self {
        Self { finished: Table::new(Vec::new(), Vec::new(), lookups), shown: Vec::new(), stages: Vec::new() }
    }

    pub fn add(&mut self, node: &Node, name: &str, stages: Stages, shows_raw: bool) -> Result<()> {
        self.finished.add(node, name, stages.finished.clone())?;
        self.shown.push(if shows_raw { &stages.raw } else { &stages.finished }.clone());
        self.stages.push(stages);
        Ok(())
    }

    /// The output that `name` names, which must exist.
    pub fn named(&self, name: &Node) -> Result<&Stages> {
        self.finished.position(name).map(|position| &self.stages[position])
    }

    /// Sketches sort by how much they hold.
    pub fn order(&self, name: &Node) -> Result<Vec<Expr>> {
        let Stages { raw, finished, order } = self.named(name)?;
        let key = match raw.ty().sketch() {
            Some(_) if finished.ty().is_number() => Ok(finished.clone()),
            Some(SketchKind::HyperUnique | SketchKind::Hll | SketchKind::Theta | SketchKind::Tuple) => {
                raw.clone().estimate(false)
            }
            Some(kind) if kind.timed_type().is_none() => raw.clone().read(Reading::Count),
            _ => Ok(finished.clone()),
        };
        order.clone().unwrap_or(key.map(|key| vec![key])).map_err(|error| name.locate(error))
    }
}
