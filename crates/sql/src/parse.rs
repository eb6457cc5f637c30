//! Text to a syntax tree, and places in the text.

use ogham_types::{Error, Place, Result};
use sqlparser::ast::{Expr, Ident, ObjectName, Query, Statement};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

/// Chains such as `a + b + c` nest without brackets, so their length is what bounds the depth of the tree.
const MAX_WORDS_AND_OPERATORS: usize = 100_000;
/// Druid's, whose syntax the parser does not know.
const OTHER_STATEMENTS: [Keyword; 4] = [Keyword::EXPLAIN, Keyword::INSERT, Keyword::REPLACE, Keyword::SET];
const MAX_NESTING: usize = 100;

pub(crate) fn parse(text: &str) -> Result<Box<Query>> {
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(|error| {
        Error::invalid(format!("SQL syntax: {}", error.message)).at(place(Span::new(error.location, error.location)))
    })?;
    let is_list_item = |token: &&TokenWithSpan| {
        use Token::*;
        matches!(
            token.token,
            Whitespace(_) | Comma | Number(..) | SingleQuotedString(_) | Placeholder(_) | LParen | RParen
        )
    };
    if tokens.iter().filter(|token| !is_list_item(token)).count() > MAX_WORDS_AND_OPERATORS {
        return Err(Error::limit(format!(
            "the SQL has over {MAX_WORDS_AND_OPERATORS} words and operators; use IN for long lists"
        )));
    }
    if let Some(Token::Word(verb)) =
        tokens.iter().map(|token| &token.token).find(|token| !matches!(token, Token::Whitespace(_)))
        && OTHER_STATEMENTS.contains(&verb.keyword)
    {
        return Err(Error::unsupported(format_args!("the statement [{}]", verb.value.to_uppercase())));
    }
    // Parameters are matched in the order of the text, which is not the order of binding.
    for (number, token) in tokens.iter_mut().filter(|token| token.token == Token::Placeholder("?".into())).enumerate() {
        token.token = Token::Placeholder(format!("?{}", number + 1));
    }
    let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    let mut parser = Parser::new(&GenericDialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let mut statements = parser.parse_statements().map_err(|error| syntax_error(error, end))?;
    match (statements.pop(), statements.is_empty()) {
        (Some(Statement::Query(query)), true) => Ok(query),
        (None, _) => Err(Error::invalid("the query is empty")),
        (Some(_), false) => Err(Error::unsupported("more than one statement in a request")),
        (Some(_), true) => {
            let verb = text.split_whitespace().next().unwrap_or_default().to_uppercase();
            Err(Error::unsupported(format_args!("the statement {}", ogham_types::quoted(&verb))))
        }
    }
}

fn syntax_error(error: ParserError, end: Location) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return Error::limit(format!("the SQL is nested over {MAX_NESTING} levels deep"));
    };
    let located = message.rsplit_once(" at Line: ").and_then(|(message, location)| {
        let (line, column) = location.split_once(", Column: ")?;
        Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, location) = located.unwrap_or((&message, end));
    Error::invalid(format!("SQL syntax: {message}")).at(place(Span::new(location, location)))
}

fn place(Span { start, end }: Span) -> Place {
    Place {
        line: start.line,
        column: start.column,
        end_line: end.line,
        end_column: end.column.saturating_sub(1).max(start.column),
    }
}

/// Points an error at a span, if the parser kept one.
pub(crate) fn at(error: Error, span: Span) -> Error {
    if span == Span::empty() { error } else { error.at(place(span)) }
}

pub(crate) fn idents(name: &ObjectName) -> Vec<&Ident> {
    name.0.iter().filter_map(|part| part.as_ident()).collect()
}

pub(crate) fn span_of<'a>(idents: impl IntoIterator<Item = &'a Ident>) -> Span {
    Span::union_iter(idents.into_iter().map(|ident| ident.span))
}

/// The first name or literal of an expression.
pub(crate) fn start_of(expr: &Expr) -> Span {
    use std::ops::ControlFlow::{Break, Continue};
    let found = sqlparser::ast::visit_expressions(expr, |expr| match expr {
        Expr::Identifier(ident) => Break(ident.span),
        Expr::CompoundIdentifier(idents) => Break(span_of(idents)),
        Expr::Function(function) => Break(span_of(idents(&function.name))),
        Expr::Value(value) => Break(value.span),
        Expr::TypedString(typed) => Break(typed.value.span),
        _ => Continue(()),
    });
    found.break_value().unwrap_or(Span::empty())
}

/// Refuses the first of these clauses that is present.
pub(crate) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}
