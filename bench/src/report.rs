//! Turning samples into a table and verdicts.

use std::collections::BTreeMap;

use crate::{
    rows::{Measure, Row, Target},
    scenario::Scenario,
    subject::STEERSMAN,
};

/// The name under which a bare request's time is recorded.
pub const LIMIT: &str = "(server's limit)";

#[derive(Default)]
pub struct Samples(BTreeMap<(Scenario, Measure), BTreeMap<&'static str, Vec<f64>>>);

impl Samples {
    pub fn add(&mut self, scenario: Scenario, measure: Measure, subject: &'static str, value: f64) {
        self.0.entry((scenario, measure)).or_default().entry(subject).or_default().push(value);
    }

    /// Best first.
    fn summaries(&self, row: &Row) -> Vec<Summary> {
        let subjects = self.0.get(&(row.scenario, row.measure)).into_iter().flatten();
        let mut summaries: Vec<_> =
            subjects.map(|(subject, values)| Summary::of(subject, values.clone())).collect();
        summaries.sort_by(|a, b| a.median.total_cmp(&b.median));
        summaries
    }
}

struct Summary {
    subject: &'static str,
    median: f64,
    min: f64,
    max: f64,
}

impl Summary {
    fn of(subject: &'static str, mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let n = values.len();
        Self {
            subject,
            median: values[(n - 1) / 2].midpoint(values[n / 2]),
            min: values[0],
            max: values[n - 1],
        }
    }
}

/// The report, with the misses last, and their number.
pub fn render(rows: &[Row], samples: &Samples) -> (String, usize) {
    let (mut text, mut misses) = (String::new(), Vec::new());
    for row in rows {
        let (_, unit, places) = row.measure.format();
        let summaries = samples.summaries(row);
        text += &format!("\n{}, {unit}: median (least to most)\n", row.name());
        for Summary { subject, median, min, max } in &summaries {
            text += &format!("  {subject:26}{median:>9.places$}  ({min:.places$} to {max:.places$})\n");
        }
        let (met, finding) = judge(row.target, &summaries).unwrap_or_else(|absent| {
            (matches!(row.target, Target::None), format!("{absent} was not measured"))
        });
        let verdict = format!("{finding}; target: {}", row.target);
        text += &format!("  {} {verdict}\n", if met { "ok:" } else { "MISS:" });
        misses.extend((!met).then(|| format!("  {}: {verdict}\n", row.name())));
    }
    text += &format!("\n{} of {} rows missed their target\n{}", misses.len(), rows.len(), misses.concat());
    (text, misses.len())
}

/// Whether the target is met and by what figure, or else whose samples are missing.
fn judge(target: Target, summaries: &[Summary]) -> Result<(bool, String), &'static str> {
    let named = |name| summaries.iter().find(|summary| summary.subject == name).ok_or(name);
    let ours = named(STEERSMAN)?;
    let against_peer = |wanted: f64| {
        let peer = summaries.iter().find(|s| ![STEERSMAN, LIMIT].contains(&s.subject)).ok_or("a peer")?;
        let ratio = peer.median / ours.median;
        Ok((ratio >= wanted, format!("{} takes {ratio:.2}x as much", peer.subject)))
    };
    match target {
        Target::Beats(wanted) => against_peer(wanted),
        Target::None => against_peer(0.0),
        Target::NearLimit(allowed) => {
            let ratio = ours.median / named(LIMIT)?.median;
            Ok((ratio <= allowed, format!("{ratio:.2}x the limit")))
        }
        Target::AtMost(most) => Ok((ours.max <= most, format!("{:.3} in the worst run", ours.max))),
        Target::Exactly(count) => {
            Ok(([ours.min, ours.max] == [count as f64; 2], format!("{} to {}", ours.min, ours.max)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::population::{Population, Shape};

    fn report(target: Target, runs: &[(&'static str, &[f64])]) -> (String, usize) {
        let scenario = Scenario::ColdStart(Population { shape: Shape::Custom, size: 1, seed: 1 });
        let mut samples = Samples::default();
        for (subject, values) in runs {
            values.iter().for_each(|value| samples.add(scenario, Measure::ColdCpu, subject, *value));
        }
        render(&[Row { scenario, measure: Measure::ColdCpu, target }], &samples)
    }

    #[test]
    fn the_best_peers_median_counts_and_misses_come_last() {
        let runs =
            [(STEERSMAN, &[9.0, 1.0, 2.0][..]), ("slow", &[20.0]), ("fast", &[4.0, 6.0]), (LIMIT, &[1.0])];
        assert_eq!(report(Target::Beats(2.5), &runs).1, 0);
        assert_eq!(report(Target::NearLimit(2.0), &runs).1, 0);
        assert_eq!(report(Target::NearLimit(1.9), &runs).1, 1);
        let (text, misses) = report(Target::Beats(3.0), &runs);
        assert_eq!(misses, 1);
        assert!(
            text.ends_with("custom/cold-cpu: fast takes 2.50x as much; target: 3x less than the best peer\n")
        );
    }

    #[test]
    fn one_inexact_run_is_a_miss() {
        assert_eq!(report(Target::Exactly(4), &[(STEERSMAN, &[4.0, 4.0, 4.0])]).1, 0);
        assert_eq!(report(Target::Exactly(4), &[(STEERSMAN, &[4.0, 4.0, 5.0])]).1, 1);
    }

    #[test]
    fn one_slow_run_is_a_miss() {
        assert_eq!(report(Target::AtMost(0.5), &[(STEERSMAN, &[0.1, 0.5])]).1, 0);
        assert_eq!(report(Target::AtMost(0.5), &[(STEERSMAN, &[0.1, 0.1, 0.6])]).1, 1);
    }

    #[test]
    fn a_row_that_cannot_be_judged_is_a_miss() {
        assert_eq!(report(Target::Beats(1.0), &[(STEERSMAN, &[1.0])]).1, 1);
        assert_eq!(report(Target::Beats(1.0), &[("peer", &[1.0])]).1, 1);
    }
}
