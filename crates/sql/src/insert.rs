//! `INSERT` and `REPLACE`, whose clauses the parser does not know.

use ogham_functions::Expr;
use ogham_plan::{Insert, Plan, Relation};
use ogham_types::{Error, Result, TIME_COLUMN, Type, did_you_mean, quoted};
use serde_json::{Value as Json, json};
use sqlparser::ast::{self, Ident, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Binder;
use crate::parse::idents;
use crate::scope::Scope;
use crate::spelling::keyword;

const UNITS: [&str; 15] = [
    "ALL",
    "SECOND",
    "MINUTE",
    "FIVE_MINUTE",
    "TEN_MINUTE",
    "FIFTEEN_MINUTE",
    "THIRTY_MINUTE",
    "HOUR",
    "SIX_HOUR",
    "EIGHT_HOUR",
    "TWELVE_HOUR",
    "DAY",
    "MONTH",
    "QUARTER",
    "YEAR",
];

/// What stands around the query.
pub(crate) struct Clauses {
    target: Vec<Ident>,
    /// For a `REPLACE`: its test, unless it overwrites all.
    overwrite: Option<Option<ast::Expr>>,
    granularity: Json,
    clustered_by: Vec<ast::Expr>,
}

fn mistake(message: &str) -> ParserError {
    ParserError::ParserError(message.into())
}

/// Cuts off a closing clause that starts with this word and `BY`, and returns what follows those.
fn take_clause(tokens: &mut Vec<TokenWithSpan>, word: Keyword) -> Option<Vec<TokenWithSpan>> {
    let start = tokens
        .windows(2)
        .rposition(|pair| keyword(&pair[0].token) == word && keyword(&pair[1].token) == Keyword::BY)?;
    Some(tokens.split_off(start).split_off(2))
}

pub(crate) fn parse<'a>(
    mut tokens: Vec<TokenWithSpan>,
    parser: impl Fn(Vec<TokenWithSpan>) -> Parser<'a>,
) -> Result<(Box<Query>, Clauses), ParserError> {
    tokens.pop_if(|token| token.token == Token::SemiColon);
    let clustered_by = take_clause(&mut tokens, Keyword::CLUSTERED).map(|clause| {
        let mut parser = parser(clause);
        let keys = parser
            .parse_comma_separated(|parser| parser.parse_expr().inspect(|_| _ = parser.parse_keyword(Keyword::ASC)))?;
        if parser.parse_keyword(Keyword::DESC) {
            return Err(mistake("CLUSTERED BY sorts upward only; leave out DESC"));
        }
        parser.expect_token(&Token::EOF).map(|_| keys)
    });
    let partitioned_by = take_clause(&mut tokens, Keyword::PARTITIONED);

    let mut parser = parser(tokens);
    let is_replace = parser.expect_one_of_keywords(&[Keyword::INSERT, Keyword::REPLACE])? == Keyword::REPLACE;
    parser.expect_keyword(Keyword::INTO)?;
    let target: Vec<Ident> = idents(&parser.parse_object_name(false)?).into_iter().cloned().collect();
    if parser.peek_token().token == Token::LParen
        && !matches!(keyword(&parser.peek_nth_token(1).token), Keyword::SELECT | Keyword::WITH)
    {
        return Err(mistake(match target[0].value.eq_ignore_ascii_case("EXTERN") {
            true => "export with INSERT INTO EXTERN is not implemented",
            false => "the target takes no list of columns; name them with AS in the SELECT",
        }));
    }
    let overwrite = is_replace.then(|| {
        parser
            .expect_keyword(Keyword::OVERWRITE)
            .map_err(|_| mistake("REPLACE needs OVERWRITE ALL or OVERWRITE WHERE after its target"))?;
        (parser.expect_one_of_keywords(&[Keyword::ALL, Keyword::WHERE])? == Keyword::WHERE)
            .then(|| parser.parse_expr())
            .transpose()
    });
    let (overwrite, query) = (overwrite.transpose()?, parser.parse_query()?);
    parser.expect_token(&Token::EOF)?;
    let granularity = granularity(
        &partitioned_by.ok_or_else(|| mistake("the statement needs PARTITIONED BY, such as PARTITIONED BY DAY"))?,
    )?;
    Ok((query, Clauses { target, overwrite, granularity, clustered_by: clustered_by.transpose()?.unwrap_or_default() }))
}

fn granularity(tokens: &[TokenWithSpan]) -> Result<Json, ParserError> {
    let word = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => word.value.to_uppercase(),
        Token::SingleQuotedString(text) => text.to_uppercase(),
        other => other.to_string(),
    };
    let words: Vec<String> = tokens.iter().map(word).collect();
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["ALL", "TIME"] => Ok("all".into()),
        [unit] | ["FLOOR", "(", "__TIME", "TO", unit, ")"] if UNITS.contains(&unit) => Ok(unit.to_lowercase().into()),
        [period] | ["TIME_FLOOR", "(", "__TIME", ",", period, ")"] if period.starts_with('P') => {
            Ok(json!({"type": "period", "period": period}))
        }
        _ => Err(mistake(
            "PARTITIONED BY takes HOUR, DAY, MONTH, YEAR, ALL, a period such as 'PT6H', or the FLOOR or TIME_FLOOR of __time",
        )),
    }
}

