//! Exact amounts of CPU, memory and other resources.

mod convert;
mod text;

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    iter::Sum,
    ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign},
};

pub(crate) use convert::PATTERN;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;

/// An amount such as `250m`, `1.5Gi` or `12e6`, with exact arithmetic: Go's `resource.Quantity`.
///
/// Amounts compare and hash by value, so `1Ki` equals `1024`. They print in canonical form, in the
/// notation that they were written in. A sum takes the notation of its first term that is not zero.
/// The default is zero.
///
/// Parsing rounds away from zero to a whole `1n`, and caps an amount with a binary suffix at 2⁶³ − 1,
/// as Go does. Unlike Go's, the range ends at about ±1.7e29: text beyond it is refused, and arithmetic
/// saturates there.
///
/// It deserializes from a string or a bare number, and serializes to a string.
///
/// ```
/// use steersman::Quantity;
///
/// let request: Quantity = "1.5Gi".parse()?;
/// assert_eq!((request * 3 + "512Mi".parse()?).to_string(), "5Gi");
/// assert_eq!("0.25".parse::<Quantity>()?.milli_value(), 250);
/// # Ok::<(), steersman::Error>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    /// Never `i128::MIN`, so that negation is exact.
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    /// `12M`
    #[default]
    Decimal,
    /// `12Mi`
    Binary,
    /// `12e6`
    Exponent,
}

impl Quantity {
    /// No amount at all.
    pub const ZERO: Self = Self { nanos: 0, notation: Notation::Decimal };

    /// An amount in thousandths, such as millicores.
    pub fn from_milli(milli: i64) -> Self {
        Self::ZERO.with_nanos(i128::from(milli) * NANOS_PER_MILLI)
    }

    /// A number of bytes, which prints with a binary suffix where one fits exactly.
    pub fn from_bytes(bytes: i64) -> Self {
        Self { notation: Notation::Binary, ..Self::from(bytes) }
    }

    /// The amount in whole units, rounded away from zero. Saturates at the ends of `i64`.
    pub fn value(self) -> i64 {
        self.count(NANOS_PER_UNIT)
    }

    /// The amount in thousandths, rounded away from zero. Saturates at the ends of `i64`.
    pub fn milli_value(self) -> i64 {
        self.count(NANOS_PER_MILLI)
    }

    /// The amount as an approximate float, for metrics and ratios.
    pub fn to_f64(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    /// Whether the amount is zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    fn count(self, step: i128) -> i64 {
        let steps = self.nanos / step + (self.nanos % step).signum();
        steps.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn with_nanos(self, nanos: i128) -> Self {
        Self { nanos: nanos.max(-i128::MAX), ..self }
    }
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self::ZERO.with_nanos(i128::from(units) * NANOS_PER_UNIT)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let leader = if self.is_zero() { other } else { self };
        leader.with_nanos(self.nanos.saturating_add(other.nanos))
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        self.with_nanos(-self.nanos)
    }
}

impl Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        self.with_nanos(self.nanos.saturating_mul(factor.into()))
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl<'a> Sum<&'a Quantity> for Quantity {
    fn sum<I: Iterator<Item = &'a Self>>(terms: I) -> Self {
        terms.copied().sum()
    }
}
