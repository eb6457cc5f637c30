//! The table functions that read files: `EXTERN`, `HTTP`, `INLINE`, `LOCALFILES` and `S3`.

use ogham_plan::Relation;
use ogham_types::{Column, Error, Result, Type, Value, json, quoted};
use serde_json::{Value as Json, json};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Binder;
use crate::parse::{at, closing};
use crate::scope::Scope;
use crate::spelling::keyword;

/// The argument that the columns after a function become.
const SIGNATURE: &str = "signature";
/// The arguments of the named functions: whether each is of the source or of the format, and its key there.
const ARGUMENTS: [(&str, bool, &str); 13] = [
    ("uris", true, "uris"),
    ("userName", true, "httpAuthenticationUsername"),
    ("password", true, "httpAuthenticationPassword"),
    ("baseDir", true, "baseDir"),
    ("filter", true, "filter"),
    ("files", true, "files"),
    ("data", true, "data"),
    ("prefixes", true, "prefixes"),
    ("objectGlob", true, "objectGlob"),
    ("format", false, "type"),
    ("delimiter", false, "delimiter"),
    ("listDelimiter", false, "listDelimiter"),
    ("skipRows", false, "skipHeaderRows"),
];

/// Turns `TABLE(f(…)) EXTEND (a VARCHAR)`, which the parser does not know, into `TABLE(f(…, signature => '…'))`.
pub(crate) fn move_columns_inside(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let mut position = 0;
    while let Some(distance) = tokens[position..].iter().position(|token| keyword(&token.token) == Keyword::TABLE) {
        position += distance + 1;
        let Some(end) = closing(tokens, position).filter(|&end| tokens[end - 1].token == Token::RParen) else {
            continue;
        };
        let open = end
            + 1
            + usize::from(
                tokens.get(end + 1).is_some_and(|token| token.token.to_string().eq_ignore_ascii_case("EXTEND")),
            );
        let Some(close) = closing(tokens, open) else { continue };
        let columns = split_at_commas(&tokens[open + 1..close]).map(column).collect::<Result<Json>>()?;
        let span = tokens[open].span;
        tokens.drain(end + 1..=close);
        let argument = [
            Token::Comma,
            Token::make_word(SIGNATURE, None),
            Token::RArrow,
            Token::SingleQuotedString(columns.to_string()),
        ];
        tokens.splice(end - 1..end - 1, argument.map(|token| TokenWithSpan { token, span }));
    }
    Ok(())
}

fn split_at_commas(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &[TokenWithSpan]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0 && token.token == Token::Comma
    })
}

fn column(tokens: &[TokenWithSpan]) -> Result<Json> {
    let unknown = || {
        Error::invalid(
            "write each column as its name and VARCHAR, BIGINT, DOUBLE, FLOAT, one of those and ARRAY, or TYPE('…')",
        )
    };
    let [TokenWithSpan { token: Token::Word(name), span }, ty @ ..] = tokens else { return Err(unknown()) };
    let plain = match ty.iter().map(|token| &token.token).collect::<Vec<_>>()[..] {
        [word, Token::LParen, Token::SingleQuotedString(native), Token::RParen, ..]
            if keyword(word) == Keyword::TYPE =>
        {
            native.as_str()
        }
        [word, ..] => match keyword(word) {
            Keyword::VARCHAR | Keyword::CHAR => "STRING",
            Keyword::BIGINT
            | Keyword::INTEGER
            | Keyword::INT
            | Keyword::SMALLINT
            | Keyword::TINYINT
            | Keyword::TIMESTAMP
            | Keyword::BOOLEAN => "LONG",
            Keyword::DOUBLE | Keyword::DECIMAL | Keyword::REAL => "DOUBLE",
            Keyword::FLOAT => "FLOAT",
            _ => return Err(at(unknown(), *span)),
        },
        [] => return Err(at(unknown(), *span)),
    };
    let is_array = ty.iter().any(|token| token.token == Token::LBracket || keyword(&token.token) == Keyword::ARRAY);
    Ok(json!({"name": name.value, "type": if is_array { format!("ARRAY<{plain}>") } else { plain.to_owned() }}))
}

