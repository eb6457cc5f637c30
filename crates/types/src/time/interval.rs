//! Stretches of time.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Period, Zone, iso_text, parse_iso};
use crate::{Error, Result, quoted};

/// From `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Interval {
    pub start: i64,
    pub end: i64,
}

impl Interval {
    /// Every instant that Druid can hold.
    pub const ETERNITY: Self = Self { start: i64::MIN / 2, end: i64::MAX / 2 };

    /// Reads `start/end`, `start/period` or `period/end`.
    pub fn parse(text: &str, zone: &Zone) -> Result<Self> {
        let read = || {
            let (first, second) = text.split_once('/')?;
            let moved = |from, period, times| Period::parse(period).ok()?.shift(from, times, zone);
            Some(match (parse_iso(first, zone), parse_iso(second, zone)) {
                (Some(start), Some(end)) => Self { start, end },
                (Some(start), None) => Self { start, end: moved(start, second, 1)? },
                (None, end) => Self { start: moved(end?, first, -1)?, end: end? },
            })
        };
        match read() {
            Some(interval) if interval.start <= interval.end => Ok(interval),
            Some(_) => Err(Error::invalid(format!("interval {} ends before it starts", quoted(text)))),
            None => Err(Error::invalid(format!(
                "{} is not an ISO 8601 interval, such as 2024-01-01/2024-02-01 or 2024-01-01/P1M",
                quoted(text)
            ))),
        }
    }

    pub fn contains(self, instant: i64) -> bool {
        self.start <= instant && instant < self.end
    }

    pub fn intersect(self, other: Self) -> Option<Self> {
        let shared = Self { start: self.start.max(other.start), end: self.end.min(other.end) };
        (shared.start < shared.end).then_some(shared)
    }

    /// The shortest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The same instants, as intervals in order that neither overlap nor touch.
    pub fn condense(intervals: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sorted: Vec<Self> = intervals.into_iter().filter(|interval| interval.start < interval.end).collect();
        sorted.sort_unstable();
        sorted.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        sorted
    }

    /// The parts of this interval that lie inside `others`, which are condensed.
    pub fn within(self, others: &[Self]) -> impl Iterator<Item = Self> {
        let first = others.partition_point(|other| other.end <= self.start);
        others[first..].iter().map_while(move |other| self.intersect(*other))
    }

    /// The parts of this interval that lie outside `others`, which are condensed.
    pub fn without(self, others: &[Self]) -> Vec<Self> {
        let (mut parts, mut start) = (Vec::new(), self.start);
        for hole in self.within(others) {
            parts.push(Self { start, end: hole.start });
            start = hole.end;
        }
        parts.push(Self { start, end: self.end });
        parts.retain(|part| part.start < part.end);
        parts
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", iso_text(self.start), iso_text(self.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_end_may_be_a_period() {
        let parse = |text| Interval::parse(text, &Zone::UTC).unwrap().to_string();
        assert_eq!(parse("2013-10-04/pt1h"), "2013-10-04T00:00:00.000Z/2013-10-04T01:00:00.000Z");
        assert_eq!(parse("P1M/2024-03-31"), "2024-02-29T00:00:00.000Z/2024-03-31T00:00:00.000Z");
        assert!(Interval::parse("2024/2023", &Zone::UTC).is_err());
    }

    #[test]
    fn holes_are_cut_out() {
        let of = |start, end| Interval { start, end };
        let holes = Interval::condense([of(8, 20), of(2, 3), of(3, 5), of(-5, -1)]);
        assert_eq!(holes, [of(-5, -1), of(2, 5), of(8, 20)]);
        assert_eq!(of(0, 10).without(&holes), [of(0, 2), of(5, 8)]);
    }
}
