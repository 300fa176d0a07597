//! Keeps an informer's store equal to the server: list, watch, and recover from whatever happens.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::counter::Counter;
use steersman_wire::{EventType, Header, Object};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Health, Informer, Watched, store::Tick};
use crate::{
    error::{Error, Reason, Result},
    metrics,
    object::{Detail, Entry, Listing, Origin},
    queue::Backoff,
    rbac::hint_for_watch,
    transport::{self, Collection, Events, PAGE, Transport},
};

pub(super) const RETRY: Backoff =
    Backoff { first: Duration::from_millis(200), most: Duration::from_secs(30) };
/// A CRD is looked for more often than a failing server is tried.
pub(super) const AWAIT_KIND: Backoff = Backoff { most: Duration::from_secs(10), ..RETRY };
/// A watch that lasts this long shows that the trouble is over.
const HEALTHY: Duration = Duration::from_secs(3);
/// The server sends a bookmark 2 s before a watch ends, which tells how far the stream has come.
const BOOKMARK_WATCH: Duration = Duration::from_secs(3);
/// Constant doubts must not become constant lists.
const RECHECK_GAP: Duration = Duration::from_secs(1);

pub(super) async fn run(informer: Arc<Informer>, watched: Arc<Watched>, transport: Transport) {
    let mut reflector = Reflector {
        informer: &informer,
        watched: &watched,
        transport: &transport,
        listing: informer.listing,
        own_connection: true,
        version: None,
        reconnecting: false,
        watching_since: None,
        next_recheck: Instant::now(),
        received: metrics::watch_bytes(&informer.gvk),
    };
    tokio::join!(reflector.follow(), settle_doubts(&informer, &transport));
}

async fn settle_doubts(informer: &Informer, transport: &Transport) {
    let mut failures = 0;
    loop {
        let doubted = informer.store.read().doubted_keys().next().cloned();
        match doubted {
            None => informer.key_doubted.notified().await,
            Some(key) if Box::pin(informer.refresh(transport, &key)).await.is_ok() => failures = 0,
            // The watch meets the same trouble, and reports it.
            Some(_) => {
                sleep(RETRY.jittered(failures)).await;
                failures += 1;
            }
        }
    }
}

struct Reflector<'a> {
    informer: &'a Informer,
    watched: &'a Watched,
    transport: &'a Transport,
    listing: Listing,
    own_connection: bool,
    /// Where to resume; `None` when a list is needed.
    version: Option<String>,
    reconnecting: bool,
    watching_since: Option<Instant>,
    next_recheck: Instant,
    received: Counter,
}

