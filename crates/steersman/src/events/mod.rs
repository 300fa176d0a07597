//! Kubernetes events (`events.k8s.io/v1`), recorded without waiting and sent in the background.

mod event;
mod ledger;
mod sender;

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::event::Event;
pub(crate) use self::event::shorten;
use self::{
    event::Reference,
    ledger::{Identity, Ledger},
};
use crate::{
    client::Client,
    clock::Clock,
    metrics::families,
    object::{Entry, Obj},
};

/// How long unsent events may keep the Lease from a successor.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

families! {
    written(reporter: &str) -> Counter = Counter::default(),
        "steersman_event_writes", "Events created, and updates of their counts";
    dropped(reporter: &str, cause: &str) -> Counter = Counter::default(),
        "steersman_events_dropped", "Events that were given up";
}

/// Records [`Event`]s outside a reconcile. [`Manager::recorder`](crate::Manager::recorder) has one.
///
/// Clones share one queue, which the manager flushes when it stops.
#[derive(Clone)]
pub struct Recorder {
    reporter: Reporter,
    shared: Arc<Shared>,
    sender: Arc<AbortOnDropHandle<()>>,
}

struct Shared {
    ledger: Mutex<Ledger>,
    changed: Notify,
    sent: Notify,
    clock: Clock,
    instance: String,
}

/// Who an event is from. Its client decides whether the write needs leadership.
#[derive(Clone)]
struct Reporter {
    name: Arc<str>,
    client: Arc<Client>,
}

impl Reporter {
    fn new(client: &Client) -> Self {
        Self {
            name: event::qualified(&client.options.field_manager).into(),
            client: Arc::new(client.clone()),
        }
    }
}

impl PartialEq for Reporter {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Reporter {}

impl Hash for Reporter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Recorder {
    /// Starts the task that sends. Events are from the client's field manager.
    pub(crate) fn start(client: &Client) -> Self {
        let shared = Arc::new(Shared {
            ledger: Mutex::default(),
            changed: Notify::new(),
            sent: Notify::new(),
            clock: client.options.clock.clone(),
            instance: event::word(&hostname::get().unwrap_or_default().to_string_lossy()),
        });
        let sender = AbortOnDropHandle::new(tokio::spawn(sender::run(shared.clone())));
        Self { reporter: Reporter::new(client), shared, sender: Arc::new(sender) }
    }

    /// A handle on the same queue, whose events are from this client.
    pub(crate) fn through(&self, client: &Client) -> Self {
        Self { reporter: Reporter::new(client), ..self.clone() }
    }

    /// Records an event about an object. It never waits and never fails.
    ///
    /// A repeat raises the count of the first. Events are dropped past 25 different ones for one
    /// object and reason (one more is allowed every 5 minutes), while 1,000 are waiting, and after
    /// 12 failed tries; `steersman_events_dropped_total` counts them.
    pub fn event<V>(&self, regarding: &Obj<V>, event: Event) {
        self.record(&regarding.entry, event);
    }

    fn record(&self, regarding: &Entry, event: Event) {
        let Shared { ledger, changed, clock, .. } = &*self.shared;
        let identity =
            Identity { reporter: self.reporter.clone(), regarding: Reference::to(regarding), event };
        let recorded = ledger.lock().record(identity, clock.now(), clock.instant());
        match recorded {
            Ok(()) => changed.notify_one(),
            Err(cause) => {
                dropped(&self.reporter.name, cause).inc();
                tracing::debug!(object = %regarding, cause, "dropping an event");
            }
        }
    }

    /// Waits briefly for what is left, while a leader's events can still be written.
    /// From now on each event is sent at once, and tried once.
    pub(crate) async fn flush(&self) {
        let _ = timeout(HANDOVER_TIMEOUT, self.settled()).await;
    }

    /// Takes no more events, and waits a bounded time for the rest.
    pub(crate) async fn close(&self) {
        self.shared.ledger.lock().closed = true;
        if timeout(CLOSE_TIMEOUT, self.settled()).await.is_err() {
            tracing::warn!("stopping with events unsent");
        }
        self.sender.abort();
    }

    async fn settled(&self) {
        let Shared { ledger, changed, sent, .. } = &*self.shared;
        ledger.lock().flushing = true;
        changed.notify_one();
        loop {
            let next = sent.notified();
            if ledger.lock().is_settled() {
                return;
            }
            next.await;
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("reporter", &self.reporter.name).finish_non_exhaustive()
    }
}
