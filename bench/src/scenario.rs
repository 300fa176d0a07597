//! The experiments. Each gives samples for several rows.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use steersman_test::{ControlPlane, WebhookHost};

use crate::{
    Args,
    cluster::{Cluster, Store},
    population::Population,
    process::{self, Job, Running},
    report::{LIMIT, Samples},
    reviews::Reviews,
    rows::{Measure, Row},
    subject::{Aim, STEERSMAN, Subject},
};

/// What one population's server and idle subjects take, with room to spare.
const MIB_PER_OBJECT: f64 = 0.45;

/// In the order in which they run: nothing idles beside a timed run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    ColdStart(Population),
    /// With this many workers.
    Converge(Population, usize),
    /// A leader stops, and its standby takes over.
    Succession(Population),
    /// A webhook defaults these Pods, which are never stored.
    Admission(Population),
    /// A test of the quickstart operator, which makes its one owner itself.
    Testing(Population),
    Memory(Population),
}

impl Scenario {
    pub fn population(self) -> Population {
        let (Self::ColdStart(population)
        | Self::Converge(population, _)
        | Self::Succession(population)
        | Self::Admission(population)
        | Self::Testing(population)
        | Self::Memory(population)) = self;
        population
    }

    fn job(self) -> Job {
        let workers = if let Self::Converge(_, workers) = self { Some(workers) } else { None };
        Job { workload: self.population().workload(), objects: self.population().size, workers, lease: None }
    }
}

pub struct Bench<'a> {
    pub args: &'a Args,
    pub store: Store,
    pub subjects: Vec<Subject>,
    pub samples: Samples,
}

/// Subjects that are settling.
struct Idle {
    scenario: Scenario,
    subjects: Vec<Running>,
    _cluster: Cluster,
}

