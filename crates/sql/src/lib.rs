//! Druid SQL: text to a plan, and rows to Druid's result formats.
//!
//! `sqlparser` gives the syntax tree. Names, types and coercions are Druid's, so the binder is our own.

mod call;
mod dialect;
mod explain;
mod expr;
mod external;
mod from;
mod grouping;
mod insert;
mod literal;
mod parse;
mod pivot;
mod query;
mod results;
mod scope;
mod select;
mod set;
mod spelling;
mod subquery;
mod window;

use std::collections::BTreeSet;
use std::time::Instant;

use ogham_functions::Expr;
use ogham_plan::{Insert, Output, QueryContext, Relation, Session};
use ogham_types::json::Node;
use ogham_types::{Error, Result};

pub use external::masked;
pub use parse::settings;
pub use results::ResultFormat;
use sqlparser::ast::Ident;

use crate::parse::Purpose;

const MAX_PLAN_NODES: usize = 200_000;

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
    /// How much bigger the plan may grow by repeating parts of itself.
    nodes_left: usize,
    depth: usize,
    /// The name that was last not found, which may belong to a query further out.
    missing: Option<Vec<Ident>>,
    datasources: BTreeSet<String>,
    /// How many queries are being bound, one inside another.
    queries: usize,
    /// Whether the outermost query gives what its aggregates keep.
    keeps_states: bool,
}

impl Binder<'_> {
    fn spend(&mut self, nodes: usize) -> Result<()> {
        let too_large = || {
            Error::limit(format!(
                "the query expands to over {MAX_PLAN_NODES} steps and expressions; use fewer joins, subqueries, grouping sets or tables of WITH"
            ))
        };
        self.nodes_left = self.nodes_left.checked_sub(nodes).ok_or_else(too_large)?;
        Ok(())
    }
}

impl<'a> SqlRequest<'a> {
    pub fn from_json(request: &Node<'a>, context: &QueryContext) -> Result<Self> {
        Ok(Self {
            text: request.required_str("query")?,
            parameters: request
                .list("parameters", |parameter| literal::parameter(parameter, &context.environment.zone))?,
            format: ResultFormat::from_json(request)?,
        })
    }

    fn binder(&'a self, session: &'a dyn Session, context: &'a QueryContext) -> Binder<'a> {
        Binder {
            session,
            context,
            parameters: &self.parameters,
            named: Vec::new(),
            nodes_left: MAX_PLAN_NODES,
            depth: 0,
            missing: None,
            datasources: BTreeSet::new(),
            queries: 0,
            keeps_states: false,
        }
    }

    /// Plans an `INSERT` or a `REPLACE`.
    pub fn insert(&self, session: &dyn Session, context: &QueryContext) -> Result<Insert> {
        let (query, Some(clauses), Purpose::Run) = parse::parse(self.text)? else {
            return Err(Error::invalid(
                "only INSERT and REPLACE run as tasks; post any other statement to /druid/v2/sql, or a long one to /druid/v2/sql/statements",
            ));
        };
        Binder { keeps_states: !context.finalizes_aggregates, ..self.binder(session, context) }.insert(&query, &clauses)
    }

    pub fn is_insert(&self) -> Result<bool> {
        Ok(matches!(parse::parse(self.text)?, (_, Some(_), Purpose::Run)))
    }

    pub fn run(&self, session: &dyn Session, context: &QueryContext, out: &mut Output) -> Result<()> {
        let relation = self.plan(session, context)?;
        self.format.write(&relation.columns(), session.run(&relation.plan)?, session, context, out)
    }

    /// Plans a statement that gives rows.
    pub fn plan(&self, session: &dyn Session, context: &QueryContext) -> Result<Relation> {
        let (started, (query, clauses, purpose)) = (Instant::now(), parse::parse(self.text)?);
        let mut binder = self.binder(session, context);
        let Relation { mut plan, names } = match (clauses, purpose) {
            (None, _) => binder.query(&query, true)?,
            (Some(clauses), Purpose::Explain) => binder.insert(&query, &clauses)?.relation,
            _ => return Err(Error::invalid("INSERT and REPLACE run as tasks; post them to /druid/v2/sql/task")),
        };
        if context.finalizes_sketches {
            let outputs = plan.columns().into_iter().map(ogham_functions::library::finalized).collect::<Result<_>>()?;
            plan = plan.project(outputs)?;
        }
        let mut relation = Relation { plan: plan.limit(0, context.outer_limit).pruned()?, names };
        if purpose != Purpose::Run {
            relation = explain::explain(
                &relation,
                &binder.datasources,
                session,
                (purpose == Purpose::Analyze).then_some(started),
            )?;
        }
        Ok(relation)
    }
}
