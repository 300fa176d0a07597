//! What is reported, and the targets.

use std::fmt;

use crate::{
    Args,
    population::{Population, Shape},
    scenario::Scenario,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    ColdCpu,
    ColdWall,
    /// Steersman reads a few fields; the peers, which cannot, read whole objects.
    ViewCpu,
    Settled,
    Peak,
    Writes,
    Conflicts,
    RestartWrites,
    Wall,
    Cpu,
    HandOver,
    /// The inverse of requests per CPU second.
    ReviewCpu,
    ReviewP99,
    /// The first test of a process, with all its set-up.
    FirstTest,
    /// One of those that follow.
    LaterTest,
}

impl Measure {
    /// Its name, unit and decimal places.
    pub fn format(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::ColdCpu => ("cold-cpu", "s", 3),
            Self::ColdWall => ("cold-wall", "s", 3),
            Self::ViewCpu => ("small-view-cpu", "s", 3),
            Self::Settled => ("memory-settled", "MiB", 1),
            Self::Peak => ("memory-peak", "MiB", 1),
            Self::Writes => ("writes", "requests", 0),
            Self::Conflicts => ("conflicts", "requests", 0),
            Self::RestartWrites => ("restart-writes", "requests", 0),
            Self::Wall => ("wall", "s", 2),
            Self::Cpu => ("cpu", "s", 2),
            Self::ReviewCpu => ("cpu-per-review", "µs", 0),
            Self::ReviewP99 => ("p99", "ms", 2),
            Self::FirstTest => ("first", "ms", 1),
            Self::LaterTest => ("later", "ms", 1),
            Self::HandOver => ("hand-over", "s", 3),
        }
    }
}

/// Lower is better in every row.
#[derive(Clone, Copy)]
pub enum Target {
    /// The best peer's median is at least this many times ours.
    Beats(f64),
    /// Our median is at most this many times what the server needs to send the data.
    NearLimit(f64),
    /// In every run.
    Exactly(usize),
    /// In every run.
    AtMost(f64),
    /// Published, not judged.
    None,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Beats(1.0) => write!(f, "no more than the best peer"),
            Self::Beats(ratio) => write!(f, "{ratio}x less than the best peer"),
            Self::NearLimit(ratio) => write!(f, "within {ratio}x of the server's limit"),
            Self::Exactly(count) => write!(f, "exactly {count}"),
            Self::AtMost(most) => write!(f, "at most {most}"),
            Self::None => write!(f, "none"),
        }
    }
}

pub struct Row {
    pub scenario: Scenario,
    pub measure: Measure,
    pub target: Target,
}

impl Row {
    pub fn name(&self) -> String {
        let measure = self.measure.format().0;
        match self.scenario {
            Scenario::Converge(_, workers) => format!("converge-{workers}/{measure}"),
            Scenario::Admission(_) => format!("default-pod/{measure}"),
            Scenario::Testing(_) => format!("quickstart-test/{measure}"),
            other => format!("{}/{measure}", other.population().name()),
        }
    }
}

pub fn all(args: &Args) -> Vec<Row> {
    use {Measure::*, Scenario::*, Target::*};

    let population = |shape, size| Population { shape, size, seed: args.seed };
    let replicas = population(Shape::Replicas, args.pods);
    let distinct = population(Shape::Distinct, args.pods);
    let custom = population(Shape::Custom, args.widgets);
    let admission = Admission(population(Shape::Distinct, 200));
    let testing = Testing(population(Shape::Owners, 1));
    let mut rows = vec![
        (Memory(replicas), Settled, Beats(10.0)),
        (Memory(replicas), Peak, Beats(10.0)),
        (ColdStart(replicas), ColdCpu, Beats(2.5)),
        (ColdStart(replicas), ViewCpu, Beats(4.0)),
        (ColdStart(replicas), ColdWall, Beats(2.0)),
        (Succession(replicas), HandOver, AtMost(0.5)),
        (Memory(distinct), Settled, Beats(5.0)),
        (Memory(distinct), Peak, Beats(5.0)),
        (ColdStart(distinct), ColdCpu, None),
        (ColdStart(distinct), ColdWall, None),
        (Memory(custom), Settled, Beats(3.0)),
        (Memory(custom), Peak, None),
        (ColdStart(custom), ColdCpu, Beats(2.0)),
        (ColdStart(custom), ColdWall, NearLimit(1.3)),
        (admission, ReviewCpu, Beats(2.0)),
        (admission, ReviewP99, None),
        (testing, FirstTest, AtMost(20.0)),
        (testing, LaterTest, None),
    ];
    for &workers in &args.workers {
        let converge = Converge(population(Shape::Owners, args.owners), workers);
        rows.extend([
            (converge, Writes, Exactly(2 * args.owners)),
            (converge, Conflicts, Exactly(0)),
            (converge, RestartWrites, Exactly(0)),
            (converge, Wall, Beats(1.0)),
            (converge, Cpu, Beats(1.5)),
        ]);
    }
    rows.into_iter().map(|(scenario, measure, target)| Row { scenario, measure, target }).collect()
}