impl Bench<'_> {
    pub async fn run(&mut self, rows: &[Row]) -> Result<()> {
        let mut idle = Vec::new();
        for scenario in rows.iter().map(|row| row.scenario).collect::<BTreeSet<_>>() {
            let wants = |measure| rows.iter().any(|row| (row.scenario, row.measure) == (scenario, measure));
            match scenario {
                Scenario::ColdStart(_) => self.cold_start(scenario, wants(Measure::ViewCpu)).await?,
                Scenario::Converge(..) => self.converge(scenario, wants(Measure::RestartWrites)).await?,
                Scenario::Succession(_) => self.hand_over(scenario).await?,
                Scenario::Admission(_) => self.admit(scenario).await?,
                Scenario::Testing(_) => self.time_tests(scenario).await?,
                Scenario::Memory(population) => {
                    // Populations settle side by side when they fit.
                    if process::mebibytes("/proc/meminfo", "MemAvailable:")?
                        < population.size as f64 * MIB_PER_OBJECT
                    {
                        self.read_memory(std::mem::take(&mut idle)).await?;
                    }
                    idle.push(self.start_idling(scenario).await?);
                }
            }
        }
        self.read_memory(idle).await
    }

    async fn cold_start(&mut self, scenario: Scenario, small_view: bool) -> Result<()> {
        let cluster = self.store.start(scenario.population()).await?;
        for round in 0..self.args.repeats {
            eprintln!("{}: cold start, round {}", scenario.population().name(), round + 1);
            let mut add =
                |measure, name, time: Duration| self.samples.add(scenario, measure, name, time.as_secs_f64());
            add(Measure::ColdWall, LIMIT, cluster.time_list().await?);
            for subject in in_turn(&self.subjects, Aim::Start, round) {
                let (wall, mut cpu) = time_start(subject, scenario.job(), &cluster).await?;
                add(Measure::ColdWall, subject.name, wall);
                add(Measure::ColdCpu, subject.name, cpu);
                if small_view && subject.name == STEERSMAN {
                    (_, cpu) = time_start(subject, Job { workload: "pod-views", ..scenario.job() }, &cluster)
                        .await?;
                }
                add(Measure::ViewCpu, subject.name, cpu);
            }
        }
        Ok(())
    }

    async fn converge(&mut self, scenario: Scenario, restart: bool) -> Result<()> {
        let job = scenario.job();
        for round in 0..self.args.repeats {
            for subject in in_turn(&self.subjects, Aim::Writes, round) {
                eprintln!("converge-{}: {}, round {}", job.workers.unwrap_or(0), subject.name, round + 1);
                let mut add = |measure, value| self.samples.add(scenario, measure, subject.name, value);
                let cluster = self.store.start(scenario.population()).await?;
                let before = cluster.writes_once_quiet().await?;
                let mut running = Running::start(subject, job, cluster.kubeconfig()).await?;
                // Needless writes, and their cost, can come after `ready`.
                let after = cluster.writes_once_quiet().await?;
                add(Measure::Wall, running.wall.as_secs_f64());
                add(Measure::Cpu, running.cpu()?.as_secs_f64());
                add(Measure::Writes, after.all - before.all);
                add(Measure::Conflicts, after.conflicts - before.conflicts);
                running.stop().await?;
                cluster.verify_converged(subject.name).await?;

                if restart {
                    let running = Running::start(subject, job, cluster.kubeconfig()).await?;
                    add(Measure::RestartWrites, cluster.writes_once_quiet().await?.all - after.all);
                    running.stop().await?;
                }
            }
        }
        Ok(())
    }

    async fn hand_over(&mut self, scenario: Scenario) -> Result<()> {
        let cluster = self.store.start(scenario.population()).await?;
        let mut leases = 0..;
        for round in 0..self.args.repeats {
            for subject in in_turn(&self.subjects, Aim::HandOver, round) {
                eprintln!("hand-over: {}, round {}", subject.name, round + 1);
                let job = Job { lease: leases.next(), ..scenario.job() };
                let mut leader = Running::start(subject, job, cluster.kubeconfig()).await?;
                let mut standby = Running::spawn(subject, Job { objects: 1, ..job }, cluster.kubeconfig())?;
                standby.stand_by().await?;
                // So that the signal comes at any point of a peer's polling.
                tokio::time::sleep(Duration::from_secs(2).mul_f64(fastrand::f64())).await;
                let signalled = leader.terminate()?;
                standby.ready().await?;
                let took = standby.ready_at - signalled;
                self.samples.add(scenario, Measure::HandOver, subject.name, took.as_secs_f64());
                leader.stop().await?;
                standby.stop().await?;
            }
        }
        Ok(())
    }

    async fn admit(&mut self, scenario: Scenario) -> Result<()> {
        let plane = ControlPlane::builder().etcd(&self.store.etcd).start().await?;
        let (reviews, count) = (Reviews::of(scenario.population(), &plane).await?, self.args.reviews);
        let job = Job { workload: "default-pods", ..scenario.job() };
        for round in 0..self.args.repeats {
            for subject in in_turn(&self.subjects, Aim::Admission, round) {
                eprintln!("default-pod: {}, round {}", subject.name, round + 1);
                let host = WebhookHost::new()?;
                let mut running = Running::serve(subject, job, plane.kubeconfig(), &host).await?;
                let client = host.config()?.try_into()?;
                reviews.verify(&client).await.context(subject.name)?;
                let before = running.cpu()?;
                let p99 = reviews.load(&client, count).await.context(subject.name)?;
                let each = (running.cpu()? - before).as_secs_f64() / count as f64;
                self.samples.add(scenario, Measure::ReviewCpu, subject.name, each * 1e6);
                self.samples.add(scenario, Measure::ReviewP99, subject.name, p99.as_secs_f64() * 1e3);
                running.stop().await?;
            }
        }
        Ok(())
    }

    /// Subjects start one at a time, so that each meets the same server.
    async fn start_idling(&self, scenario: Scenario) -> Result<Idle> {
        eprintln!("{}: memory", scenario.population().name());
        let cluster = self.store.start(scenario.population()).await?;
        let mut subjects = Vec::new();
        for subject in in_turn(&self.subjects, Aim::Memory, 0) {
            subjects.push(Running::start(subject, scenario.job(), cluster.kubeconfig()).await?);
        }
        Ok(Idle { scenario, subjects, _cluster: cluster })
    }

    async fn read_memory(&mut self, idle: Vec<Idle>) -> Result<()> {
        for Idle { scenario, subjects, _cluster } in idle {
            eprintln!("{}: settling for up to {} s", scenario.population().name(), self.args.settle);
            for mut running in subjects {
                tokio::time::sleep_until((running.ready_at + Duration::from_secs(self.args.settle)).into())
                    .await;
                let (settled, peak) = running.memory()?;
                self.samples.add(scenario, Measure::Settled, running.name, settled);
                self.samples.add(scenario, Measure::Peak, running.name, peak);
                running.stop().await?;
            }
        }
        Ok(())
    }
}

/// Wall and CPU time until ready.
async fn time_start(subject: &Subject, job: Job, cluster: &Cluster) -> Result<(Duration, Duration)> {
    let mut running = Running::start(subject, job, cluster.kubeconfig()).await?;
    let times = (running.wall, running.cpu()?);
    running.stop().await?;
    Ok(times)
}

/// The order changes each round, so that nobody always follows the same subject.
fn in_turn(subjects: &[Subject], aim: Aim, round: usize) -> Vec<&Subject> {
    let mut order: Vec<_> = subjects.iter().filter(|subject| subject.aims.contains(&aim)).collect();
    fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
    order
}
