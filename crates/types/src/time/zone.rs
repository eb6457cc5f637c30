//! Time zones.

use std::hash::{Hash, Hasher};

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::iso::Cursor;
use crate::{Error, Result, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zone {
    Fixed { offset_ms: i64 },
    Named(TimeZone),
}

impl Zone {
    pub const UTC: Self = Self::Fixed { offset_ms: 0 };

    /// Reads a name such as `America/Chicago`, or an offset such as `-08:00`.
    pub fn parse(name: &str) -> Result<Self> {
        if matches!(name, "UTC" | "GMT" | "Etc/UTC") {
            return Ok(Self::UTC);
        }
        let mut cursor = Cursor::new(name);
        if let Some(offset_ms) = cursor.offset().filter(|_| cursor.is_done()) {
            return Ok(Self::Fixed { offset_ms });
        }
        TimeZone::get(name).map(Self::Named).map_err(|_| {
            let name = quoted(name);
            Error::invalid(format!(
                "time zone {name} is unknown; use a name like Europe/Paris or an offset like -08:00"
            ))
        })
    }

    pub fn offset_ms(&self, instant: i64) -> i64 {
        match self {
            Self::Fixed { offset_ms } => *offset_ms,
            Self::Named(zone) => i64::from(zone.to_offset(nearest_timestamp(instant)).seconds()) * 1000,
        }
    }

    pub fn to_local(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_ms(instant))
    }

    /// A wall-clock time that a change of clocks skips moves forward; one that it repeats is the earlier.
    pub fn to_instant(&self, local_ms: i64) -> i64 {
        let offset_ms = match self {
            Self::Fixed { offset_ms } => *offset_ms,
            Self::Named(zone) => {
                let wall_clock = TimeZone::UTC.to_datetime(nearest_timestamp(local_ms));
                let (AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Gap { before: offset, .. }
                | AmbiguousOffset::Fold { before: offset, .. }) = zone.to_ambiguous_timestamp(wall_clock).offset();
                i64::from(offset.seconds()) * 1000
            }
        };
        local_ms.saturating_sub(offset_ms)
    }
}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.offset_ms(0).hash(state);
    }
}

/// Offsets change on whole seconds, and not beyond the years that `jiff` holds.
fn nearest_timestamp(ms: i64) -> Timestamp {
    let second = ms.div_euclid(1000).clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    Timestamp::from_second(second).expect("the second is within range")
}
