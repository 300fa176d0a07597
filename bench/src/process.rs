//! Running a subject, and measuring it from outside.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{time::clock_getcpuclockid, unistd::Pid};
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
}

/// A subject that has said `ready`.
pub struct Running {
    pub name: &'static str,
    /// From its start until it was ready.
    pub wall: Duration,
    pub ready_at: Instant,
    child: Child,
    _stdout: BufReader<ChildStdout>,
}

impl Running {
    pub async fn start(subject: &Subject, job: Job, kubeconfig: &Path) -> Result<Self> {
        let (flags, variables): (Vec<_>, Vec<_>) =
            subject.settings.split_whitespace().partition(|w| w.starts_with("--"));
        let log = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&subject.program);
        command
            .args([format!("--workload={}", job.workload), format!("--objects={}", job.objects)])
            .args(job.workers.map(|workers| format!("--workers={workers}")))
            .args(flags)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .envs(variables.iter().filter_map(|word| word.split_once('=')))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen()?)
            .kill_on_drop(true);

        let started = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot start {}", subject.name))?;
        let mut stdout = BufReader::new(child.stdout.take().context("no standard output")?);
        let mut line = String::new();
        let problem = match tokio::time::timeout(READY_WITHIN, stdout.read_line(&mut line)).await {
            Ok(_) if line == "ready\n" => {
                let ready_at = Instant::now();
                return Ok(Self {
                    name: subject.name,
                    wall: ready_at - started,
                    ready_at,
                    child,
                    _stdout: stdout,
                });
            }
            Ok(_) if line.is_empty() => "ended before it was ready".into(),
            Ok(_) => format!("printed {line:?} instead of `ready`"),
            Err(_) => format!("was not ready after {READY_WITHIN:?}"),
        };
        let log = fs::read_to_string(log)?;
        let tail = log.lines().skip(log.lines().count().saturating_sub(10)).collect::<Vec<_>>().join("\n");
        bail!("{} {problem} on {}:\n{tail}", subject.name, job.workload)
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