impl Binder<'_> {
    pub fn insert(&mut self, query: &Query, clauses: &Clauses) -> Result<Insert> {
        let datasource = match &clauses.target[..] {
            [name] => name,
            [schema, name] if schema.value == "druid" => name,
            _ => return Err(Error::invalid("only a datasource of the schema [druid] can be written to")),
        };
        if query.order_by.is_some() && query.limit_clause.is_none() && query.fetch.is_none() {
            return Err(Error::invalid(
                "rows are stored in order of time, so ORDER BY has no effect; use CLUSTERED BY",
            ));
        }
        let Relation { plan, names } = self.query(query, true)?;
        check_names(&names)?;
        let (columns, time) = (plan.columns(), names.iter().position(|name| name == TIME_COLUMN));
        let instant = match time.map(|position| columns[position].clone()) {
            Some(instant) if instant.ty().is_time() || instant.ty() == Type::Long => instant.cast(Type::Long)?,
            Some(other) => {
                return Err(Error::invalid(format!(
                    "{TIME_COLUMN} must be a TIMESTAMP, not {}; use TIME_PARSE or MILLIS_TO_TIMESTAMP",
                    other.ty()
                )));
            }
            None if clauses.granularity == "all" => Expr::literal(0_i64),
            None => {
                return Err(Error::invalid(format!(
                    "the query gives no {TIME_COLUMN}; name a TIMESTAMP so, or use PARTITIONED BY ALL"
                )));
            }
        };
        let mut order = Vec::new();
        for key in &clauses.clustered_by {
            let position = position_of(key, &names)?;
            if columns[position].ty().sketch().is_some() || columns[position].ty().is_nested() {
                return Err(Error::invalid(format!(
                    "{} is {}, which cannot be clustered by",
                    quoted(&names[position]),
                    columns[position].ty()
                )));
            }
            order.extend((Some(position) != time && !order.contains(&position)).then_some(position));
        }
        let clustered_count = order.len();
        order.extend(Vec::from_iter(
            (0..names.len()).filter(|position| Some(*position) != time && !order.contains(position)),
        ));
        let outputs =
            [Ok(instant)].into_iter().chain(order.iter().map(|&position| storable(columns[position].clone())));
        let relation = Relation {
            plan: plan.project(outputs.collect::<Result<_>>()?)?.pruned()?,
            names: [TIME_COLUMN.into()]
                .into_iter()
                .chain(order.iter().map(|&position| names[position].clone()))
                .collect(),
        };
        let mut times = Scope::of(
            Relation { plan: Plan::values(vec![Type::Timestamp], Vec::new()), names: vec![TIME_COLUMN.into()] },
            None,
        );
        let overwrite = clauses
            .overwrite
            .as_ref()
            .map(|test| test.as_ref().map_or(Ok(Expr::TRUE), |test| self.condition(test, &mut times)));
        Ok(Insert {
            datasource: datasource.value.clone(),
            overwrite: overwrite.transpose()?,
            granularity: clauses.granularity.clone(),
            relation,
            clustered_count,
        })
    }
}

fn check_names(names: &[String]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.iter().position(|name| name.starts_with("EXPR$") || name.is_empty() || !seen.insert(name)) {
        Some(position) => Err(Error::invalid(format!(
            "column {} of the SELECT needs a name of its own; give it one with AS",
            position + 1
        ))),
        None => Ok(()),
    }
}

fn position_of(key: &ast::Expr, names: &[String]) -> Result<usize> {
    let (text, position) = match key {
        ast::Expr::Identifier(name) => (name.value.clone(), names.iter().position(|known| *known == name.value)),
        other => (
            other.to_string(),
            other
                .to_string()
                .parse::<usize>()
                .ok()
                .and_then(|number| number.checked_sub(1))
                .filter(|&position| position < names.len()),
        ),
    };
    position.ok_or_else(|| {
        let hint = did_you_mean(&text, names.iter().map(String::as_str));
        Error::invalid(format!(
            "CLUSTERED BY takes the names or numbers of the query's columns, and {} is not one{hint}",
            quoted(&text)
        ))
    })
}

fn storable(column: Expr) -> Result<Expr> {
    let plain = |ty: Type| match ty {
        Type::Boolean | Type::Timestamp | Type::Date => Type::Long,
        Type::Null => Type::String,
        other => other,
    };
    match column.ty().element() {
        Some(element) if element.is_nested() => column.cast(Type::Json),
        Some(Type::Float) => column.cast(Type::Double.array_of()),
        Some(element) => column.cast(plain(element).array_of()),
        None => column.clone().cast(plain(column.ty())),
    }
}
