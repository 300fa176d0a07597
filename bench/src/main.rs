//! Measures Steersman beside controller-runtime and kube-runtime, on a real API server.

mod cluster;
mod population;
mod process;
mod report;
mod reviews;
mod rows;
mod scenario;
mod subject;
mod testing;

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::{
    report::Samples,
    scenario::{Bench, Scenario},
};

/// Measures Steersman beside controller-runtime and kube-runtime, on a real API server.
#[derive(Parser)]
struct Args {
    /// Rows to run, by any part of their name, such as `replicas`, `cold-cpu` or `converge-16`. Default: all.
    rows: Vec<String>,
    /// Subjects to run, by any part of their name, such as `steersman,go/default`. Default: all.
    #[arg(long, value_delimiter = ',')]
    subjects: Vec<String>,
    /// Exit with 1 when a target is missed or could not be judged.
    #[arg(long)]
    check: bool,
    /// Print the rows and their targets, and stop.
    #[arg(long)]
    list: bool,
    /// Load the populations for later runs, and stop.
    #[arg(long)]
    load_only: bool,
    /// Be the Steersman subject of `quickstart-test`.
    #[arg(long, hide = true)]
    run_tests: Option<usize>,
    /// Pods in each of Replicas and Distinct.
    #[arg(long, default_value = "20000", value_parser = positive)]
    pods: usize,
    /// Custom resources in Custom.
    #[arg(long, default_value = "10000", value_parser = positive)]
    widgets: usize,
    /// Owners to converge.
    #[arg(long, default_value = "2000", value_parser = positive)]
    owners: usize,
    /// AdmissionReviews in each run of `default-pod`.
    #[arg(long, default_value = "10000", value_parser = positive)]
    reviews: usize,
    /// Numbers of workers to converge with.
    #[arg(long, value_delimiter = ',', default_value = "1,16,256", value_parser = positive)]
    workers: Vec<usize>,
    /// Runs of each timed row.
    #[arg(long, default_value = "3", value_parser = positive)]
    repeats: usize,
    /// Seconds of idling before memory is read. Go needs two forced collections, two minutes apart.
    #[arg(long, default_value_t = 330)]
    settle: u64,
    /// Seeds the populations.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn positive(text: &str) -> Result<usize, std::num::ParseIntError> {
    text.parse().map(std::num::NonZero::get)
}

fn selected(name: &str, filters: &[String]) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    if let Some(count) = args.run_tests {
        return testing::run(count).map(|()| ExitCode::SUCCESS);
    }
    let mut rows = rows::all(&args);
    if let Some(typo) = args.rows.iter().find(|filter| !rows.iter().any(|row| row.name().contains(*filter))) {
        anyhow::bail!("no row is named like `{typo}`; see --list");
    }
    rows.retain(|row| selected(&row.name(), &args.rows));
    if args.list {
        rows.iter().for_each(|row| println!("{:32}{}", row.name(), row.target));
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");

    let program = std::env::current_exe()?;
    let target = program.parent().and_then(Path::parent).context("cannot find Cargo's target folder")?;
    let folder = target.join("bench");
    std::fs::create_dir_all(&folder)?;
    let store = cluster::Store { etcd: subject::build_go("etcd", &folder).await?, folder: folder.clone() };
    for row in
        rows.iter().filter(|row| !matches!(row.scenario, Scenario::Admission(_) | Scenario::Testing(_)))
    {
        store.load(row.scenario.population()).await?;
    }
    if args.load_only {
        return Ok(ExitCode::SUCCESS);
    }

    // The quickstart's test has subjects of its own.
    let subjects = match rows.iter().all(|row| matches!(row.scenario, Scenario::Testing(_))) {
        true => Vec::new(),
        false => subject::build(&args.subjects, target, &folder).await?,
    };
    let mut bench = Bench { args: &args, store, subjects, samples: Samples::default() };
    bench.run(&rows).await?;

    let (text, misses) = report::render(&rows, &bench.samples);
    print!("{text}");
    Ok(ExitCode::from(u8::from(args.check && misses > 0)))
}
