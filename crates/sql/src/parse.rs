//! Text to a syntax tree, and places in the text.

use ogham_types::{Error, Place, Result};
use serde_json::Value as Json;
use sqlparser::ast::{Expr, Ident, ObjectName, Query, Statement};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use crate::dialect::Druid;
use crate::insert::{self, Clauses};
use crate::spelling::{keyword, respell};

/// Chains such as `a + b + c` nest without brackets, so their length is what bounds the depth of the tree.
const MAX_WORDS_AND_OPERATORS: usize = 100_000;
const MAX_NESTING: usize = 100;
/// The parser goes down several of its own levels for one of ours.
const MAX_PARSER_DEPTH: usize = 6 * MAX_NESTING;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Run,
    Explain,
    Analyze,
}

pub(crate) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(|error| {
        Error::invalid(format!("SQL syntax: {}", error.message)).at(place(Span::new(error.location, error.location)))
    })?;
    Ok(respell(tokens))
}

/// The context keys that `SET` statements before the query give.
pub fn settings(text: &str) -> Result<Vec<(String, Json)>> {
    let start = text.trim_start().as_bytes();
    let may_have_some = start.get(..3).is_some_and(|word| word.eq_ignore_ascii_case(b"SET"))
        || (start.starts_with(b"--") || start.starts_with(b"/*")) && text.contains(';');
    if may_have_some { take_settings(&mut tokenize(text)?) } else { Ok(Vec::new()) }
}

fn take_settings(tokens: &mut Vec<TokenWithSpan>) -> Result<Vec<(String, Json)>> {
    let (mut settings, mut taken) = (Vec::new(), 0);
    for statement in tokens
        .split_inclusive(|token| token.token == Token::SemiColon)
        .take_while(|statement| keyword(&statement[0].token) == Keyword::SET)
    {
        let words: Vec<&Token> = statement.iter().map(|token| &token.token).collect();
        let setting = match words[..] {
            [_, Token::Word(key), Token::Eq, Token::SingleQuotedString(text), Token::SemiColon] => {
                Some((key, text.as_str().into()))
            }
            [_, Token::Word(key), Token::Eq, ref value @ .., Token::SemiColon] => {
                let text: String = value.iter().map(ToString::to_string).collect();
                serde_json::from_str(&text.to_lowercase())
                    .ok()
                    .filter(|value: &Json| value.is_number() || value.is_boolean() || value.is_null())
                    .map(|value| (key, value))
            }
            _ => None,
        };
        let (key, value) = setting
            .ok_or_else(|| at(Error::invalid("write SET key = literal; before the query"), statement[0].span))?;
        settings.push((key.value.clone(), value));
        taken += statement.len();
    }
    tokens.drain(..taken);
    Ok(settings)
}

fn take_purpose(tokens: &mut Vec<TokenWithSpan>) -> Purpose {
    let (purpose, count) = match tokens.iter().take(3).map(|token| keyword(&token.token)).collect::<Vec<_>>()[..] {
        [Keyword::EXPLAIN, Keyword::PLAN, Keyword::FOR] => (Purpose::Explain, 3),
        [Keyword::EXPLAIN, Keyword::ANALYZE, ..] => (Purpose::Analyze, 2),
        [Keyword::EXPLAIN, ..] => (Purpose::Explain, 1),
        _ => (Purpose::Run, 0),
    };
    tokens.drain(..count);
    purpose
}

/// An `INSERT` or a `REPLACE` has clauses around its query.
pub(crate) fn parse(text: &str) -> Result<(Box<Query>, Option<Clauses>, Purpose)> {
    let mut tokens = tokenize(text)?;
    take_settings(&mut tokens)?;
    let purpose = take_purpose(&mut tokens);
    check_size(&tokens)?;
    let verb = tokens.first().map(|token| token.token.clone()).unwrap_or(Token::EOF);
    let other_statement =
        || Error::unsupported(format_args!("the statement {}", ogham_types::quoted(&verb.to_string().to_uppercase())));
    let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    crate::external::move_columns_inside(&mut tokens)?;
    let (dialect, mut clauses) = (Druid::for_tokens(tokens.len()), None);
    let parser =
        |tokens| Parser::new(&dialect).with_recursion_limit(MAX_PARSER_DEPTH).with_tokens_with_locations(tokens);
    let parsed = match keyword(&verb) {
        Keyword::INSERT | Keyword::REPLACE => insert::parse(tokens, parser).map(|(query, own)| {
            clauses = Some(own);
            vec![Statement::Query(query)]
        }),
        _ => parser(tokens).parse_statements(),
    };
    if dialect.has_given_up() {
        return Err(Error::invalid(
            "SQL syntax: there is a mistake inside deeply nested expressions; try the innermost alone",
        ));
    }
    let mut statements = parsed.map_err(|error| syntax_error(error, end))?;
    match (statements.pop(), statements.is_empty()) {
        (Some(Statement::Query(query)), true) => Ok((query, clauses, purpose)),
        (None, _) => Err(Error::invalid("the query is empty")),
        (Some(_), false) => Err(Error::unsupported("more than one statement in a request")),
        (Some(_), true) => Err(other_statement()),
    }
}

fn check_size(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut words, mut depth, mut previous) = (0, 0_usize, &Token::EOF);
    for TokenWithSpan { token, .. } in tokens {
        use Token::*;
        match (token, keyword(token)) {
            (LParen | LBracket, _) | (_, Keyword::CASE) => depth += 1,
            (RParen | RBracket, _) | (_, Keyword::END) => depth = depth.saturating_sub(1),
            (Comma | Number(..) | SingleQuotedString(_) | Placeholder(_), _) => {}
            (Minus, _) | (_, Keyword::TIMESTAMP | Keyword::DATE | Keyword::NULL) if *previous == Comma => {}
            _ => words += 1,
        }
        // A chain of subscripts nests as one of operators does.
        words += usize::from(*token == LBracket);
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        previous = token;
    }
    if words > MAX_WORDS_AND_OPERATORS {
        return Err(Error::limit(format!(
            "the SQL has over {MAX_WORDS_AND_OPERATORS} words and operators; use IN for long lists"
        )));
    }
    Ok(())
}

fn too_deep() -> Error {
    Error::limit(format!("the SQL is nested over {MAX_NESTING} levels deep"))
}

fn syntax_error(error: ParserError, end: Location) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return too_deep();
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

/// If a bracket opens at this position: where it closes.
pub(crate) fn closing(tokens: &[TokenWithSpan], opening: usize) -> Option<usize> {
    let mut depth = 0;
    let closes = |token: &TokenWithSpan| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth <= 0
    };
    tokens.get(opening..)?.iter().position(closes).filter(|&distance| distance > 0).map(|distance| opening + distance)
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
