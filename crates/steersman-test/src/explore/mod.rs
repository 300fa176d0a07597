//! Running a scenario under many faults, and comparing each end with that of a clean run.

mod fault;
mod state;
mod trial;

use std::{fmt::Display, sync::Arc, time::Duration};

use parking_lot::Mutex;

pub use self::trial::Trial;
use self::{fault::Fault, state::State};
use crate::{
    TestCluster,
    error::{Context, Error, Result},
    proxy::Request,
};

type End = (State, Vec<Request>);

const SEED: &str = "STEERSMAN_SEED";
const STEP: &str = "STEERSMAN_STEP";

/// Looks for the fault that leaves an operator in the wrong state.
///
/// It runs a scenario cleanly, and then once for each fault that fits a request of that run: a crash
/// before or after a write, a lost reply, a failed or delayed call, a watch that is held or cut. Then
/// come random mixtures of them. Each step has a new in-memory cluster and paused time.
///
/// ```no_run
/// # fn operator() -> steersman::Operator { steersman::Operator::new("sites") }
/// use steersman_test::{Exploration, Trial, condition};
///
/// # fn test() -> Result<(), steersman_test::Error> {
/// Exploration::new().run(async |trial: Trial| {
///     let run = trial.start(operator).await?;
///     let site = run.apply_yaml("{apiVersion: example.com/v1, kind: Site, metadata: {name: blog}}").await?;
///     run.wait_for(&site[0], condition("Ready")).await.map(drop)
/// })?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is explored until `run`"]
pub struct Exploration {
    seed: u64,
    step: Option<u64>,
    most_singles: usize,
    mixtures: usize,
    cluster_wide: bool,
    ignored: Vec<String>,
}

/// What an exploration that found nothing has tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explored {
    /// The runs with faults.
    pub steps: usize,
    /// The faults that struck. One whose call never comes does not.
    pub faults: usize,
    /// The single faults that [`Exploration::most_singles`] left out.
    pub skipped: usize,
}

impl Default for Exploration {
    fn default() -> Self {
        Self {
            seed: 1,
            step: None,
            most_singles: 500,
            mixtures: 25,
            cluster_wide: false,
            ignored: Vec::new(),
        }
    }
}

impl Exploration {
    /// An exploration with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the order of the faults and the mixtures. The default is 1; `STEERSMAN_SEED` overrides it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Runs only the step that a failure named. `STEERSMAN_STEP` overrides it.
    pub fn step(mut self, step: u64) -> Self {
        self.step = Some(step);
        self
    }

    /// How many single faults to try, chosen by the seed if there are more. The default is 500.
    pub fn most_singles(mut self, count: usize) -> Self {
        self.most_singles = count;
        self
    }

    /// How many mixtures of two or three faults to try. The default is 25.
    pub fn mixtures(mut self, count: usize) -> Self {
        self.mixtures = count;
        self
    }

    /// See [`TestCluster::cluster_wide`].
    pub fn cluster_wide(mut self) -> Self {
        self.cluster_wide = true;
        self
    }

    /// Leaves a field of every object out of the comparison, by a JSON pointer such as `/data/password`.
    ///
    /// UIDs, times, versions, generations, generated names and allocated addresses are always left out.
    pub fn ignore(mut self, pointer: &str) -> Self {
        self.ignored.push(pointer.to_owned());
        self
    }

    /// Explores, on runtimes of its own, so call it from a plain `#[test]`.
    ///
    /// # Errors
    /// [`Error::Fault`] at the first step whose scenario fails or panics, whose operator does not settle, or
    /// whose end differs. [`Error::Unmet`] if that happens without any fault.
    pub fn run<E: Display>(self, scenario: impl AsyncFn(Trial) -> Result<(), E> + Sync) -> Result<Explored> {
        let (seed, only) = (number(SEED)?.unwrap_or(self.seed), number(STEP)?.or(self.step));
        let attempt = |step, faults| self.attempt(seed.wrapping_add(step), faults, &scenario);
        let unfaulted = |problem| Error::Unmet(format!("without any fault, {problem}"));
        let (clean, requests) = attempt(0, Vec::new()).1.map_err(unfaulted)?;
        let judge = |outcome: Result<End, String>| match outcome?.0.differences(&clean) {
            differences if differences.is_empty() => Ok(()),
            differences => Err(format!("the end state differs:\n  {}", differences.join("\n  "))),
        };
        judge(attempt(u64::MAX, Vec::new()).1)
            .map_err(|problem| unfaulted(format!("{problem}\n`ignore` the fields that are meant to vary")))?;

        let (mut random, mut singles) = (fastrand::Rng::with_seed(seed), fault::singles(&requests));
        random.shuffle(&mut singles);
        let mut steps: Vec<_> = singles.iter().take(self.most_singles).map(|one| vec![one.clone()]).collect();
        let mut explored = Explored { steps: 0, faults: 0, skipped: singles.len() - steps.len() };
        steps.extend((0..self.mixtures).map(|_| fault::mixture(&singles, &mut random)));
        if let Some(step) = only.filter(|step| !(1..=steps.len() as u64).contains(step)) {
            return Err(Error::Usage(format!("there is no step {step}; they go from 1 to {}", steps.len())));
        }
        for (step, faults) in (1..).zip(steps).filter(|(step, _)| only.is_none_or(|only| only == *step)) {
            let (faults, outcome) = attempt(step, faults);
            (explored.steps, explored.faults) = (explored.steps + 1, explored.faults + faults.len());
            judge(outcome).map_err(|problem| Error::Fault { seed, step, faults, problem })?;
        }
        Ok(explored)
    }

    /// The faults that struck, and the end. A thread of its own takes the scenario's panics and its seed.
    fn attempt<E: Display>(
        &self,
        seed: u64,
        faults: Vec<Fault>,
        scenario: &(impl AsyncFn(Trial) -> Result<(), E> + Sync),
    ) -> (Vec<String>, Result<End, String>) {
        let struck = Arc::new(Mutex::default());
        let play = || {
            fastrand::seed(seed);
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
            runtime.cannot("start a runtime")?.block_on(async {
                // Time costs nothing here, and faults take some.
                let mut cluster = TestCluster::in_memory().await?.patience(Duration::from_secs(300));
                (cluster.quiet, cluster.cluster_wide) = (Duration::from_millis(100), self.cluster_wide);
                let trial = Trial::new(cluster, faults, struck.clone());
                let played =
                    tokio::time::timeout(Duration::from_secs(24 * 3600), scenario(trial.clone())).await;
                let played = played.cannot("finish the scenario within a day of paused time")?;
                played.map_err(|error| Error::Unmet(format!("the scenario failed: {error:#}")))?;
                trial.finish(&self.ignored).await
            })
        };
        let outcome = match std::thread::scope(|scope| scope.spawn(play).join()) {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(panic) => {
                let text =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Err(format!("the scenario panicked: {}", text.unwrap_or("no message")))
            }
        };
        (std::mem::take(&mut struck.lock()), outcome)
    }
}

fn number(variable: &str) -> Result<Option<u64>> {
    let text = std::env::var_os(variable).filter(|text| !text.is_empty());
    text.map(|text| text.to_string_lossy().parse()).transpose().cannot(format_args!("read {variable}"))
}
