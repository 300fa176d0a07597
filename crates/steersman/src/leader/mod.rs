//! Leader election on a Lease, by client-go's rules.
//!
//! No timestamp in the Lease is compared with the local clock. A standby counts from when it saw the
//! record change; a leader counts, more strictly, from just before it sent that change.

mod lease;
mod settings;

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use self::lease::{Lease, Record};
pub use self::settings::LeaderElection;
use crate::{
    error::{Error, Reason, Result},
    metrics,
    transport::{Fence, Transport},
};

/// What others may know of an election.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    /// `<namespace>/<name>`.
    pub lease: String,
    pub identity: String,
    pub holder: Option<String>,
    /// Why the last request for the Lease failed.
    pub problem: Option<Error>,
}

pub(crate) struct Elector {
    pub fence: Arc<Fence>,
    pub standing: Arc<Mutex<Standing>>,
    settings: LeaderElection,
    lease: Lease,
    /// The last record that was seen, and when it last changed.
    seen: Option<(Record, Instant)>,
    /// Just before the last renewal that succeeded was sent.
    renewed: Instant,
    /// A claim has been sent, and no other holder seen since.
    may_hold: bool,
    leading: Gauge,
}

impl Elector {
    pub fn new(settings: LeaderElection, transport: &Transport) -> Result<Self> {
        settings.check()?;
        let lease = Lease {
            transport: transport.clone(),
            namespace: settings.namespace.as_deref().unwrap_or(transport.default_namespace()).to_owned(),
            name: settings.name.clone(),
            patience: (settings.renew_deadline / 2).max(Duration::from_secs(1)),
            timed_out: None,
        };
        let standing = Standing {
            lease: format!("{}/{}", lease.namespace, lease.name),
            identity: settings.identity.clone(),
            ..Standing::default()
        };
        Ok(Self {
            fence: Arc::default(),
            standing: Arc::new(standing.into()),
            leading: metrics::leading(&settings.name),
            settings,
            lease,
            seen: None,
            renewed: Instant::now(),
            may_hold: false,
        })
    }

    /// Returns once this replica leads, with the fence open.
    pub async fn campaign(&mut self) {
        tracing::info!(lease = %self, identity = self.settings.identity, "campaigning");
        loop {
            match self.claim().await {
                Ok(true) => break,
                Ok(false) => self.await_vacancy().await,
                Err(error) => {
                    self.fail(error.context(format_args!("cannot acquire the Lease {self}")));
                    sleep(self.poll_gap()).await;
                }
            }
        }
        self.open_fence();
        self.leading.set(1);
        tracing::info!(lease = %self, "leading");
    }

