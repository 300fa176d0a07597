//! Times, spelled as Go's JSON spells them.

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::DateTimePrinter;

use crate::Error;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// RFC 3339 in UTC, with `digits` digits after the second.
pub(super) fn timestamp(seconds: i64, nanos: i32, digits: u8) -> Result<String, Error> {
    const OUT_OF_RANGE: Error = Error::Malformed("a time is out of range");
    // A civil time, because `jiff::Timestamp` ends a day short of 9999-12-31, a common "never".
    let time = SignedDuration::from_secs(seconds)
        .checked_add(SignedDuration::from_nanos(nanos.into()))
        .and_then(|elapsed| EPOCH.checked_add(elapsed).ok())
        .ok_or(OUT_OF_RANGE)?;
    let mut text = String::with_capacity(27);
    DateTimePrinter::new()
        .precision(Some(digits))
        .print_datetime(&time, &mut text)
        .map_err(|_| OUT_OF_RANGE)?;
    text.push('Z');
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_cover_the_years_of_rfc_3339() {
        assert_eq!(timestamp(253_402_300_799, 0, 0).unwrap(), "9999-12-31T23:59:59Z");
        assert_eq!(timestamp(-1, 1_999, 6).unwrap(), "1969-12-31T23:59:59.000001Z");
        assert!(timestamp(i64::MAX, i32::MAX, 6).is_err());
        assert!(timestamp(i64::MIN, i32::MIN, 0).is_err());
    }
}
