//! The record of a client's requests and the rules for them, with or without a port.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
};

use parking_lot::Mutex;

use super::{
    Matching, Request,
    exchange::{self, Exchange},
    rule::Active,
};

/// The requests that pass through a [`Proxy`](super::Proxy) or come from a [`Run`](crate::Run)'s operator.
#[derive(Clone)]
pub struct Traffic {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub(super) upstream: kube::Client,
    pub(super) rules: Mutex<Vec<Arc<Active>>>,
    pub(super) history: Mutex<Vec<Arc<Exchange>>>,
    pub(super) open: Mutex<BTreeMap<usize, Arc<Exchange>>>,
    pub(super) requests: AtomicUsize,
}

impl Shared {
    pub(super) fn close(&self, exchange: &Exchange) {
        let id = {
            let mut record = exchange.record.lock();
            record.open = false;
            record.id
        };
        self.open.lock().remove(&id);
        exchange.closed.cancel();
    }
}

impl Traffic {
    pub(crate) fn to(upstream: kube::Client) -> Self {
        let (rules, history, open, requests) = Default::default();
        Self { shared: Arc::new(Shared { upstream, rules, history, open, requests }) }
    }

    /// A new client, with a cache of its own, whose requests pass through here without a connection.
    pub(crate) fn client(&self) -> steersman::Result<steersman::Client> {
        let shared = self.shared.clone();
        let service = tower::service_fn(move |request| exchange::handle(shared.clone(), 0, request));
        steersman::Client::over(service, self.shared.upstream.default_namespace())
    }

    /// The id that the next request will get.
    pub(crate) fn next_id(&self) -> usize {
        self.shared.requests.load(std::sync::atomic::Ordering::SeqCst)
    }

    /// Chooses requests for a fault. `matches` may be asked several times about one request.
    pub fn on(&self, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Matching {
        Matching::new(self.shared.clone(), Box::new(matches))
    }

    /// Every request since the start or the last [`clear`](Self::clear), in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.history.lock().iter().map(|exchange| exchange.snapshot()).collect()
    }

    /// Those of the [`requests`](Self::requests) that `keep` accepts.
    pub fn matching(&self, keep: impl FnMut(&Request) -> bool) -> Vec<Request> {
        self.requests().into_iter().filter(keep).collect()
    }

    /// Those of the [`requests`](Self::requests) that create, change or delete.
    pub fn writes(&self) -> Vec<Request> {
        self.matching(Request::is_write)
    }

    /// The watches on a resource such as `pods` that were accepted and have not ended, however old.
    pub fn open_watches(&self, resource: &str) -> Vec<Request> {
        let open = self.shared.open.lock();
        let open = open.values().map(|exchange| exchange.snapshot());
        open.filter(|r| r.is_watch() && r.resource() == resource && r.status == Some(200)).collect()
    }

    /// Forgets the requests so far.
    pub fn clear(&self) {
        self.shared.history.lock().clear();
    }
}