    /// Renews until leadership is lost, and returns with the fence closed.
    pub async fn hold(&mut self) {
        let mut tried = self.renewed;
        let cause = loop {
            let (next, deadline) = (tried + self.settings.retry_period, self.deadline());
            let renewal = async {
                sleep_until(next).await;
                tried = Instant::now();
                // A process that was frozen finds both times past.
                if tried < deadline { self.renew().await } else { std::future::pending().await }
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) if Instant::now() < deadline => self.open_fence(),
                Ok(Ok(false)) => break "it was taken away",
                Ok(Err(error)) => self.fail(error.context(format_args!("cannot renew the Lease {self}"))),
                Ok(Ok(true)) | Err(_) => break "it was not renewed in time",
            }
        };
        self.close_fence();
        tracing::error!(lease = %self, cause, "lost leadership; stopping work");
    }

    /// Frees the Lease if this replica holds it. A failure only makes the next leader wait.
    pub async fn release(&mut self) {
        self.close_fence();
        // A renewal that was cancelled may land between the read and the write.
        for _ in 0..3 {
            match self.try_release().await {
                Ok(()) => return,
                Err(error) if error.reason() == Reason::Conflict => {}
                Err(error) => return tracing::warn!(lease = %self, %error, "cannot release the Lease"),
            }
        }
    }

    async fn try_release(&mut self) -> Result<()> {
        if self.may_hold
            && let Some(record) = self.lease.get().await?.filter(|record| self.is_own(record))
        {
            let released = self.lease.put(record.released()).await?;
            self.observe(released);
            tracing::info!(lease = %self, "released the Lease");
        }
        Ok(())
    }

    /// Takes the Lease if it is free, has expired or is still this replica's.
    async fn claim(&mut self) -> Result<bool> {
        let record = self.read().await?;
        // Deleting a Lease does not stop its holder, so a known one is waited for all the same.
        if self.vacant_at() > Instant::now() {
            self.standing.lock().problem = None;
            return Ok(false);
        }
        match self.write(record).await {
            Err(error) if matches!(error.reason(), Reason::Conflict | Reason::AlreadyExists) => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Returns false if the Lease is no longer this replica's.
    async fn renew(&mut self) -> Result<bool> {
        match self.write(self.seen.as_ref().map(|(record, _)| record.clone())).await {
            Err(error) if matches!(error.reason(), Reason::Conflict | Reason::NotFound) => {}
            written => return written.map(|()| true),
        }
        match self.read().await? {
            Some(record) if !self.is_own(&record) => Ok(false),
            record => self.write(record).await.map(|()| true),
        }
    }

    async fn read(&mut self) -> Result<Option<Record>> {
        Ok(self.lease.get().await?.inspect(|record| self.observe(record.clone())))
    }

    async fn write(&mut self, over: Option<Record>) -> Result<()> {
        let LeaderElection { name, identity, lease_duration, .. } = &self.settings;
        let claim = over.unwrap_or_else(|| Record::new(name)).held_by(identity, *lease_duration);
        let sent = Instant::now();
        self.may_hold = true;
        let written = self.lease.put(claim).await?;
        self.observe(written);
        (self.renewed, self.standing.lock().problem) = (sent, None);
        Ok(())
    }

    /// Returns when another claim is worth a try. Its write is guarded, so a stale watch does no harm.
    async fn await_vacancy(&mut self) {
        let poll = Instant::now() + self.poll_gap();
        // After a lost race the record that was seen is out of date, and looks vacant.
        if self.vacant_at() <= Instant::now() {
            return sleep(self.settings.retry_period / 20).await;
        }
        let watching = async {
            let Ok(changes) = timeout_at(self.vacant_at(), self.lease.watch()).await else { return Ok(()) };
            let mut changes = changes?;
            while let Ok(change) = timeout_at(self.vacant_at(), changes.next()).await {
                change?.into_iter().for_each(|record| self.observe(record));
                if self.vacant_at() <= Instant::now() {
                    break;
                }
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = watching.await {
            tracing::debug!(lease = %self, %error, "polling the Lease");
            sleep_until(poll.min(self.vacant_at())).await;
        }
    }

    fn observe(&mut self, record: Record) {
        let mut standing = self.standing.lock();
        if standing.holder.as_deref() != record.holder() {
            standing.holder = record.holder().map(str::to_owned);
            if let Some(leader) = record.holder().filter(|_| !self.is_own(&record)) {
                tracing::info!(lease = %self, leader, "standing by");
            }
        }
        self.may_hold = self.is_own(&record);
        let unchanged = self.seen.take().filter(|(before, _)| before.says_the_same(&record));
        self.seen = Some((record, unchanged.map_or_else(Instant::now, |(_, since)| since)));
    }

    fn vacant_at(&self) -> Instant {
        match &self.seen {
            Some((record, since)) if record.holder().is_some() && !self.is_own(record) => {
                *since + record.duration().unwrap_or(self.settings.lease_duration)
            }
            _ => Instant::now(),
        }
    }

    fn is_own(&self, record: &Record) -> bool {
        record.holder() == Some(&self.settings.identity)
    }

    fn deadline(&self) -> Instant {
        self.renewed + self.settings.renew_deadline
    }

    fn poll_gap(&self) -> Duration {
        self.settings.retry_period.mul_f64(1.0 + 1.2 * fastrand::f64())
    }

    fn open_fence(&self) {
        self.fence.open_until(self.deadline());
    }

    fn close_fence(&self) {
        if self.fence.close() {
            self.leading.set(0);
        }
    }

    fn fail(&self, error: Error) {
        let before = self.standing.lock().problem.replace(error.clone());
        if before.is_none_or(|before| before.reason() != error.reason()) {
            tracing::warn!(%error, "retrying");
        }
    }
}

impl Drop for Elector {
    fn drop(&mut self) {
        self.close_fence();
    }
}

impl fmt::Display for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.lease.namespace, self.lease.name)
    }
}
