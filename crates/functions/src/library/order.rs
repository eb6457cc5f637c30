//! Druid's ways to order strings.

use std::cmp::Ordering;

use arrow::array::{BooleanArray, Int64Array, StringArray};
use ogham_types::number::parse_double;
use ogham_types::{Result, Type};

use super::text::utf16_len;
use super::text_kernel;
use crate::{Comparison, Expr};

/// Text that sorts as the original does when runs of digits count as numbers, and letter case does not count.
fn alphanumeric_key(text: &str) -> String {
    let chars: Vec<char> = text.to_lowercase().chars().collect();
    let run = |run: &[char]| {
        let run = String::from_iter(run);
        let digits = run.trim_start_matches('0');
        match run.starts_with(|char: char| char.is_ascii_digit()) {
            true => format!("1{:08x}{digits}{:08x}", digits.len(), run.len()),
            false => format!("2{run}\0"),
        }
    };
    chars.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(run).collect()
}

/// Text that sorts as versions do: `1-alpha`, `1-rc1`, `1-SNAPSHOT`, `1`, `1-sp`, `1-other`, `1-1`, `1.1`.
fn version_key(text: &str) -> String {
    const EARLY: [&str; 5] = ["alpha", "beta", "milestone", "rc", "snapshot"];
    const RELEASE: &str = "b";
    const ZERO: &str = "f00000000";
    let (chars, mut parts): (Vec<char>, Vec<String>) = (text.to_lowercase().chars().collect(), Vec::new());
    let drop_nothings =
        |parts: &mut Vec<String>| while parts.pop_if(|part| [RELEASE, ZERO].contains(&part.as_str())).is_some() {};
    let class = |char: &char| if matches!(char, '.' | '-') { None } else { Some(char.is_ascii_digit()) };
    let runs: Vec<&[char]> = chars.chunk_by(|a, b| class(a).is_some() && class(a) == class(b)).collect();
    for (index, run) in runs.iter().enumerate() {
        let (word, is_dotted) = (String::from_iter(*run), index == 0 || runs[index - 1] == ['.']);
        let digits = word.trim_start_matches('0');
        let has_number = runs.get(index + 1).is_some_and(|next| next[0].is_ascii_digit());
        let short = EARLY[..3].iter().position(|early| has_number && early[..1] == word);
        let early = short.or(EARLY.iter().position(|early| *early == if word == "cr" { "rc" } else { &word }));
        let part = match (class(&run[0]), early, word.as_str()) {
            (None, ..) => continue,
            (Some(true), ..) if is_dotted => format!("f{:08x}{digits}", digits.len()),
            (Some(true), ..) if digits.is_empty() => RELEASE.into(),
            (Some(true), ..) => format!("e{:08x}{digits}", digits.len()),
            (_, Some(rank), _) => format!("a{rank}"),
            (.., "ga" | "final" | "release") => RELEASE.into(),
            (.., "sp") => "c".into(),
            _ => format!("d{word}\0"),
        };
        if !part.starts_with('f') {
            drop_nothings(&mut parts);
        }
        parts.push(part);
    }
    drop_nothings(&mut parts);
    parts.concat() + RELEASE
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortOrder {
    Lexicographic,
    /// Text that is no number comes first.
    Numeric,
    Alphanumeric,
    Strlen,
    /// As Maven orders versions.
    Version,
}

impl SortOrder {
    /// Expressions whose values, compared one after another, put the strings in this order.
    pub fn keys(self, text: Expr) -> Result<Vec<Expr>> {
        let text = text.cast(Type::String)?;
        let length = || text_kernel::<Int64Array, _>("length", |text| Some(utf16_len(text) as i64));
        Ok(match self {
            Self::Lexicographic => vec![text],
            Self::Numeric => vec![text.clone().cast(Type::Double)?, text],
            Self::Alphanumeric => vec![
                text_kernel::<StringArray, _>("alphanumeric", |text| Some(alphanumeric_key(text)))
                    .call(vec![text.clone()], Type::String),
                text,
            ],
            Self::Version => vec![
                text_kernel::<StringArray, _>("version", |text| Some(version_key(text))).call(vec![text], Type::String),
            ],
            Self::Strlen => vec![length().call(vec![text.clone()], Type::Long), text],
        })
    }

    pub fn compare(self, text: Expr, comparison: Comparison, bound: &str) -> Result<Expr> {
        let text = text.cast(Type::String)?;
        if self == Self::Lexicographic {
            return text.compare(comparison, Expr::literal(bound));
        }
        let (settings, bound) = (format!("{self:?} {comparison:?} {bound}"), bound.to_owned());
        let test = move |text: &str| Some(comparison.holds(self.ordering(text, &bound)));
        Ok(text_kernel::<BooleanArray, _>("ordered", test).with_settings(settings).call(vec![text], Type::Boolean))
    }

    fn ordering(self, a: &str, b: &str) -> Ordering {
        match (self, a.parse::<i64>(), b.parse::<i64>()) {
            (Self::Numeric, Ok(a), Ok(b)) => a.cmp(&b),
            (Self::Numeric, ..) => match (parse_double(a), parse_double(b)) {
                (None, None) => a.cmp(b),
                (a, b) => a.partial_cmp(&b).unwrap_or(Ordering::Equal),
            },
            (Self::Version, ..) => version_key(a).cmp(&version_key(b)),
            (Self::Alphanumeric, ..) => alphanumeric_key(a).cmp(&alphanumeric_key(b)),
            _ => (utf16_len(a), a).cmp(&(utf16_len(b), b)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::version_key;

    #[test]
    fn versions_sort_as_in_maven() {
        let ascending = "1-alpha 1-a2 1-beta 1.0-rc1 1-rc-2 1-SNAPSHOT 1 1-sp 1-foo 1-1 1.0.1 1.1 9.0 10.0";
        assert!(ascending.split(' ').map(version_key).is_sorted_by(|a, b| a < b));
        assert!(["1.0.0", "1-ga", "01"].iter().all(|same| version_key(same) == version_key("1")));
    }
}