impl Reflector<'_> {
    async fn follow(&mut self) {
        let mut failures = 0;
        loop {
            let result = self.attempt().await;
            if self.watching_since.take().is_some_and(|since| since.elapsed() > HEALTHY) {
                failures = 0;
            }
            if let Err(error) = result {
                let backoff = if error.reason() == Reason::UnknownKind { AWAIT_KIND } else { RETRY };
                let wait = backoff
                    .jittered(failures)
                    .max(error.retry_after().unwrap_or_default().min(RETRY.most * 10));
                self.fail(error, failures);
                failures = failures.saturating_add(1);
                sleep(wait).await;
            }
        }
    }

    fn fail(&mut self, error: Error, earlier_failures: u32) {
        let Informer { gvk, scope, .. } = self.informer;
        let reason = error.reason();
        self.reconnecting |= matches!(reason, Reason::Unreachable | Reason::Timeout | Reason::Server);
        metrics::watch_errors(gvk, &format!("{reason:?}")).inc();
        if matches!(reason, Reason::Expired | Reason::Forbidden | Reason::UnknownKind | Reason::Undecodable) {
            self.version = None;
        }
        match reason {
            Reason::UnknownKind => drop(self.informer.update(|store| store.clear())),
            Reason::Forbidden => self.informer.store.write().refused = true,
            _ => {}
        }
        let place = scope.namespace.as_ref().map_or("cluster-wide".into(), |ns| format!("in namespace {ns}"));
        let error = hint_for_watch(error, gvk).context(format_args!("cannot watch {gvk} {place}"));
        let routine = matches!(reason, Reason::Expired | Reason::Unreachable) && earlier_failures == 0;
        if routine && matches!(*self.informer.health.borrow(), Health::Current) {
            return tracing::debug!(%error, "watching again");
        }
        match self.informer.set_health(Health::Failing(error.clone())) {
            Health::Failing(before) if before.reason() == reason => tracing::debug!(%error, "still retrying"),
            _ => tracing::warn!(%error, "retrying"),
        }
    }

    fn recover(&self) {
        let informer = self.informer;
        // Holding this lock keeps a user who wants more detail from seeing the watch as ready too early.
        let wanted = informer.wanted.lock();
        if informer.store.read().detail.as_ref() == Some(&*wanted)
            && let Health::Failing(_) = informer.set_health(Health::Current)
        {
            tracing::info!(kind = %informer.gvk, "watching again");
        }
    }

    /// Returns `Ok` to be called again at once.
    async fn attempt(&mut self) -> Result<()> {
        let resource = self.transport.resolve(&self.informer.gvk).await?;
        self.watched.set_namespaced(resource.namespaced);
        let kept = self.informer.origin(&resource);
        if self.informer.store.read().detail.as_ref() != Some(&kept.detail) {
            self.version = None;
        }
        let (sent, protobuf) =
            (Origin::new(&resource, kept.detail.on_the_wire()), resource.speaks_protobuf());
        let result = self.list_and_watch(&sent, &kept).await;
        if protobuf && !resource.speaks_protobuf() { Ok(()) } else { result }
    }

    async fn list_and_watch(&mut self, sent: &Arc<Origin>, kept: &Origin) -> Result<()> {
        // A server that was out of reach may have been restored from a backup. It would accept a watch
        // from a version that it has yet to reach again, and keep silent until then.
        if self.version.is_some()
            && self.reconnecting
            && self.latest_version(sent).await? < self.informer.store.read().version()
        {
            self.version = None;
        }
        self.reconnecting = false;
        if self.version.is_some() && self.informer.store.read().is_all_doubted() {
            self.next_recheck = Instant::now() + RECHECK_GAP;
            Box::pin(self.catch_up(sent, kept)).await?;
        }
        // At random, so that the watches of many clients do not end together.
        let lasting = Duration::from_secs(fastrand::u64(300..600));
        let opened =
            if self.version.is_none() { Box::pin(self.list(sent, kept, lasting)).await? } else { None };
        let mut events = match (opened, &self.version) {
            (Some(events), _) => events,
            (None, Some(version)) => {
                self.transport.watch(&self.of(sent).watch(version, lasting), lasting).await?
            }
            (None, None) => return Ok(()),
        };
        let (informer, since, next_recheck) = (self.informer, Instant::now(), self.next_recheck);
        self.watching_since = Some(since);
        self.recover();
        let recheck = async {
            while !informer.store.read().is_all_doubted() && *informer.wanted.lock() == kept.detail {
                informer.recheck.notified().await;
            }
            sleep_until(next_recheck).await;
        };
        tokio::select! {
            () = recheck => Ok(()),
            ended = self.read_all(&mut events, sent, kept) => match ended {
                Ok(()) if since.elapsed() < Duration::from_secs(1) => {
                    Err(Error::new(Reason::Unreachable, "the server ended the watch at once"))
                }
                ended => ended,
            },
        }
    }

    fn of<'a>(&'a self, sent: &'a Origin) -> Collection<'a> {
        Collection { resource: &sent.resource, filter: &self.informer.scope, detail: &sent.detail }
    }

    async fn read_all(&mut self, events: &mut Events, sent: &Arc<Origin>, kept: &Origin) -> Result<()> {
        while events.read(&mut |kind, object| self.event(kind, object, sent, kept)).await? {}
        Ok(())
    }

    fn event(
        &mut self,
        kind: EventType,
        object: Object<'_>,
        sent: &Arc<Origin>,
        kept: &Origin,
    ) -> Result<()> {
        let (informer, header) = (self.informer, object.header()?);
        self.received.inc_by(object.bytes.len() as u64);
        let version = header.resource_version.parse().unwrap_or(0);
        if kind == EventType::Bookmark {
            let mut store = informer.store.write();
            store.advance(version);
            store.sweep();
        } else if kind == EventType::Deleted {
            let entry = Entry::plain(sent, object)?;
            informer.update(|store| store.event(entry, true));
        } else if informer.store.read().was_told(&path(&header), version, &kept.detail) {
            informer.store.write().advance(version);
        } else {
            let entry = informer.pack(object, &header, sent)?;
            informer.update(|store| store.event(entry, false));
        }
        self.version = Some(header.resource_version.into_owned());
        Ok(())
    }

    /// Beyond any other if it is not a number.
    async fn latest_version(&self, sent: &Origin) -> Result<u64> {
        // Without selectors the server can stop at the first object. A right to list may be for one name only.
        let scope = self.informer.scope.by_key_alone();
        let probe = Collection { resource: &sent.resource, filter: &scope, detail: &Detail::Metadata };
        let list = Box::pin(self.transport.list(probe.list(1, None), false, &mut |_| Ok(()))).await?;
        Ok(list.resource_version.parse().unwrap_or(u64::MAX))
    }

    /// Proves that the store has everything that the server had a moment ago, or leaves that to a list.
    async fn catch_up(&mut self, sent: &Arc<Origin>, kept: &Origin) -> Result<()> {
        let informer = self.informer;
        let asked = informer.store.write().tick();
        if let Some(version) = self.version.clone().filter(|_| informer.size().0 > PAGE) {
            let latest = self.latest_version(sent).await?;
            let mut events =
                self.transport.watch(&self.of(sent).watch(&version, BOOKMARK_WATCH), BOOKMARK_WATCH).await?;
            loop {
                if informer.store.read().version() >= latest {
                    informer.store.write().settle(None, asked);
                    return Ok(());
                }
                if !events.read(&mut |kind, object| self.event(kind, object, sent, kept)).await? {
                    break;
                }
            }
        }
        self.version = None;
        Ok(())
    }

    /// Fills the store and sets the version, unless another way of listing is to be tried first.
    /// A watch-list goes on as a watch, which is returned.
    async fn list(&mut self, sent: &Arc<Origin>, kept: &Origin, lasting: Duration) -> Result<Option<Events>> {
        if self.listing == Listing::Auto {
            self.listing =
                if self.transport.streams_lists().await { Listing::Whole } else { Listing::WatchList };
        }
        let asked = self.informer.store.write().tick();
        let protobuf = sent.resource.speaks_protobuf();
        let result = match self.listing {
            Listing::WatchList => self.watch_list(sent, kept, lasting, asked).await.map(Some),
            Listing::Paged => self.pages(sent, kept, PAGE, asked).await.map(|()| None),
            _ => self.pages(sent, kept, 0, asked).await.map(|()| None),
        };
        let Err(error) = &result else { return result };
        let cut_off = matches!(error.reason(), Reason::Timeout | Reason::Unreachable) && error.is_unsure();
        self.listing = match (self.listing, error.reason()) {
            _ if self.version.is_some() || protobuf != sent.resource.speaks_protobuf() => return result,
            (Listing::WatchList, Reason::Server | Reason::Invalid | Reason::BadRequest) => Listing::Paged,
            (Listing::Paged, Reason::Expired) => Listing::Whole,
            (Listing::Whole, _) if cut_off && !self.own_connection => {
                self.listing = Listing::WatchList;
                return result;
            }
            // Over HTTP/2, pings tell a slow server from a dead connection.
            _ => {
                self.own_connection &= !cut_off;
                return result;
            }
        };
        tracing::debug!(kind = %self.informer.gvk, %error, next = ?self.listing, "listing another way");
        Ok(None)
    }

    async fn pages(&mut self, sent: &Arc<Origin>, kept: &Origin, limit: usize, asked: Tick) -> Result<()> {
        let (mut entries, mut token) = (Vec::new(), None);
        loop {
            let call = self.of(sent).list(limit, token.as_deref());
            let mut collect =
                |object: Object<'_>| self.listed(object, sent, kept).map(|entry| entries.push(entry));
            let page = self.transport.list(call, self.own_connection, &mut collect).await?;
            token = page.continue_token;
            if token.is_none() {
                self.replace(entries, page.resource_version, kept, asked);
                return Ok(());
            }
        }
    }

    async fn watch_list(
        &mut self,
        sent: &Arc<Origin>,
        kept: &Origin,
        lasting: Duration,
        asked: Tick,
    ) -> Result<Events> {
        let call = self.of(sent).watch("", lasting);
        let call = call.param("sendInitialEvents", "true").param("resourceVersionMatch", "NotOlderThan");
        let mut events = self.transport.watch(&call, lasting).await?;
        let mut entries = Vec::new();
        while self.version.is_none() {
            let mut take = |kind, object: Object<'_>| {
                if self.version.is_some() {
                    return self.event(kind, object, sent, kept);
                }
                let header = object.header()?;
                let ends_list = |(key, value): &(_, _)| key == "k8s.io/initial-events-end" && value == "true";
                match kind {
                    EventType::Bookmark if header.annotations.iter().any(ends_list) => {
                        self.replace(
                            std::mem::take(&mut entries),
                            header.resource_version.into_owned(),
                            kept,
                            asked,
                        );
                    }
                    EventType::Bookmark => {}
                    EventType::Deleted => entries.retain(|entry| entry.uid() != header.uid),
                    _ => entries.push(self.listed(object, sent, kept)?),
                }
                Ok(())
            };
            if !events.read(&mut take).await? {
                return Err(Error::new(Reason::Server, "the watch ended before its initial objects did"));
            }
        }
        Ok(events)
    }

    /// An object that has not changed keeps its entry, so a relist needs no second copy of the store.
    fn listed(&self, object: Object<'_>, sent: &Origin, kept: &Origin) -> Result<Arc<Entry>> {
        self.received.inc_by(object.bytes.len() as u64);
        let header = object.header()?;
        let unchanged = |held: &&Arc<Entry>| {
            held.resource_version() == header.resource_version
                && held.uid() == header.uid
                && *held.detail() == kept.detail
        };
        if let Some(held) = self.informer.store.read().table.get(&path(&header)).filter(unchanged) {
            return Ok(held.clone());
        }
        transport::check(Some(&sent.resource), object.check())?;
        self.informer.pack(object, &header, sent)
    }

    fn replace(&mut self, entries: Vec<Arc<Entry>>, version: String, kept: &Origin, asked: Tick) {
        let mut before = None;
        self.informer.update(|store| {
            (before, store.refused) = (store.detail.clone(), false);
            store.replace(entries, version.parse().unwrap_or(0), kept.detail.clone(), asked)
        });
        before.filter(|before| *before != kept.detail).inspect(|before| self.informer.replay_widened(before));
        self.version = Some(version);
        // After a failure, only a watch that opens shows that the trouble is over.
        if matches!(*self.informer.health.borrow(), Health::Starting) {
            self.recover();
        }
    }
}

fn path(header: &Header<'_>) -> String {
    [&header.namespace, "/", &header.name].concat()
}
