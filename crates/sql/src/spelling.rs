//! Druid's spellings that the parser does not know, rewritten into tokens that it does.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) const IS_DISTINCT: &str = "IS DISTINCT FROM";
pub(crate) const IS_SAME: &str = "IS NOT DISTINCT FROM";

/// An open bracket.
struct Bracket {
    /// The word before it, in upper case.
    function: String,
    /// How many separators the current argument has had in place of commas.
    separators: usize,
}

pub(crate) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut tokens = tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).peekable();
    let (mut out, mut open, mut parameters) = (Vec::<TokenWithSpan>::new(), Vec::<Bracket>::new(), 0);
    while let Some(TokenWithSpan { token, span }) = tokens.next() {
        // The parser would take all that follows, with any AND or OR, for the right side.
        if keyword(&token) == Keyword::FROM
            && let Some((count, operator)) = distinctness(&out)
        {
            out.truncate(out.len() - count);
            out.push(TokenWithSpan { token: Token::CustomBinaryOperator(operator.into()), span });
            continue;
        }
        let (previous, next) =
            (out.last().map_or(&Token::EOF, |token| &token.token), tokens.peek().map(|token| &token.token));
        let (function, separators) =
            open.last().map_or(("", 0), |bracket| (bracket.function.as_str(), bracket.separators));
        let starts_argument = matches!(previous, Token::LParen | Token::Comma);
        let (mut replacement, mut separates) = (Vec::new(), false);
        match (&token, keyword(&token), function) {
            // Parameters are matched in the order of the text, which is not the order of binding.
            (Token::Placeholder(mark), ..) if mark == "?" => {
                parameters += 1;
                replacement.push(Token::Placeholder(format!("?{parameters}")));
            }
            (_, Keyword::ARRAY, _)
                if is_type_end(previous)
                    && matches!(next, Some(token) if *token == Token::RParen || keyword(token) == Keyword::ARRAY) =>
            {
                replacement.extend([Token::LBracket, Token::RBracket]);
            }
            (_, Keyword::KEY, "JSON_OBJECT")
                if starts_argument
                    && separators == 0
                    && next.is_some_and(|next| *next != Token::Colon && keyword(next) != Keyword::VALUE) =>
            {
                continue;
            }
            (Token::Colon, _, "JSON_OBJECT") => separates = true,
            (_, Keyword::VALUE, "JSON_OBJECT") if separators == 0 && !starts_argument && *previous != Token::Period => {
                separates = true
            }
            (_, Keyword::IN | Keyword::FROM, "POSITION") => separates = true,
            (_, Keyword::FROM, "TRIM")
                if starts_argument
                    || matches!(keyword(previous), Keyword::BOTH | Keyword::LEADING | Keyword::TRAILING) =>
            {
                replacement.extend([Token::SingleQuotedString(" ".into()), token.clone()]);
            }
            _ => {}
        }
        match (&token, open.last_mut()) {
            (Token::LParen | Token::LBracket, _) => {
                let name = if let (Token::Word(word), Token::LParen) = (previous, &token) {
                    word.value.to_ascii_uppercase()
                } else {
                    String::new()
                };
                open.push(Bracket { function: name, separators: 0 });
            }
            (Token::RParen | Token::RBracket, _) => drop(open.pop()),
            (Token::Comma, Some(bracket)) => bracket.separators = 0,
            (_, Some(bracket)) => bracket.separators += usize::from(separates),
            _ => {}
        }
        if replacement.is_empty() {
            out.push(TokenWithSpan { token: if separates { Token::Comma } else { token }, span });
        }
        out.extend(replacement.into_iter().map(|token| TokenWithSpan { token, span }));
    }
    out
}

pub(crate) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// If the tokens end with all but the `FROM` of such an operator: how many they are, and which it is.
fn distinctness(tokens: &[TokenWithSpan]) -> Option<(usize, &'static str)> {
    match tokens.iter().rev().take(3).map(|token| keyword(&token.token)).collect::<Vec<_>>()[..] {
        [Keyword::DISTINCT, Keyword::IS, ..] => Some((2, IS_DISTINCT)),
        [Keyword::DISTINCT, Keyword::NOT, Keyword::IS] => Some((3, IS_SAME)),
        _ => None,
    }
}

fn is_type_end(token: &Token) -> bool {
    matches!(token, Token::RParen | Token::RBracket) || keyword(token) != Keyword::NoKeyword
}
