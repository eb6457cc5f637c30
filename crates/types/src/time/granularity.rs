//! Cutting time into buckets. Each bucket holds its instants, and buckets tile time across changes of clocks.

use super::{DAY_MS, HOUR_MS, Interval, MINUTE_MS, Period, Zone, parse_iso};
use crate::json::Node;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Granularity {
    buckets: Buckets,
    zone: Zone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Buckets {
    All,
    Even {
        length_ms: i64,
        origin: i64,
    },
    /// Whole hours of the wall clock, in a zone whose offset may change by less than an hour.
    LocalHour,
    Calendar {
        period: Period,
        local_origin: i64,
    },
}

const NAMED: [(&str, Option<Period>); 17] = [
    ("all", None),
    ("none", Some(Period::of_ms(1))),
    ("second", Some(Period::of_ms(1000))),
    ("minute", Some(Period::of_ms(MINUTE_MS))),
    ("five_minute", Some(Period::of_ms(5 * MINUTE_MS))),
    ("ten_minute", Some(Period::of_ms(10 * MINUTE_MS))),
    ("fifteen_minute", Some(Period::of_ms(15 * MINUTE_MS))),
    ("thirty_minute", Some(Period::of_ms(30 * MINUTE_MS))),
    ("hour", Some(Period::of_ms(HOUR_MS))),
    ("six_hour", Some(Period::of_ms(6 * HOUR_MS))),
    ("eight_hour", Some(Period::of_ms(8 * HOUR_MS))),
    ("twelve_hour", Some(Period::of_ms(12 * HOUR_MS))),
    ("day", Some(Period::of_days(1))),
    ("week", Some(Period::WEEK)),
    ("month", Some(Period::of_months(1))),
    ("quarter", Some(Period::of_months(3))),
    ("year", Some(Period::of_months(12))),
];

impl Granularity {
    pub const ALL: Self = Self { buckets: Buckets::All, zone: Zone::UTC };
    pub const NONE: Self = Self::even(1, 0);
    pub const DAY: Self = Self::even(DAY_MS, 0);

    const fn even(length_ms: i64, origin: i64) -> Self {
        Self { buckets: Buckets::Even { length_ms, origin: origin.rem_euclid(length_ms) }, zone: Zone::UTC }
    }

    /// Buckets of one period. With no origin they count from 1970 on the zone's clock, but single weeks start on Monday.
    pub fn new(period: Period, origin: Option<i64>, zone: Zone) -> Result<Self> {
        let parts = [period.months, period.weeks, period.days, period.ms];
        let length_ms = period.mean_ms();
        if parts.iter().any(|&part| part < 0) || !(1..Interval::ETERNITY.end / 2).contains(&length_ms) {
            return Err(Error::invalid("the period of a granularity must be positive, and under 70 million years"));
        }
        let default_origin = if period == Period::WEEK { -3 * DAY_MS } else { 0 };
        let local_origin = origin.map_or(default_origin, |origin| zone.to_local(origin));
        let is_fixed = matches!(zone, Zone::Fixed { .. });
        let buckets = if !is_fixed && origin.is_none() && period == Period::of_ms(HOUR_MS) {
            Buckets::LocalHour
        } else if period.months == 0 && (is_fixed || !period.has_calendar_part()) {
            Self::even(length_ms, origin.unwrap_or_else(|| zone.to_instant(local_origin))).buckets
        } else {
            Buckets::Calendar { period, local_origin }
        };
        Ok(Self { buckets, zone })
    }

    /// Reads a name such as `"hour"`, or an object of type `period`, `duration`, `all` or `none`.
    pub fn from_json(node: &Node) -> Result<Self> {
        let named = |node: &Node| match node.choice("granularity", &NAMED)? {
            Some(period) => Self::new(period, None, Zone::UTC),
            None => Ok(Self::ALL),
        };
        if node.json.is_string() {
            return named(node);
        }
        let zone = node.optional("timeZone", |zone| zone.parsed(Zone::parse))?.unwrap_or(Zone::UTC);
        let origin = node.optional("origin", |origin| {
            let instant = origin.json.as_i64().or_else(|| parse_iso(origin.json.as_str()?, &Zone::UTC));
            instant.ok_or_else(|| origin.error(format_args!("{} is not an ISO 8601 time", origin.json)))
        })?;
        let period = match node.required_str("type")? {
            "period" => node.require("period")?.parsed(Period::parse)?,
            "duration" => Period::of_ms(node.require("duration")?.long()?),
            "all" | "none" => return named(&node.require("type")?),
            other => return Err(node.unknown("granularity type", other, &["period", "duration", "all", "none"])),
        };
        Self::new(period, origin, zone).map_err(|error| node.locate(error))
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    pub fn is_all(&self) -> bool {
        self.buckets == Buckets::All
    }

    /// About how long a bucket is.
    pub fn mean_ms(&self) -> i64 {
        match self.buckets {
            Buckets::All => i64::MAX,
            Buckets::Even { length_ms, .. } => length_ms,
            Buckets::LocalHour => HOUR_MS,
            Buckets::Calendar { period, .. } => period.mean_ms(),
        }
    }

    /// The bucket that holds `instant`. Instants beyond eternity count as its first or last.
    pub fn bucket(&self, instant: i64) -> Interval {
        let instant = instant.clamp(Interval::ETERNITY.start, Interval::ETERNITY.end - 1);
        match self.buckets {
            Buckets::All => Interval::ETERNITY,
            Buckets::Even { length_ms, origin } => {
                let start = instant - (instant - origin).rem_euclid(length_ms);
                Interval { start, end: start + length_ms }
            }
            Buckets::LocalHour => self.local_hour(instant),
            Buckets::Calendar { period, local_origin } => {
                let edge = |index: i64| {
                    let beyond = if index < 0 { i64::MIN } else { i64::MAX };
                    period.shift_local(local_origin, index, &self.zone).unwrap_or(beyond)
                };
                let mut index = instant.saturating_sub(local_origin).div_euclid(period.mean_ms());
                while edge(index) > instant {
                    index -= 1;
                }
                while edge(index + 1) <= instant {
                    index += 1;
                }
                Interval { start: edge(index), end: edge(index + 1) }
            }
        }
    }

    /// An edge is an instant at which the clock shows a whole hour, under the offset before or after a change.
    fn local_hour(&self, instant: i64) -> Interval {
        let mut bucket = Interval { start: instant - 2 * HOUR_MS, end: instant + 2 * HOUR_MS };
        for offset_ms in [bucket.start, bucket.end].map(|near| self.zone.offset_ms(near)) {
            let floor = instant - (instant + offset_ms).rem_euclid(HOUR_MS);
            for edge in (-1..=2).map(|hours| floor + hours * HOUR_MS) {
                match self.zone.to_local(edge).rem_euclid(HOUR_MS) {
                    0 if edge <= instant => bucket.start = bucket.start.max(edge),
                    0 => bucket.end = bucket.end.min(edge),
                    _ => {}
                }
            }
        }
        bucket
    }

    /// The buckets that overlap `interval`, in order.
    pub fn buckets(&self, interval: Interval) -> impl Iterator<Item = Interval> {
        let end = interval.end.min(Interval::ETERNITY.end);
        let first = (interval.start < end).then(|| self.bucket(interval.start));
        std::iter::successors(first, move |bucket| (bucket.end < end).then(|| self.bucket(bucket.end)))
    }

    /// The smallest run of whole buckets that covers `interval`.
    pub fn widen(&self, interval: Interval) -> Interval {
        Interval { start: self.bucket(interval.start).start, end: self.bucket(interval.end - 1).end }
    }

    /// A function from an instant to its bucket that is quick when neighbouring calls share one.
    pub fn bucketer(&self) -> impl FnMut(i64) -> Interval {
        let mut last = Interval { start: 0, end: 0 };
        move |instant| {
            if !last.contains(instant) {
                last = self.bucket(instant);
            }
            last
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::iso_text_in;
    use super::*;

    fn start_of(instant: &str, period: &str, origin: Option<&str>, zone: &str) -> String {
        let time = |text| parse_iso(text, &Zone::UTC).unwrap();
        let zone = Zone::parse(zone).unwrap();
        let granularity = Granularity::new(Period::parse(period).unwrap(), origin.map(time), zone.clone()).unwrap();
        iso_text_in(granularity.bucket(time(instant)).start, &zone)
    }

    #[test]
    fn a_day_with_no_midnight_starts_at_its_first_instant() {
        assert_eq!(start_of("2018-11-04T15:00Z", "P1D", None, "America/Sao_Paulo"), "2018-11-04T01:00:00.000-02:00");
    }

    #[test]
    fn an_origin_keeps_its_wall_clock_time_across_a_change_of_clocks() {
        let start = start_of("2024-03-03T03:00-06:00", "P7D", Some("2024-03-24T02:30-05:00"), "America/Chicago");
        assert_eq!(start, "2024-03-03T02:30:00.000-06:00");
    }

    #[test]
    fn weeks_start_on_monday_and_hours_on_the_local_hour() {
        assert_eq!(start_of("2024-05-01", "P1W", None, "UTC"), "2024-04-29T00:00:00.000Z");
        assert_eq!(start_of("2024-05-01", "PT1H", None, "Asia/Kathmandu"), "2024-05-01T05:00:00.000+05:45");
        assert_eq!(start_of("1969-05-10", "P3M", None, "UTC"), "1969-04-01T00:00:00.000Z");
    }

    #[test]
    fn buckets_tile_time_across_every_change_of_clocks_in_every_zone() {
        let periods =
            ["PT15M", "PT1H", "PT6H", "P1D", "P1W", "P1M", "P1DT12H"].map(|text| Period::parse(text).unwrap());
        let mut changes = 0;
        for name in jiff::tz::db().available() {
            let zone = Zone::parse(name.as_str()).unwrap();
            let granularities = periods.map(|period| Granularity::new(period, None, zone.clone()).unwrap());
            let rules = jiff::tz::TimeZone::get(name.as_str()).unwrap();
            let instants = rules.following(jiff::Timestamp::MIN).map(|change| change.timestamp().as_millisecond());
            // After 2037 the last rule only repeats.
            for change in instants.take_while(|&change| change < 2_145_916_800_000) {
                changes += 1;
                for granularity in &granularities {
                    for instant in [change - 1, change, change + 31 * MINUTE_MS] {
                        let bucket = granularity.bucket(instant);
                        let tiles = bucket.contains(instant)
                            && granularity.bucket(bucket.start) == bucket
                            && granularity.bucket(bucket.end - 1) == bucket
                            && granularity.bucket(bucket.start - 1).end == bucket.start
                            && granularity.bucket(bucket.end).start == bucket.end;
                        assert!(tiles, "{name} at {instant}: {bucket:?} of {:?}", granularity.buckets);
                    }
                }
            }
        }
        assert!(changes > 20_000, "only {changes} changes were found");
    }

    proptest! {
        #[test]
        fn buckets_hold_their_instants_and_tile_time(
            instant in -2_000_000_000_000_i64..2_000_000_000_000,
            period in prop::sample::select(&["PT1H", "PT6H", "P1D", "P1W", "P1M", "P1M3DT2H", "P1Y"]),
            zone in prop::sample::select(&["UTC", "-03:30", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"]),
            origin in prop::option::of(0_i64..1_000_000_000_000),
        ) {
            let granularity = Granularity::new(Period::parse(period).unwrap(), origin, Zone::parse(zone).unwrap()).unwrap();
            let bucket = granularity.bucket(instant);
            prop_assert!(bucket.contains(instant));
            prop_assert_eq!(granularity.bucket(bucket.start), bucket);
            prop_assert_eq!(granularity.bucket(bucket.end).start, bucket.end);
        }
    }
}
