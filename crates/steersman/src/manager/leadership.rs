//! Opens a term whenever this replica wins the Lease, and ends it when the Lease is lost.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::Manager;
use crate::leader::{Elector, Standing};

pub(super) struct Leadership {
    pub standing: Arc<Mutex<Standing>>,
    resign: CancellationToken,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Leadership {
    pub fn new(elector: &Elector) -> Self {
        Self { standing: elector.standing.clone(), resign: CancellationToken::new(), task: Mutex::default() }
    }

    pub fn start(&self, mut elector: Elector, manager: &Manager) {
        let (terms, cache) = (manager.0.leading.clone(), manager.0.client.cache.clone());
        let (warm, stopping, resign) = (manager.synced(), manager.0.stopping.clone(), self.resign.clone());
        *self.task.lock() = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let lead = async {
                // A replica that is still listing must not take the Lease from one that could work.
                stopping.run_until_cancelled(warm).await;
                while stopping.run_until_cancelled(elector.campaign()).await.is_some() {
                    cache.doubt_all();
                    terms.open();
                    elector.hold().await;
                    // A reconcile of this term must not find the fence open again.
                    terms.end().await;
                }
            };
            resign.run_until_cancelled(lead).await;
            elector.release().await;
        })));
    }

    /// Only for when the leader's work has stopped.
    pub async fn resign(&self) {
        self.resign.cancel();
        let task = self.task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}
