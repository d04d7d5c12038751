//! Dates and times as tables hold them. One without a zone is in UTC.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc, Weekday};
use regex::{Captures, Regex};

use crate::text::table::is_missing;

/// Seconds since 1970 reached this in 1973. A smaller number is more likely a year, or a spreadsheet's day.
const LEAST_EPOCH: f64 = 1e8;
/// Its start in seconds since 1970, which is the zero of Go's and .NET's times.
pub const YEAR_ONE: i64 = -62_135_596_800;

static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ix) (?:T|\s(?:at\s)?) (?<hour>[0-9]{1,2}) : (?<minute>[0-9]{2})
        (?: : (?<second>[0-9]{2}) (?:[.,](?<fraction>[0-9]+))? )?
        \s* (?:(?<half>[ap])\.?m\.?)? \s* (?:Z|UTC|GMT)?
        (?: (?<sign>[+-]) (?<zone_hours>[0-9]{1,2}) :? (?<zone_minutes>[0-9]{2})? )? (?:\s*[(\[].*[)\]])?";
    Regex::new(pattern).expect("it is valid")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// 01/02/2024 is in February
    Dmy,
    /// 01/02/2024 is in January
    Mdy,
}

pub struct TimeParser {
    /// As given, or as an earlier date of the file has shown.
    order: Option<DateOrder>,
    is_order_given: bool,
}

impl TimeParser {
    pub fn new(order: Option<DateOrder>) -> Self {
        Self { order, is_order_given: order.is_some() }
    }

    /// `None` for a missing value.
    pub fn parse(&mut self, written: &str) -> Result<Option<DateTime<Utc>>> {
        let written = written.trim();
        if is_missing(written) || written == "NaT" {
            return Ok(None);
        }
        let time = self.parse_any(written)?.filter(|time| (1..=9999).contains(&time.year()));
        let time = time.with_context(|| format!("{written:?} is not a time; write it as 2024-03-01T09:30:00Z"))?;
        // Results and tables hold no more.
        Ok(DateTime::from_timestamp_millis(time.timestamp_millis()))
    }

    fn parse_any(&mut self, written: &str) -> Result<Option<DateTime<Utc>>> {
        if let Ok(time) = DateTime::parse_from_rfc3339(written).or_else(|_| DateTime::parse_from_rfc2822(written)) {
            return Ok(Some(time.to_utc()));
        }
        if let Some(time) = compact(written) {
            return Ok(Some(time.and_utc()));
        }
        if let Ok(number) = written.parse::<f64>() {
            let advice = "it could be a year or a spreadsheet's day; write it as 2024-03-01";
            ensure!(number == 0.0 || number.abs() >= LEAST_EPOCH, "{written} is too small for a time: {advice}");
            return Ok(since_epoch(written, number));
        }
        let since_midnight = match CLOCK.captures(written) {
            Some(clock) => since_utc_midnight(&clock),
            None => Some(TimeDelta::zero()),
        };
        let Some(date) = self.parse_date(CLOCK.replace(written, " ").trim())? else { return Ok(None) };
        Ok(since_midnight.and_then(|delta| date.and_time(NaiveTime::MIN).and_utc().checked_add_signed(delta)))
    }

