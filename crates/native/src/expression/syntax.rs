//! The grammar of Druid's native expressions.

use ogham_types::{Error, Result, Type, Value, quoted};

const MAX_DEPTH: usize = 500;
/// From the loosest to the tightest. All but `^` group from the left.
const OPERATORS: [&[&str]; 5] =
    [&["&&", "||"], &["<=", ">=", "==", "!=", "<", ">"], &["+", "-"], &["*", "/", "%"], &["^"]];

#[derive(Clone, Debug)]
pub enum Syntax {
    Literal(Value),
    Name(String),
    /// The name is in lower case, or is an operator.
    Call(String, Vec<Syntax>),
    Cast(Box<Syntax>, Type),
    Lambda(Vec<String>, Box<Syntax>),
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

pub fn parse(text: &str) -> Result<Syntax> {
    let mut parser = Parser { text, rest: text.trim_start(), depth: 0 };
    let syntax = parser.binary(0)?;
    if parser.rest.is_empty() { Ok(syntax) } else { Err(parser.expected("an operator")) }
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        Error::invalid(format!("expected {what} at character {position} of the expression {}", quoted(self.text)))
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn accept(&mut self, mark: &str) -> bool {
        self.rest.starts_with(mark) && !self.advance(mark.len()).is_empty()
    }

    fn deeper(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            Err(Error::limit(format!("the expression is over {MAX_DEPTH} operators deep")))
        } else {
            Ok(())
        }
    }

    fn binary(&mut self, level: usize) -> Result<Syntax> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let (depth, mut left) = (self.depth, self.binary(level + 1)?);
        while let Some(operator) = operators.iter().find(|operator| self.accept(operator)) {
            self.deeper()?;
            left = Syntax::Call(operator.to_string(), vec![left, self.binary(level + usize::from(*operator != "^"))?]);
        }
        self.depth = depth;
        Ok(left)
    }

    fn unary(&mut self) -> Result<Syntax> {
        self.deeper()?;
        let is_number =
            self.rest.strip_prefix('-').unwrap_or(self.rest).starts_with(|char: char| char.is_ascii_digit());
        let syntax = match self.rest.chars().next() {
            _ if is_number => self.number()?,
            Some('!' | '-') => Syntax::Call(self.advance(1).into(), vec![self.unary()?]),
            Some('\'') => Syntax::Literal(self.quoted_text()?.into()),
            Some('[') => Syntax::Call("array".into(), self.list("[", "]")?),
            Some('<') => self.typed_array("")?,
            Some('(') => {
                let mut items = self.list("(", ")")?;
                match items.len() {
                    _ if self.accept("->") => self.lambda(items)?,
                    1 => items.remove(0),
                    _ => return Err(self.expected("->")),
                }
            }
            _ => self.named()?,
        };
        self.depth -= 1;
        Ok(syntax)
    }

    fn number(&mut self) -> Result<Syntax> {
        let bytes = self.rest.as_bytes();
        let is_part = |at: &usize| {
            matches!(bytes[at - 1..=*at], [_, b'0'..=b'9' | b'.' | b'e' | b'E'] | [b'e' | b'E', b'+' | b'-'])
        };
        let digits = &self.rest[..1 + (1..bytes.len()).take_while(is_part).count()];
        let number = match digits.contains(['.', 'e', 'E']) {
            true => digits.parse().ok().map(Value::Double),
            false => digits.parse().ok().map(Value::Long),
        };
        let number = number.ok_or_else(|| self.expected("a number that fits a long or a double"))?;
        self.advance(digits.len());
        Ok(Syntax::Literal(number))
    }

    /// With Java's escapes.
    fn quoted_text(&mut self) -> Result<String> {
        let (mut chars, mut units) = (self.rest.chars(), Vec::new());
        let quote = chars.next();
        loop {
            let char = match chars.next().ok_or_else(|| self.expected("a closing quote for the text"))? {
                '\\' => match chars.next() {
                    Some('u') => {
                        let digits: String = chars.by_ref().take(4).collect();
                        units.push(
                            u16::from_str_radix(&digits, 16)
                                .map_err(|_| self.expected("four hex digits after \\u in the text"))?,
                        );
                        continue;
                    }
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('r') => '\r',
                    Some('b') => '\u{8}',
                    Some('f') => '\u{c}',
                    other => other.unwrap_or('\\'),
                },
                char if Some(char) == quote => break,
                char => char,
            };
            units.extend_from_slice(char.encode_utf16(&mut [0; 2]));
        }
        self.advance(self.rest.len() - chars.as_str().len());
        Ok(String::from_utf16_lossy(&units))
    }

    fn list(&mut self, open: &str, close: &str) -> Result<Vec<Syntax>> {
        self.advance(open.len());
        let mut items = Vec::new();
        while !self.accept(close) {
            if !items.is_empty() && !self.accept(",") && close != "]" {
                return Err(self.expected(&format!("a comma or {close}")));
            }
            items.push(self.binary(0)?);
        }
        Ok(items)
    }

    /// `<LONG>[1]`, or `ARRAY<LONG>[1]` whose first word has been read.
    fn typed_array(&mut self, word: &str) -> Result<Syntax> {
        let name = self.advance(self.rest.find('[').ok_or_else(|| self.expected("a value"))?).trim_end();
        let ty = Type::named(&format!("{}{name}", if word.is_empty() { "ARRAY" } else { word }))?;
        Ok(Syntax::Cast(Box::new(Syntax::Call("array".into(), self.list("[", "]")?)), ty))
    }

    fn named(&mut self) -> Result<Syntax> {
        let name = if self.rest.starts_with('"') {
            Syntax::Name(self.quoted_text()?)
        } else {
            let length = self
                .rest
                .find(|char: char| !(char.is_alphanumeric() || matches!(char, '_' | '$')))
                .unwrap_or(self.rest.len());
            match self.advance(length) {
                "" => return Err(self.expected("a value")),
                "null" => return Ok(Syntax::Literal(Value::Null)),
                special @ ("NaN" | "Infinity") => return Ok(Syntax::Literal(special.parse::<f64>().ok().into())),
                word @ "ARRAY" if self.rest.starts_with('<') => return self.typed_array(word),
                word if self.rest.starts_with('(') => {
                    return Ok(Syntax::Call(word.to_ascii_lowercase(), self.list("(", ")")?));
                }
                word => Syntax::Name(word.into()),
            }
        };
        if self.accept("->") { self.lambda(vec![name]) } else { Ok(name) }
    }

    fn lambda(&mut self, parameters: Vec<Syntax>) -> Result<Syntax> {
        let name = |parameter| {
            if let Syntax::Name(name) = parameter { Ok(name) } else { Err(self.expected("only names before ->")) }
        };
        let names = parameters.into_iter().map(name).collect::<Result<_>>()?;
        Ok(Syntax::Lambda(names, Box::new(self.binary(0)?)))
    }
}
