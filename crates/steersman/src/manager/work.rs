//! Terms, and the controllers and tasks that work through them.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{sync::watch, task::AbortHandle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::controller::Term;

/// One term after another, with gaps in which nothing may work.
#[derive(Clone)]
pub(super) struct Terms {
    current: watch::Sender<Option<Term>>,
    working: TaskTracker,
}

impl Terms {
    pub fn new() -> Self {
        let working = TaskTracker::new();
        // Closing only lets `wait` end whenever it is empty.
        working.close();
        Self { current: watch::Sender::new(None), working }
    }

    pub fn open(&self) {
        self.current.send_replace(Some(Term::default()));
    }

    pub fn is_open(&self) -> bool {
        self.current.borrow().is_some()
    }

    /// Cancels the term's work, and waits until none is left.
    pub async fn end(&self) {
        if let Some(term) = self.current.send_replace(None) {
            term.draining.cancel();
            term.cancelled.cancel();
        }
        self.working.wait().await;
    }
}

/// Works until its term ends.
type Shift = Arc<dyn Fn(Term) -> BoxFuture<'static, ()> + Send + Sync>;

/// Something that works in each term, until it is halted.
#[derive(Clone)]
pub(super) struct Work {
    /// Ends this work alone.
    own: Term,
    finished: CancellationToken,
    task: AbortHandle,
}

impl Work {
    pub fn start(terms: &Terms, shift: Shift) -> Self {
        let (own, finished) = (Term::default(), CancellationToken::new());
        let (serving, done) = (serve(terms.clone(), own.clone(), shift), finished.clone().drop_guard());
        let task = tokio::spawn(async move {
            serving.await;
            drop(done);
        });
        Self { own, finished, task: task.abort_handle() }
    }

    /// Lets it finish, and cancels it after `limit`. Returns whether it finished by itself.
    pub async fn halt(&self, limit: Duration) -> bool {
        self.own.draining.cancel();
        let drained = timeout(limit, self.finished.cancelled()).await;
        self.own.cancelled.cancel();
        self.finished.cancelled().await;
        drained.is_ok()
    }

    pub fn abort(&self) {
        self.task.abort();
    }
}

async fn serve(terms: Terms, own: Term, shift: Shift) {
    let mut current = terms.current.subscribe();
    loop {
        let next = async { current.wait_for(Option::is_some).await.ok().and_then(|term| term.clone()) };
        let Some(Some(shared)) = own.draining.run_until_cancelled(next).await else { return };
        let _working = terms.working.token();
        if shared.is_ending() {
            continue;
        }
        let term = Term { draining: own.draining.child_token(), cancelled: own.cancelled.child_token() };
        let relay = async {
            shared.cancelled.cancelled().await;
            term.draining.cancel();
            term.cancelled.cancel();
            std::future::pending().await
        };
        tokio::select! {
            () = shift(term.clone()) => {}
            () = relay => {}
        }
    }
}
