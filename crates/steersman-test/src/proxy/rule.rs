//! Faults, and the requests that they apply to.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Request, Shared};

type Matcher = Box<dyn Fn(&Request) -> bool + Send + Sync>;
type Rewriter = Box<dyn Fn(Bytes) -> Bytes + Send + Sync>;

pub(super) enum Fault {
    Respond { status: u16, headers: Vec<(String, String)>, body: Bytes },
    Delay(Duration),
    LoseReply,
    Throttle(Duration),
    Rewrite(Rewriter),
}

pub(super) struct Active {
    pub(super) fault: Fault,
    matcher: Matcher,
    limit: usize,
    hit: Mutex<HashSet<usize>>,
    removed: CancellationToken,
}

impl Active {
    /// A request counts once against the limit, however many chunks of its reply ask.
    pub(super) fn claims(&self, request: &Request) -> bool {
        let matches = (self.matcher)(request);
        let mut hit = self.hit.lock();
        hit.contains(&request.id) || (matches && hit.len() < self.limit && hit.insert(request.id))
    }

    /// Waits out a delay, or until the rule is removed.
    pub(super) async fn pause(&self) {
        match self.fault {
            // Paused test time would skip to the end of even the longest timer.
            Fault::Delay(Duration::MAX) | Fault::Throttle(Duration::MAX) => self.removed.cancelled().await,
            Fault::Delay(time) | Fault::Throttle(time) => {
                let _ = tokio::time::timeout(time, self.removed.cancelled()).await;
            }
            _ => {}
        }
    }
}

/// Requests chosen by [`Traffic::on`](super::Traffic::on), waiting to be given a fault.
///
/// Delays add up. Of several answers, the oldest rule's is given.
#[must_use = "choose a fault"]
pub struct Matching {
    shared: Arc<Shared>,
    matcher: Matcher,
    limit: usize,
}

impl Matching {
    pub(super) fn new(shared: Arc<Shared>, matcher: Matcher) -> Self {
        Self { shared, matcher, limit: usize::MAX }
    }

    /// Applies the fault to the first `n` matching requests only.
    pub fn times(mut self, n: usize) -> Self {
        self.limit = n;
        self
    }

    /// Answers in the server's place. The content type is JSON unless `headers` says otherwise.
    pub fn respond(self, status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Rule {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.add(Fault::Respond { status, headers, body: body.into() })
    }

    /// Answers in the server's place with a `Status` on several lines, such as `fail(410, "Expired")`.
    pub fn fail(self, code: u16, reason: &str) -> Rule {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": format!("{reason}, injected by the proxy"),
        });
        self.respond(code, &[], format!("{status:#}\n"))
    }

    /// Waits before forwarding. A request whose client gives up meanwhile is never forwarded.
    pub fn delay(self, time: Duration) -> Rule {
        self.add(Fault::Delay(time))
    }

    /// Delays until the rule is dropped.
    pub fn hang(self) -> Rule {
        self.delay(Duration::MAX)
    }

    /// Lets the server act, then resets the stream (HTTP/2) or connection (HTTP/1.1) without a reply.
    pub fn lose_reply(self) -> Rule {
        self.add(Fault::LoseReply)
    }

    /// Waits before each chunk of a reply's body, and before its end. Also slows replies already open.
    pub fn throttle(self, time: Duration) -> Rule {
        self.add(Fault::Throttle(time))
    }

    /// Holds back replies' bodies, also of watches already open, until the rule is dropped. Nothing is lost.
    pub fn hold(self) -> Rule {
        self.throttle(Duration::MAX)
    }

    /// Changes replies' bodies, which are then requested uncompressed.
    ///
    /// `rewrite` gets a whole body. From a watch, also one already open, it gets whole lines of JSON, or
    /// protobuf as it arrives.
    pub fn rewrite(self, rewrite: impl Fn(Bytes) -> Bytes + Send + Sync + 'static) -> Rule {
        self.add(Fault::Rewrite(Box::new(rewrite)))
    }

    /// Breaks off the matching requests that are open now, and returns their number. Held bytes are lost.
    pub fn cut(self) -> usize {
        let open: Vec<_> = self.shared.open.lock().values().cloned().collect();
        let chosen = open.iter().filter(|exchange| (self.matcher)(&exchange.snapshot())).take(self.limit);
        chosen.map(|exchange| self.shared.close(exchange)).count()
    }

    fn add(self, fault: Fault) -> Rule {
        let Self { shared, matcher, limit } = self;
        let active =
            Arc::new(Active { fault, matcher, limit, hit: Mutex::default(), removed: Default::default() });
        shared.rules.lock().push(active.clone());
        Rule { shared, active }
    }
}

/// A fault in force. Dropping it ends the fault and releases whatever it delays.
#[must_use = "the fault ends when this is dropped"]
pub struct Rule {
    shared: Arc<Shared>,
    active: Arc<Active>,
}

impl Rule {
    /// How many requests the fault has touched. An open watch counts once it has something to deliver.
    pub fn hits(&self) -> usize {
        self.active.hit.lock().len()
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        self.shared.rules.lock().retain(|rule| !Arc::ptr_eq(rule, &self.active));
        self.active.removed.cancel();
    }
}
