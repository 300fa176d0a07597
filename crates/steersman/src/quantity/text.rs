//! Parsing and canonical printing.

use std::{fmt, str::FromStr};

use super::{NANOS_PER_UNIT, Notation, Quantity};
use crate::error::{Error, Reason};

/// Powers of 1000, from the nano up.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Powers of 1024, from the unit up.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const BINARY_CAP: i128 = i64::MAX as i128 * NANOS_PER_UNIT;

/// What a suffix means: the number times `factor` times 10^`shift` is the amount in nanos.
struct Scale {
    notation: Notation,
    factor: i128,
    shift: i64,
}

impl Scale {
    fn of(suffix: &str) -> Option<Self> {
        let among = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        if let Some(power) = among(&DECIMAL_SUFFIXES) {
            return Some(Self { notation: Notation::Decimal, factor: 1, shift: 3 * power as i64 });
        }
        if let Some(power) = among(&BINARY_SUFFIXES) {
            return Some(Self { notation: Notation::Binary, factor: 1 << (10 * power), shift: 9 });
        }
        let exponent: i64 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self { notation: Notation::Exponent, factor: 1, shift: exponent.saturating_add(9) })
    }

    /// Rounds up, and gives `None` on overflow. Takes time in the number of digits, whatever the shift.
    fn nanos(&self, whole: &str, fraction: &str) -> Option<i128> {
        let digits = || whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
        if digits().all(|digit| digit == 0) {
            return Some(0);
        }
        let len = whole.len() + fraction.len();
        let point = self.shift.saturating_add(whole.len() as i64);
        if point < 0 {
            return Some(1);
        }
        let kept = point.min(len as i64) as usize;
        let integer = digits().take(kept).try_fold(0_i128, |n, d| n.checked_mul(10)?.checked_add(d))?;
        let padding = 10_i128.checked_pow(u32::try_from(point - kept as i64).ok()?)?;

        // Long multiplication, as a binary factor can lift digits from below the nano into the result.
        let (mut carry, mut inexact) = (0, false);
        for digit in digits().rev().take(len - kept) {
            let product = digit * self.factor + carry;
            inexact |= product % 10 != 0;
            carry = product / 10;
        }
        integer.checked_mul(padding)?.checked_mul(self.factor)?.checked_add(carry + i128::from(inexact))
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

impl FromStr for Quantity {
    type Err = Error;

    /// Fails with [`Reason::Undecodable`] when the text is no quantity, or is out of range.
    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |why| {
            let start: String = text.chars().take(64).collect();
            Error::new(Reason::Undecodable, format!("{start:?} is not a quantity: {why}"))
        };
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let scale = Scale::of(suffix)
            .filter(|_| !whole.is_empty() || !fraction.is_empty())
            .ok_or_else(|| refuse("expected a number and an optional suffix, such as 250m, 1.5Gi or 12e6"))?;

        let mut notation = scale.notation;
        let mut nanos = scale.nanos(whole, fraction);
        if notation == Notation::Binary {
            nanos = Some(nanos.map_or(BINARY_CAP, |nanos| nanos.min(BINARY_CAP)));
            if matches!(nanos, Some(1..NANOS_PER_UNIT)) {
                notation = Notation::Decimal;
            }
        }
        let nanos = nanos.ok_or_else(|| refuse("it is beyond ±1.7e29"))?;
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }
}

/// Divides by `base` while that is exact, at most `limit` times, and says how often it did.
fn reduce(mut number: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut power = 0;
    while power < limit && number % base == 0 {
        number /= base;
        power += 1;
    }
    (number, power)
}

impl Quantity {
    fn canonical(self) -> String {
        let units = self.nanos / NANOS_PER_UNIT;
        match self.notation {
            _ if self.is_zero() => "0".to_owned(),
            Notation::Binary if units.abs() >= 1024 && self.nanos % NANOS_PER_UNIT == 0 => {
                let (number, power) = reduce(units, 1024, BINARY_SUFFIXES.len() - 1);
                format!("{number}{}", BINARY_SUFFIXES[power])
            }
            Notation::Binary | Notation::Decimal => {
                let (number, power) = reduce(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                format!("{number}{}", DECIMAL_SUFFIXES[power])
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (number, 3) => number.to_string(),
                (number, power) => format!("{number}e{}", 3 * power as i64 - 9),
            },
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.canonical())
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantity({self})")
    }
}