    fn parse_date(&mut self, written: &str) -> Result<Option<NaiveDate>> {
        let (mut numbers, mut named_month) = (Vec::new(), None);
        for word in written.split([' ', '\u{a0}', ',', '.', '/', '-', '年', '月', '日']).filter(|word| !word.is_empty())
        {
            let digits = ["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
            let month = if word.eq_ignore_ascii_case("sept") { Ok(Month::September) } else { word.parse() };
            if let Ok(number) = digits.parse::<u16>() {
                numbers.push((u32::from(number), digits.len()));
            } else if let Ok(month) = month {
                named_month = Some(month.number_from_month());
            } else if word.parse::<Weekday>().is_err() {
                return Ok(None);
            }
        }
        let (year, month, day) = match (named_month, &numbers[..]) {
            (Some(month), &[(year, 4), (day, _)] | &[(day, _), (year, 4)]) => (year, month, day),
            (Some(month), &[(day, _), (year, 2)]) => (full_year(year), month, day),
            (Some(month), &[(year, 4)]) | (None, &[(year, 4), (month, _)]) => (year, month, 1),
            (None, &[(year, 4), (month, _), (day, _)]) => (year, month, day),
            (None, &[(first, _), (second, _), (year, digits @ (2 | 4))]) => {
                ensure!(
                    digits == 4 || self.is_order_given,
                    "{written:?} has a year of two digits; if that comes last, give --date-order dmy or mdy"
                );
                let year = if digits == 2 { full_year(year) } else { year };
                match self.order_of(first, second, written)? {
                    DateOrder::Dmy => (year, second, first),
                    DateOrder::Mdy => (year, first, second),
                }
            }
            _ => return Ok(None),
        };
        Ok(NaiveDate::from_ymd_opt(year.cast_signed(), month, day))
    }

    fn order_of(&mut self, first: u32, second: u32, written: &str) -> Result<DateOrder> {
        let shown = match (first > 12, second > 12) {
            (true, false) => Some(DateOrder::Dmy),
            (false, true) => Some(DateOrder::Mdy),
            _ => None,
        };
        match (self.order, shown) {
            (Some(known), Some(shown)) if known != shown => {
                bail!("{written:?} has its day and month in another order than --date-order or earlier rows")
            }
            (Some(order), _) | (None, Some(order)) => Ok(*self.order.insert(order)),
            // Nobody writes the month first with dots.
            (None, None) if first == second || written.contains('.') => Ok(DateOrder::Dmy),
            (None, None) => {
                bail!("{written:?} is ambiguous: the day or the month may come first; give --date-order dmy or mdy")
            }
        }
    }
}

/// As POSIX reads two digits.
fn full_year(year: u32) -> u32 {
    year + if year < 69 { 2000 } else { 1900 }
}

/// 20240301, 20240301093000 or 20240301T093000Z.
fn compact(written: &str) -> Option<NaiveDateTime> {
    let digits = written.trim_end_matches('Z').replacen('T', "", 1);
    if !matches!(digits.len(), 8 | 12 | 14) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let time = NaiveDateTime::parse_from_str(&format!("{digits:0<14}"), "%Y%m%d%H%M%S").ok()?;
    // Milliseconds since 1970 had twelve digits until 2001.
    (written.len() != 12 || (1900..2100).contains(&time.year())).then_some(time)
}

/// The size tells seconds from their thousandths, millionths and billionths: the first that gives a year of 1653 to 2286.
fn since_epoch(written: &str, number: f64) -> Option<DateTime<Utc>> {
    let milliseconds = match number.abs() {
        _ if [1.0, 1e3, 1e6].contains(&(number / YEAR_ONE as f64)) => YEAR_ONE * 1000,
        ..1e10 => (number * 1e3).round() as i64,
        ..1e13 => number as i64,
        ..1e16 => number as i64 / 1_000,
        // A float would round these.
        ..1e19 => written.parse().unwrap_or(number as i64) / 1_000_000,
        _ => return None,
    };
    DateTime::from_timestamp_millis(milliseconds)
}

fn since_utc_midnight(clock: &Captures) -> Option<TimeDelta> {
    let number = |name| clock.name(name).and_then(|digits| digits.as_str().parse::<u32>().ok()).unwrap_or(0);
    let hour = match clock.name("half").map(|half| half.as_str().eq_ignore_ascii_case("p")) {
        Some(is_afternoon) => number("hour") % 12 + if is_afternoon { 12 } else { 0 },
        None => number("hour"),
    };
    let fraction = clock.name("fraction").map_or("", |digits| digits.as_str());
    let milliseconds = format!("{fraction:0<3.3}").parse().ok()?;
    let local = NaiveTime::from_hms_milli_opt(hour, number("minute"), number("second"), milliseconds)? - NaiveTime::MIN;
    let zone = TimeDelta::minutes((60 * number("zone_hours") + number("zone_minutes")).into());
    Some(if clock.name("sign").is_some_and(|sign| sign.as_str() == "-") { local + zone } else { local - zone })
}
