//! The proleptic Gregorian calendar.

use super::{DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS};

const DAYS_IN_400_YEARS: i64 = 146_097;
/// From 0000-03-01, where a year ends with its leap day, to 1970-01-01.
const DAYS_TO_EPOCH: i64 = 719_468;
/// The years of Druid's first and last instants lie just inside this.
const MAX_YEAR: i64 = 150_000_000;

/// A date and time on a wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
    pub ms_of_day: i64,
}

impl Civil {
    pub fn from_local_ms(local_ms: i64) -> Self {
        let days = local_ms.div_euclid(DAY_MS) + DAYS_TO_EPOCH;
        let day_of_era = days.rem_euclid(DAYS_IN_400_YEARS);
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let month_from_march = (5 * day_of_year + 2) / 153;
        let month = (month_from_march + 2) % 12 + 1;
        Self {
            year: year_of_era + days.div_euclid(DAYS_IN_400_YEARS) * 400 + i64::from(month <= 2),
            month,
            day: day_of_year - (153 * month_from_march + 2) / 5 + 1,
            ms_of_day: local_ms.rem_euclid(DAY_MS),
        }
    }

    /// `None` for a date that does not exist, or a year beyond any instant.
    pub fn to_local_ms(self) -> Option<i64> {
        let exists = (1..=12).contains(&self.month) && (1..=self.days_in_month()).contains(&self.day);
        (exists && (-MAX_YEAR..=MAX_YEAR).contains(&self.year)).then(|| self.epoch_day() * DAY_MS + self.ms_of_day)
    }

    fn epoch_day(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let year_of_era = year.rem_euclid(400);
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year;
        year.div_euclid(400) * DAYS_IN_400_YEARS + day_of_era - DAYS_TO_EPOCH
    }

    fn days_in_month(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    /// A day that the new month lacks becomes its last.
    pub fn plus_months(self, months: i64) -> Option<Self> {
        let total = (self.year * 12 + self.month - 1).checked_add(months)?;
        let moved = Self { year: total.div_euclid(12), month: total.rem_euclid(12) + 1, ..self };
        Some(Self { day: self.day.min(moved.days_in_month()), ..moved })
    }

    pub fn hour(self) -> i64 {
        self.ms_of_day / HOUR_MS
    }

    pub fn minute(self) -> i64 {
        self.ms_of_day / MINUTE_MS % 60
    }

    pub fn second(self) -> i64 {
        self.ms_of_day / SECOND_MS % 60
    }

    pub fn millisecond(self) -> i64 {
        self.ms_of_day % SECOND_MS
    }

    /// Monday is 1 and Sunday is 7.
    pub fn weekday(self) -> i64 {
        (self.epoch_day() + 3).rem_euclid(7) + 1
    }

    pub fn day_of_year(self) -> i64 {
        self.epoch_day() - Self { month: 1, day: 1, ..self }.epoch_day() + 1
    }

    /// The ISO year and week, which are those of the week's Thursday.
    pub fn iso_week(self) -> (i64, i64) {
        let thursday = Self::from_local_ms((self.epoch_day() + 4 - self.weekday()).saturating_mul(DAY_MS));
        (thursday.year, (thursday.day_of_year() - 1) / 7 + 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_calendar_agrees_with_jiff(ms in -300_000_000_000_000_i64..250_000_000_000_000) {
            let theirs = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::from_millisecond(ms).unwrap()).date();
            let ours = Civil::from_local_ms(ms);
            prop_assert_eq!((ours.year, ours.month, ours.day), (theirs.year().into(), theirs.month().into(), theirs.day().into()));
            prop_assert_eq!(ours.day_of_year(), i64::from(theirs.day_of_year()));
            let week = theirs.iso_week_date();
            prop_assert_eq!(ours.iso_week(), (week.year().into(), week.week().into()));
            prop_assert_eq!(ours.to_local_ms(), Some(ms));
        }
    }
}
