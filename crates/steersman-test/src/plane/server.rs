//! Starting one server and waiting until it answers.

use std::{
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use crate::{
    error::{Context, Error, Result},
    port,
    process::{Process, Scratch},
};

const ATTEMPTS: u32 = 5;
const LOG_LINES: usize = 20;

/// How to start a server.
pub(super) struct Launcher {
    pub(super) name: &'static str,
    pub(super) program: PathBuf,
    /// Each replaces the default flag of the same name.
    pub(super) extra_args: Vec<String>,
    pub(super) timeout: Duration,
}

impl Launcher {
    /// Starts the server on `port`, or on a free one, and tries again when the port turns out to be taken.
    pub(super) async fn start<F: Future<Output = Result<()>>>(
        &self,
        folder: &Scratch,
        port: Option<u16>,
        args: impl Fn(u16) -> Vec<String>,
        probe: impl Fn(u16) -> F,
    ) -> Result<(Process, u16)> {
        let mut attempt = 1;
        loop {
            let port = port.map_or_else(port::free, Ok)?;
            match self.attempt(folder, args(port), || probe(port)).await {
                Err(Error::Start { log, .. })
                    if log.contains("address already in use") && attempt < ATTEMPTS =>
                {
                    sleep(Duration::from_millis(100) * attempt).await;
                    attempt += 1;
                }
                result => return result.map(|process| (process, port)),
            }
        }
    }

    async fn attempt<F: Future<Output = Result<()>>>(
        &self,
        folder: &Scratch,
        mut args: Vec<String>,
        probe: impl Fn() -> F,
    ) -> Result<Process> {
        let replaced =
            |name: &str| self.extra_args.iter().map(|extra| flag_name(extra)).any(|extra| extra == name);
        // Repeated feature gates are merged, and the last word on each wins.
        args.retain(|arg| flag_name(arg) == "--feature-gates" || !replaced(flag_name(arg)));
        args.extend(self.extra_args.iter().cloned());
        let action = format!("run {}", self.program.display());
        let log = folder.path().join(format!("{}.log", self.name));
        let mut process =
            File::create(&log).and_then(|log| folder.spawn(&self.program, args, log)).cannot(&action)?;

        let deadline = Instant::now() + self.timeout;
        let problem = loop {
            // A stranger on our port may accept the connection and never answer.
            let answer = timeout(Duration::from_secs(5), probe()).await.cannot("get an answer").flatten();
            match (process.exited().cannot(&action)?, answer) {
                (Some(status), _) => break format!("stopped while starting ({status})"),
                (None, Ok(())) => return Ok(process),
                (None, Err(error)) if Instant::now() >= deadline => {
                    break format!("was not ready after {:?} ({error})", self.timeout);
                }
                (None, Err(_)) => sleep(Duration::from_millis(50)).await,
            }
        };
        Err(Error::Start { program: self.name, problem, log: tail(&fs::read(log).unwrap_or_default()) })
    }
}

fn flag_name(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(name, _)| name)
}

fn tail(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}
