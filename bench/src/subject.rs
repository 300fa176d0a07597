//! The programs under test, their variants, and how they are built.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::selected;

pub const STEERSMAN: &str = "steersman";

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

/// The sorts of scenario. A variant that trades one for another runs only where it can win.
#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    Start,
    Memory,
    Writes,
    HandOver,
    Admission,
}

pub struct Subject {
    pub name: &'static str,
    pub aims: &'static [Aim],
    pub program: PathBuf,
    /// `NAME=value` words go into the environment, and `--flag` words on the command line.
    pub settings: &'static str,
}

const ALL: &[Aim] = &[Aim::Start, Aim::Memory, Aim::Writes];
/// kube-runtime has no leader election and no webhook server.
const ELECTING: &[Aim] = &[Aim::Start, Aim::Memory, Aim::Writes, Aim::HandOver, Aim::Admission];
const READS: &[Aim] = &[Aim::Start, Aim::Memory];

#[rustfmt::skip]
const VARIANTS: &[(&str, &[Aim], &str)] = &[
    (STEERSMAN,             &[Aim::Start, Aim::Memory, Aim::Writes, Aim::HandOver], ""),
    (STEERSMAN,             &[Aim::Admission], ""),
    ("go/default",          ELECTING,       ""),
    ("go/stream",           READS,          "--tuned"),
    ("go/stream-gc-400",    &[Aim::Start],  "--tuned GOGC=400"),
    ("go/stream-gc-off",    &[Aim::Start],  "--tuned GOGC=off GOMEMLIMIT=2GiB"),
    ("go/stream-gc-10",     &[Aim::Memory], "--tuned GOGC=10"),
    ("go/stream-limit",     &[Aim::Memory], "--tuned GOMEMLIMIT=32MiB"),
    ("go/list",             READS,          "--tuned KUBE_FEATURE_WatchListClient=false DISABLE_HTTP2=1"),
    ("go/list-gc-400",      &[Aim::Start],  "--tuned KUBE_FEATURE_WatchListClient=false DISABLE_HTTP2=1 GOGC=400"),
    ("go/list-gc-off",      &[Aim::Start],  "--tuned KUBE_FEATURE_WatchListClient=false DISABLE_HTTP2=1 GOGC=off GOMEMLIMIT=2GiB"),
    ("go/tuned",            &[Aim::Writes], "--tuned GOGC=400"),
    ("go/tuned-http1",      &[Aim::Writes], "--tuned GOGC=400 DISABLE_HTTP2=1"),
    ("go/read-your-writes", &[Aim::Writes], "--tuned --read-your-writes GOGC=400"),
    ("go/poll-100ms",       &[Aim::HandOver], "--tuned --retry-period=100ms"),
    ("go/admit-gc-400",     &[Aim::Admission], "--tuned GOGC=400"),
    ("go/admit-gc-off",     &[Aim::Admission], "--tuned GOGC=off GOMEMLIMIT=256MiB"),
    ("kube/default",        ALL,            ""),
    ("kube/pages",          ALL,            "--tuned --list=pages"),
    ("kube/whole",          &[Aim::Start],  "--tuned --list=whole"),
    ("kube/stream",         READS,          "--tuned --list=stream"),
];

/// Builds the subjects whose names match `filters`.
pub async fn build(filters: &[String], target: &Path, folder: &Path) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    for family in [STEERSMAN, "go", "kube"] {
        let chosen = |name: &str| name.starts_with(family) && selected(name, filters);
        let variants: Vec<_> = VARIANTS.iter().filter(|(name, ..)| chosen(name)).collect();
        let program = match family {
            _ if variants.is_empty() => continue,
            "go" => build_go("peers/go", folder).await?,
            "kube" => build_rust("peers/kube", "steersman-bench-kube", target).await?,
            _ => build_rust("subject", "steersman-subject", target).await?,
        };
        let subject = |&&(name, aims, settings)| Subject { name, aims, program: program.clone(), settings };
        subjects.extend(variants.iter().map(subject));
    }
    for subject in subjects.iter_mut().filter(|s| s.name == STEERSMAN && s.aims == [Aim::Admission]) {
        subject.program = build_rust("subject", "steersman-subject-webhook", target).await?;
    }
    ensure!(!subjects.is_empty(), "no subject is named like {filters:?}");
    Ok(subjects)
}

pub async fn build_go(module: &str, folder: &Path) -> Result<PathBuf> {
    let program = folder.join(module.replace('/', "-"));
    let mut go = Command::new("go");
    go.args(["build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o"])
        .arg(&program)
        .env("CGO_ENABLED", "0");
    run_in(module, go).await?;
    Ok(program)
}

/// One package at a time, so that neither subject is built with the other's features.
async fn build_rust(package: &str, binary: &str, target: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--release", "--bin", binary, "--target-dir"]).arg(target);
    run_in(package, cargo).await?;
    Ok(target.join("release").join(binary))
}

async fn run_in(source: &str, mut command: Command) -> Result<()> {
    eprintln!("building bench/{source}");
    let tool = command.as_std().get_program().display().to_string();
    let status = command.current_dir(Path::new(SOURCES).join(source)).status().await;
    let status = status.with_context(|| format!("cannot run {tool}, which builds bench/{source}"))?;
    ensure!(status.success(), "bench/{source} did not build");
    Ok(())
}
