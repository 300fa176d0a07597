//! Random values that look like a cluster's.

use std::ops::Range;

/// The alphabet of Kubernetes' generated names.
const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

const WORDS: [&str; 32] = [
    "account", "audit", "billing", "cart", "catalog", "checkout", "export", "feed", "fraud", "gateway",
    "geo", "identity", "image", "index", "ingest", "invoice", "ledger", "mail", "media", "metrics", "notify",
    "order", "payment", "pricing", "profile", "report", "review", "search", "session", "shipping", "stock",
    "upload",
];

pub struct Random(fastrand::Rng);

impl Random {
    /// The stream for one object or template, independent of every other.
    pub fn new(seed: u64, purpose: u64, index: usize) -> Self {
        let mix = |state: u64, part: u64| fastrand::Rng::with_seed(state ^ part).u64(..);
        Self(fastrand::Rng::with_seed([seed, purpose, index as u64].into_iter().fold(0, mix)))
    }

    pub fn number(&mut self, range: Range<usize>) -> usize {
        self.0.usize(range)
    }

    pub fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.number(0..choices.len())]
    }

    pub fn word(&mut self) -> &'static str {
        self.pick(&WORDS)
    }

    pub fn letters(&mut self, length: usize) -> String {
        (0..length).map(|_| char::from(LETTERS[self.number(0..LETTERS.len())])).collect()
    }

    pub fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.0.digit(16)).collect()
    }

    pub fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    /// Two instants, some seconds apart.
    pub fn times(&mut self) -> [String; 2] {
        let (day, hour, minute) = (self.number(1..29), self.number(0..24), self.number(0..60));
        [0..30, 30..60]
            .map(|seconds| format!("2026-03-{day:02}T{hour:02}:{minute:02}:{:02}Z", self.number(seconds)))
    }
}

/// Five letters that look generated, and differ for every index below 14 million.
pub fn suffix(index: usize) -> String {
    let base = LETTERS.len();
    // Multiplying by a number that shares no factor with the modulus only permutes.
    let scrambled = (index + 1) * 8_868_113 % base.pow(5);
    (0..5).map(|place| char::from(LETTERS[scrambled / base.pow(place) % base])).collect()
}
