//! Time, as milliseconds since 1970 in an `i64`.
//!
//! Druid's clients send years far outside what date libraries hold, so the calendar arithmetic is ours and
//! `jiff` supplies the zone rules.

mod civil;
mod granularity;
mod interval;
mod iso;
mod pattern;
mod period;
mod zone;

pub use civil::Civil;
pub use granularity::Granularity;
pub use interval::Interval;
pub use iso::{iso_text, iso_text_in, parse_iso, write_iso};
pub use pattern::Pattern;
pub use period::Period;
pub use zone::Zone;

pub const SECOND_MS: i64 = 1000;
pub const MINUTE_MS: i64 = 60 * SECOND_MS;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
pub const DAY_MS: i64 = 24 * HOUR_MS;

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
