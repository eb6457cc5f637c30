//! `OVER`, and named windows.

use ogham_functions::window::{Frame, FrameUnit, WindowFunction};
use ogham_functions::{Expr, position_or_push};
use ogham_plan::{Plan, SortKey, Window};
use ogham_types::{Error, Result, quoted};
use sqlparser::ast::{
    self, Ident, NamedWindowExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};

use crate::scope::{Scope, WINDOWS};
use crate::{Binder, literal};

impl Binder<'_> {
    /// Returns what stands for the result of the function that `bind` makes.
    pub fn over(
        &mut self,
        over: &WindowType,
        scope: &mut Scope,
        bind: impl FnOnce(&mut Self, &mut Scope, Frame) -> Result<WindowFunction>,
    ) -> Result<Expr> {
        let misplaced = || {
            Error::invalid(
                "a window function can be used only in the select list, QUALIFY and ORDER BY, and not inside another",
            )
        };
        let mut windows = scope.windows.take().ok_or_else(misplaced)?;
        let aliases = std::mem::take(&mut scope.aliases);
        scope.aliases = aliases.iter().filter(|(name, _)| scope.column(name).is_none()).cloned().collect();
        let spec = match over {
            WindowType::WindowSpec(spec) => completed(spec, &scope.named_windows)?,
            WindowType::NamedWindow(name) => named(name, &scope.named_windows)?,
        };
        let partition = self.exprs(&spec.partition_by, scope)?;
        let order = self.sort_keys(&spec.order_by, None, scope)?;
        let frame = self.frame(spec.window_frame.as_ref(), &order)?;
        let function = bind(self, scope, frame)?;
        let ty = function.ty();
        let number = position_or_push(&mut windows, Window { partition, order, functions: vec![function] });
        (scope.windows, scope.aliases) = (Some(windows), aliases);
        Ok(Expr::column(WINDOWS + number, ty))
    }

    fn frame(&mut self, frame: Option<&WindowFrame>, order: &[SortKey]) -> Result<Frame> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let Some(frame) = frame else { return Ok(Frame { unit: FrameUnit::Peers, start: None, end: Some(0.0) }) };
        let (start, end) = match (&frame.start_bound, &frame.end_bound) {
            (Following(None), Some(_)) | (_, Some(Preceding(None))) => {
                return Err(Error::invalid(
                    "a frame cannot start at UNBOUNDED FOLLOWING, or end at UNBOUNDED PRECEDING",
                ));
            }
            (start, Some(end)) => (start, end),
            (end @ Following(_), None) => (&CurrentRow, end),
            (start, None) => (start, &CurrentRow),
        };
        let is_range = frame.units == WindowFrameUnits::Range;
        let mut offset = |bound: &WindowFrameBound| match bound {
            CurrentRow => Ok(Some(0.0)),
            Preceding(distance) => {
                distance.as_deref().map(|distance| self.distance(distance, is_range).map(|far| -far)).transpose()
            }
            Following(distance) => distance.as_deref().map(|distance| self.distance(distance, is_range)).transpose(),
        };
        let (start, end) = (offset(start)?, offset(end)?);
        let unit = match (frame.units, order) {
            (WindowFrameUnits::Rows, _) => FrameUnit::Rows,
            _ if !is_range || [start, end].iter().flatten().all(|offset| *offset == 0.0) => FrameUnit::Peers,
            (_, [key]) if key.expr.ty().is_number() || key.expr.ty().is_time() => {
                FrameUnit::Values { is_descending: key.is_descending }
            }
            _ => return Err(Error::invalid("RANGE with an offset needs ORDER BY one number or time; use ROWS")),
        };
        Ok(Frame { unit, start, end })
    }

    fn distance(&mut self, source: &ast::Expr, is_range: bool) -> Result<f64> {
        let distance = match source {
            ast::Expr::Interval(interval) if is_range => Some(literal::interval(interval)?)
                .filter(|period| period.months == 0)
                .map(|period| period.mean_ms() as f64),
            _ => self.expr(source, &mut Scope::default())?.as_literal().and_then(|value| value.as_double()),
        };
        distance.filter(|far| *far >= 0.0 && (is_range || far.fract() == 0.0)).ok_or_else(|| {
            Error::invalid(format!(
                "the offset [{source}] must be a literal of 0 or more; an interval may be in weeks at most"
            ))
        })
    }
}

/// A definition may build only on those before it.
fn named(name: &Ident, definitions: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let position = definitions.iter().position(|definition| definition.0.value == name.value);
    let position = position
        .ok_or_else(|| Error::invalid(format!("window {} is not defined; add it to WINDOW", quoted(&name.value))))?;
    match &definitions[position].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &definitions[..position]),
        NamedWindowExpr::WindowSpec(spec) => completed(spec, &definitions[..position]),
    }
}

fn completed(spec: &WindowSpec, definitions: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(base) = spec.window_name.as_ref().map(|name| named(name, definitions)).transpose()? else {
        return Ok(spec.clone());
    };
    if !spec.partition_by.is_empty() || !(spec.order_by.is_empty() || base.order_by.is_empty()) {
        return Err(Error::invalid("a window that builds on another may add only an order that it lacks, and a frame"));
    }
    let (order_by, window_frame) =
        ([base.order_by, spec.order_by.clone()].concat(), spec.window_frame.clone().or(base.window_frame));
    Ok(WindowSpec { window_name: None, partition_by: base.partition_by, order_by, window_frame })
}

/// Adds the windows' results to a plan, sorting once for those that are alike, and returns the column of each.
/// Rows that tie in a window's order go by `tie_breakers`.
pub(crate) fn apply(mut plan: Plan, windows: &[Window], tie_breakers: &[Expr]) -> Result<(Plan, Vec<Expr>)> {
    let mut results = vec![Expr::NULL; windows.len()];
    for (first, window) in windows.iter().enumerate() {
        let is_alike = |other: &Window| (&other.partition, &other.order) == (&window.partition, &window.order);
        if !windows[..first].iter().any(is_alike) {
            let members: Vec<usize> = (first..windows.len()).filter(|&other| is_alike(&windows[other])).collect();
            let functions = members.iter().flat_map(|&member| windows[member].functions.clone()).collect();
            plan = plan.window(Window { functions, ..window.clone() }, tie_breakers)?;
            members
                .iter()
                .rev()
                .zip(plan.columns().into_iter().rev())
                .for_each(|(&member, column)| results[member] = column);
        }
    }
    Ok((plan, results))
}
