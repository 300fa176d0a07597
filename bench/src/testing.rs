//! How long a test of the quickstart operator takes, in memory and on envtest.

#[path = "../../crates/steersman/examples/quickstart/site.rs"]
mod site;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use steersman_test::{ControlPlane, Run, TestCluster, condition};
use tokio::process::Command;

use self::site::{Site, SiteSpec};
use crate::{
    rows::Measure,
    scenario::{Bench, Scenario},
    selected,
    subject::{self, STEERSMAN},
};

const ENVTEST: &str = "go/envtest";
const TESTS: usize = 21;

impl Bench<'_> {
    /// Each subject prints the milliseconds of each of its tests on a line.
    pub async fn time_tests(&mut self, scenario: Scenario) -> Result<()> {
        let mut subjects = vec![(STEERSMAN, Command::new(std::env::current_exe()?))];
        if selected(ENVTEST, &self.args.subjects) {
            let mut go = Command::new(subject::build_go("peers/go/envtest", &self.store.folder).await?);
            let apiserver = ControlPlane::start().await?.program("kube-apiserver")?;
            go.env_clear()
                .env("TEST_ASSET_ETCD", &self.store.etcd)
                .env("TEST_ASSET_KUBE_APISERVER", apiserver);
            subjects.push((ENVTEST, go));
        }
        subjects.retain(|(name, _)| selected(name, &self.args.subjects));
        subjects.iter_mut().for_each(|(_, command)| _ = command.arg(format!("--run-tests={TESTS}")));
        for round in 0..self.args.repeats {
            for (name, command) in &mut subjects {
                eprintln!("quickstart-test: {name}, round {}", round + 1);
                let output = command.output().await.with_context(|| format!("cannot start {name}"))?;
                ensure!(
                    output.status.success(),
                    "{name} failed: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
                let times = String::from_utf8(output.stdout)?
                    .lines()
                    .map(str::parse)
                    .collect::<Result<Vec<f64>, _>>()?;
                ensure!(times.len() == TESTS, "{name} ran {} tests", times.len());
                self.samples.add(scenario, Measure::FirstTest, name, times[0]);
                self.samples.add(
                    scenario,
                    Measure::LaterTest,
                    name,
                    times[1..].iter().sum::<f64>() / (TESTS - 1) as f64,
                );
            }
        }
        Ok(())
    }
}

/// Gives each test a thread and a runtime, as `#[tokio::test]` does.
pub fn run(count: usize) -> Result<()> {
    for _ in 0..count {
        let began = Instant::now();
        let test = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { publishes().await.map(|_run| began.elapsed()) })
        });
        println!("{}", test.join().ok().context("a test panicked")??.as_secs_f64() * 1e3);
    }
    Ok(())
}

async fn publishes() -> Result<Run> {
    let run = TestCluster::in_memory().await?.start(site::operator()).await?;
    let blog = run.create(Site::new("blog", SiteSpec { theme: "dark".into() })).await?;
    run.wait_for(&blog, condition("Ready").is_false()).await?;
    run.apply_yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: dark}, data: {background: black}}")
        .await?;
    run.wait_for(&blog, condition("Ready")).await?;
    let page = run.get::<ConfigMap>("blog-page").await?;
    ensure!(page.data.iter().flatten().any(|(_, value)| value == "black"), "the page is not the theme");
    Ok(run)
}
