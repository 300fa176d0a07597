//! Running a subject, and measuring it from outside.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    time::clock_getcpuclockid,
    unistd::Pid,
};
use steersman_test::WebhookHost;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use crate::subject::Subject;

const READY_WITHIN: Duration = Duration::from_secs(600);

/// What a subject is asked to do.
#[derive(Clone, Copy)]
pub struct Job {
    pub workload: &'static str,
    pub objects: usize,
    pub workers: Option<usize>,
    /// The number of a Lease to compete for.
    pub lease: Option<usize>,
}

/// A subject's process.
pub struct Running {
    pub name: &'static str,
    /// From its start until it was ready.
    pub wall: Duration,
    pub ready_at: Instant,
    child: Child,
    stdout: BufReader<ChildStdout>,
    log: tempfile::NamedTempFile,
    workload: &'static str,
    started: Instant,
}

impl Running {
    /// Returns once it has said `ready`.
    pub async fn start(subject: &Subject, job: Job, kubeconfig: &Path) -> Result<Self> {
        let mut running = Self::spawn(subject, job, kubeconfig)?;
        running.ready().await?;
        Ok(running)
    }

    /// Like [`start`](Self::start), for a subject that serves a webhook at `host`.
    pub async fn serve(subject: &Subject, job: Job, kubeconfig: &Path, host: &WebhookHost) -> Result<Self> {
        let mut flags = host.args();
        flags.retain(|flag| flag.starts_with("--webhook-port") || flag.starts_with("--webhook-cert-path"));
        let mut running = Self::launch(subject, job, kubeconfig, &flags)?;
        running.ready().await?;
        Ok(running)
    }

    pub fn spawn(subject: &Subject, job: Job, kubeconfig: &Path) -> Result<Self> {
        Self::launch(subject, job, kubeconfig, &[])
    }

    fn launch(subject: &Subject, job: Job, kubeconfig: &Path, more: &[String]) -> Result<Self> {
        let (flags, variables): (Vec<_>, Vec<_>) =
            subject.settings.split_whitespace().partition(|w| w.starts_with("--"));
        let log = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&subject.program);
        command
            .args([format!("--workload={}", job.workload), format!("--objects={}", job.objects)])
            .args(job.workers.map(|workers| format!("--workers={workers}")))
            .args(job.lease.map(|lease| format!("--lease=bench-{lease}")))
            .args(flags)
            .args(more)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .envs(variables.iter().filter_map(|word| word.split_once('=')))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen()?)
            .kill_on_drop(true);

        let started = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot start {}", subject.name))?;
        let stdout = BufReader::new(child.stdout.take().context("no standard output")?);
        let (name, workload) = (subject.name, job.workload);
        Ok(Self { name, wall: Duration::ZERO, ready_at: started, child, stdout, log, workload, started })
    }

    pub async fn ready(&mut self) -> Result<()> {
        let mut line = String::new();
        let problem = match tokio::time::timeout(READY_WITHIN, self.stdout.read_line(&mut line)).await {
            Ok(_) if line == "ready\n" => {
                self.ready_at = Instant::now();
                self.wall = self.ready_at - self.started;
                return Ok(());
            }
            Ok(_) if line.is_empty() => "ended before it was ready".into(),
            Ok(_) => format!("printed {line:?} instead of `ready`"),
            Err(_) => format!("was not ready after {READY_WITHIN:?}"),
        };
        let log = fs::read_to_string(&self.log)?;
        let tail = log.lines().skip(log.lines().count().saturating_sub(10)).collect::<Vec<_>>().join("\n");
        bail!("{} {problem} on {}:\n{tail}", self.name, self.workload)
    }

    /// Waits until a standby has filled its cache, which shows as two seconds with almost no work.
    pub async fn stand_by(&mut self) -> Result<()> {
        let (quiet, mut line) = (Duration::from_secs(2), String::new());
        while self.started.elapsed() < READY_WITHIN {
            let before = self.cpu()?;
            let spoke = tokio::time::timeout(quiet, self.stdout.read_line(&mut line)).await.is_ok();
            ensure!(!spoke, "{} worked or ended while another replica led", self.name);
            if self.cpu()? - before < quiet / 50 {
                return Ok(());
            }
        }
        bail!("{} did not settle as a standby", self.name)
    }

    /// Sends SIGTERM, and returns the time just before.
    pub fn terminate(&mut self) -> Result<Instant> {
        let (pid, now) = (Pid::from_raw(self.pid()?.try_into()?), Instant::now());
        kill(pid, Signal::SIGTERM)?;
        Ok(now)
    }

    /// User and system time of all threads so far. `/proc` would round it to hundredths of a second.
    pub fn cpu(&mut self) -> Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(self.pid()?.try_into()?))?.now()?.into())
    }

    /// Resident memory in MiB: now, and at its highest.
    pub fn memory(&mut self) -> Result<(f64, f64)> {
        let status = format!("/proc/{}/status", self.pid()?);
        Ok((mebibytes(&status, "VmRSS:")?, mebibytes(&status, "VmHWM:")?))
    }

    /// Waits for the end, so that freeing its memory does not slow the next subject.
    pub async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    fn pid(&mut self) -> Result<u32> {
        ensure!(self.child.try_wait()?.is_none(), "{} ended while it was being measured", self.name);
        self.child.id().context("no process id")
    }
}

/// Reads a line such as `VmRSS: 1024 kB` from a file in `/proc`.
pub fn mebibytes(file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(file)?;
    let value = text.split_whitespace().skip_while(|word| *word != field).nth(1);
    Ok(value.with_context(|| format!("{file} has no {field}"))?.parse::<f64>()? / 1024.0)
}
