//! Druid SQL: text to a plan, and rows to Druid's result formats.
//!
//! `sqlparser` gives the syntax tree. Names, types and coercions are Druid's, so the binder is our own.

mod call;
mod expr;
mod from;
mod literal;
mod parse;
mod query;
mod results;
mod scope;
mod select;

use ogham_functions::Expr;
use ogham_plan::{Output, QueryContext, Relation, Session};
use ogham_types::Result;
use ogham_types::json::Node;

pub use results::ResultFormat;

/// The body of a request to `/druid/v2/sql`.
pub struct SqlRequest<'a> {
    text: &'a str,
    parameters: Vec<Expr>,
    format: ResultFormat,
}

/// What binding one statement needs throughout.
struct Binder<'a> {
    session: &'a dyn Session,
    context: &'a QueryContext,
    parameters: &'a [Expr],
    /// The tables that `WITH` has named, the innermost last.
    named: Vec<(String, Relation)>,
    /// How much bigger the plan may grow by repeating those.
    nodes_left: usize,
    depth: usize,
}

impl<'a> SqlRequest<'a> {
    pub fn from_json(request: &Node<'a>, context: &QueryContext) -> Result<Self> {
        Ok(Self {
            text: request.required_str("query")?,
            parameters: request.list("parameters", |parameter| literal::parameter(parameter, &context.clock.zone))?,
            format: ResultFormat::from_json(request)?,
        })
    }

    pub fn run(&self, session: &dyn Session, context: &QueryContext, out: &mut Output) -> Result<()> {
        let query = parse::parse(self.text)?;
        let parameters = &self.parameters;
        let mut binder =
            Binder { session, context, parameters, named: Vec::new(), nodes_left: query::MAX_PLAN_NODES, depth: 0 };
        let Relation { plan, names } = binder.query(&query, true)?;
        let relation = Relation { plan: plan.limit(0, context.outer_limit), names };
        self.format.write(&relation.columns(), session.run(&relation.plan)?, &context.clock.zone, out)
    }
}
