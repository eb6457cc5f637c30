//! The parts of the parser's syntax that Druid has, and a bound on the parser's work.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::Expr;
use sqlparser::dialect::{Dialect, GenericDialect};
use sqlparser::parser::{Parser, ParserError};

/// The parser tries alternatives in turn, which takes exponential time on a mistake inside nested expressions.
const STEPS_PER_TOKEN: usize = 32;

#[derive(Debug)]
pub(crate) struct Druid {
    steps_left: Cell<usize>,
}

impl Druid {
    pub fn for_tokens(count: usize) -> Self {
        Self { steps_left: Cell::new(10_000 + count * STEPS_PER_TOKEN) }
    }

    pub fn has_given_up(&self) -> bool {
        self.steps_left.get() == 0
    }
}

macro_rules! allow {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Druid {
    /// Some syntax is kept for dialects that the parser knows.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, char: char) -> bool {
        GenericDialect.is_identifier_start(char)
    }

    fn is_identifier_part(&self, char: char) -> bool {
        GenericDialect.is_identifier_part(char)
    }

    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        self.steps_left.set(self.steps_left.get().saturating_sub(1));
        self.has_given_up().then_some(Err(ParserError::RecursionLimitExceeded))
    }

    allow! {
        allow_extract_custom allow_extract_single_quotes supports_array_typedef_with_brackets
        supports_comma_separated_trim supports_filter_during_aggregation supports_group_by_expr supports_limit_comma
        supports_nested_comments supports_parens_around_table_factor supports_unicode_string_literal
        supports_values_as_table_factor supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}