impl Binder<'_> {
    pub fn external(&mut self, call: &ast::Function) -> Result<Relation> {
        let name = call.name.to_string().to_uppercase();
        let kind = match name.as_str() {
            "EXTERN" => None,
            "HTTP" | "INLINE" | "S3" => Some(name.to_lowercase()),
            "LOCALFILES" => Some("local".into()),
            _ => return Err(Error::unsupported(format_args!("the table function {}", quoted(&name)))),
        };
        let mut arguments = self.constant_arguments(&call.args, ["inputSource", "inputFormat", SIGNATURE])?;
        let mut take_json = |key: &str| {
            let position = arguments.iter().position(|(name, _)| name.eq_ignore_ascii_case(key));
            let text = position.map(|position| arguments.remove(position).1);
            let text = text.as_ref().and_then(Value::as_str).ok_or_else(|| match key {
                SIGNATURE => Error::invalid(format!(
                    "{name} needs its columns; list them after it, as in EXTEND (page VARCHAR, bytes BIGINT)"
                )),
                _ => Error::invalid(format!("{name} needs an {key}, as JSON in single quotes")),
            })?;
            json::parse(text.as_bytes())
                .map_err(|error| Error::invalid(format!("the {key} of {name}: {}", error.message)))
        };
        let columns = columns_of(&take_json(SIGNATURE)?)?;
        let (mut source, mut format) = match &kind {
            None => (take_json("inputSource")?, take_json("inputFormat")?),
            Some(kind) => (
                json!({"type": kind}),
                json!({"columns": Json::from_iter(columns.iter().map(|column| column.name.clone()))}),
            ),
        };
        for (key, value) in arguments {
            let known = ARGUMENTS.iter().find(|(known, ..)| kind.is_some() && known.eq_ignore_ascii_case(&key));
            match (known, key.as_str()) {
                (Some((_, _, "data")), _) if let Some(lines) = value.as_list() => {
                    source["data"] = Vec::from_iter(lines.iter().filter_map(Value::as_str)).join("\n").into()
                }
                (Some((_, true, key)), _) => source[key] = value.to_json(),
                (Some((_, false, key)), _) => format[key] = value.to_json(),
                (None, "passwordEnvVar") => {
                    source["httpAuthenticationPassword"] = json!({"type": "environment", "variable": value.to_json()})
                }
                (None, "accessKeyId" | "secretAccessKey") => source["properties"][key] = value.to_json(),
                _ => return Err(Error::invalid(format!("{name} has no argument {}", quoted(&key)))),
            }
        }
        self.session.external_tables().table(&source, &format, &columns)
    }

    /// Those without a name take the `positional` ones in turn.
    fn constant_arguments(&mut self, args: &FunctionArguments, positional: [&str; 3]) -> Result<Vec<(String, Value)>> {
        let misused =
            || Error::invalid("the arguments of a table function are literals or parameters, as in format => 'json'");
        let FunctionArguments::List(list) = args else { return Err(misused()) };
        let argument = |(position, arg): (usize, &FunctionArg)| {
            let (name, value) = match arg {
                FunctionArg::Named { name, arg, .. } => (name.value.clone(), arg),
                FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => (name.value.clone(), arg),
                FunctionArg::Unnamed(arg) => (positional.get(position).ok_or_else(misused)?.to_string(), arg),
                _ => return Err(misused()),
            };
            let FunctionArgExpr::Expr(value) = value else { return Err(misused()) };
            if !is_plain(value) {
                return Err(misused());
            }
            Ok((name, self.expr(value, &mut Scope::default())?.as_literal().cloned().ok_or_else(misused)?))
        };
        list.args.iter().enumerate().map(argument).collect()
    }
}

/// Only in such an argument can a secret be found and masked.
fn is_plain(argument: &ast::Expr) -> bool {
    use ast::Value::*;
    match argument {
        ast::Expr::Value(value) => {
            matches!(value.value, SingleQuotedString(_) | Number(..) | Boolean(_) | Placeholder(_))
        }
        ast::Expr::Array(array) => array.elem.iter().all(is_plain),
        _ => false,
    }
}

fn columns_of(signature: &Json) -> Result<Vec<Column>> {
    let column = |column: &json::Node| {
        Ok(Column::new(
            column.required_str("name")?,
            column.optional("type", |ty| ty.parsed(Type::named))?.unwrap_or(Type::String),
        ))
    };
    let columns =
        json::Node::named(signature, SIGNATURE.into()).items().iter().map(column).collect::<Result<Vec<_>>>()?;
    let mut seen = std::collections::HashSet::new();
    match columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(column) => Err(Error::invalid(format!("the column {} is declared twice", quoted(&column.name)))),
        None => Ok(columns),
    }
}

/// The SQL with the secrets of its table functions hidden. `mask` hides those in JSON.
pub fn masked(text: &str, mask: impl Fn(&Json) -> Json) -> String {
    let Ok(tokens) = crate::parse::tokenize(text) else { return String::new() };
    let (mut text, in_quotes) = (text.to_owned(), |literal: &str| format!("'{}'", literal.replace('\'', "''")));
    for (position, token) in tokens.iter().enumerate() {
        let Token::SingleQuotedString(literal) = &token.token else { continue };
        let name = match &tokens[..position] {
            [.., TokenWithSpan { token: Token::Word(name), .. }, TokenWithSpan { token: Token::RArrow, .. }] => {
                name.value.as_str()
            }
            _ => "",
        };
        let value =
            serde_json::from_str(literal).ok().filter(Json::is_object).unwrap_or_else(|| literal.as_str().into());
        let shown = mask(&json!({name: value}))[name].take();
        if shown != value {
            text = text.replace(&in_quotes(literal), &in_quotes(&json::text_of(&shown)));
        }
    }
    text
}
