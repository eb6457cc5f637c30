//! ISO 8601 periods.

use super::iso::Cursor;
use super::{Civil, DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Zone};
use crate::{Error, Result, quoted};

/// Months, weeks and days move on the wall clock; milliseconds move in elapsed time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Period {
    pub months: i64,
    pub weeks: i64,
    pub days: i64,
    pub ms: i64,
}

impl Period {
    const ZERO: Self = Self { months: 0, weeks: 0, days: 0, ms: 0 };
    pub const WEEK: Self = Self { weeks: 1, ..Self::ZERO };

    pub const fn of_months(months: i64) -> Self {
        Self { months, ..Self::ZERO }
    }

    pub const fn of_days(days: i64) -> Self {
        Self { days, ..Self::ZERO }
    }

    pub const fn of_ms(ms: i64) -> Self {
        Self { ms, ..Self::ZERO }
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::read(&text.to_ascii_uppercase())
            .ok_or_else(|| Error::invalid(format!("{} is not an ISO 8601 period, such as PT15M or P1D", quoted(text))))
    }

    fn read(text: &str) -> Option<Self> {
        let mut cursor = Cursor::new(text.strip_prefix('P').filter(|rest| !matches!(*rest, "" | "T"))?);
        let (mut period, mut in_time) = (Self::ZERO, false);
        while !cursor.is_done() {
            in_time |= cursor.skip(b'T');
            let sign = cursor.sign().unwrap_or(1);
            let count = sign * cursor.number(1, 10)?;
            let fraction_ms = if cursor.skip(b'.') { Some(sign * cursor.fraction(SECOND_MS, 9)?) } else { None };
            let (field, amount) = match (in_time, cursor.rest.split_off_first()?, fraction_ms) {
                (false, b'Y', None) => (&mut period.months, count * 12),
                (false, b'M', None) => (&mut period.months, count),
                (false, b'W', None) => (&mut period.weeks, count),
                (false, b'D', None) => (&mut period.days, count),
                (true, b'H', None) => (&mut period.ms, count * HOUR_MS),
                (true, b'M', None) => (&mut period.ms, count * MINUTE_MS),
                (true, b'S', _) => (&mut period.ms, count * SECOND_MS + fraction_ms.unwrap_or(0)),
                _ => return None,
            };
            *field = field.checked_add(amount)?;
        }
        Some(period)
    }

    /// The period that SQL calls `unit`, such as `HOUR`.
    pub fn of_unit(unit: &str) -> Result<Self> {
        Ok(match unit.to_ascii_uppercase().trim_end_matches('S') {
            "MILLISECOND" => Self::of_ms(1),
            "SECOND" => Self::of_ms(SECOND_MS),
            "MINUTE" => Self::of_ms(MINUTE_MS),
            "HOUR" => Self::of_ms(HOUR_MS),
            "DAY" => Self::of_days(1),
            "WEEK" => Self::WEEK,
            "MONTH" => Self::of_months(1),
            "QUARTER" => Self::of_months(3),
            "YEAR" => Self::of_months(12),
            "DECADE" => Self::of_months(120),
            "CENTURY" => Self::of_months(1200),
            "MILLENNIUM" => Self::of_months(12_000),
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not a unit of time; use SECOND, MINUTE, HOUR, DAY, WEEK, MONTH, QUARTER or YEAR",
                    quoted(unit)
                )));
            }
        })
    }

    pub(super) fn has_calendar_part(self) -> bool {
        self != Self::of_ms(self.ms)
    }

    /// The length, with a month at its mean. It is exact for a period with no months at a fixed offset.
    pub fn mean_ms(self) -> i64 {
        const MEAN_MONTH_MS: i128 = 2_629_746_000;
        let days = i128::from(self.weeks) * 7 + i128::from(self.days);
        let total = i128::from(self.months) * MEAN_MONTH_MS + days * i128::from(DAY_MS) + i128::from(self.ms);
        total.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Moves an instant by `times` periods; `None` past the range of time.
    pub fn shift(self, instant: i64, times: i64, zone: &Zone) -> Option<i64> {
        if self.has_calendar_part() && times != 0 {
            self.shift_local(zone.to_local(instant), times, zone)
        } else {
            instant.checked_add(self.ms.checked_mul(times)?)
        }
    }

    /// As `shift`, from a wall-clock time.
    pub(super) fn shift_local(self, mut local_ms: i64, times: i64, zone: &Zone) -> Option<i64> {
        if self.months != 0 {
            local_ms = Civil::from_local_ms(local_ms).plus_months(self.months.checked_mul(times)?)?.to_local_ms()?;
        }
        let days = self.weeks.checked_mul(7)?.checked_add(self.days)?.checked_mul(times)?;
        zone.to_instant(local_ms.checked_add(days.checked_mul(DAY_MS)?)?).checked_add(self.ms.checked_mul(times)?)
    }
}
