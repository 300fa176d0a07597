//! The shared cache: one store per watch, fed by its stream and by the replies to this process's requests.

mod absences;
mod change;
mod dependents;
mod exchange;
mod informer;
mod memo;
mod packer;
mod reflector;
mod store;
mod subscription;
mod table;
mod watched;

use std::{borrow::Cow, sync::Arc};

use hashbrown::HashMap;
use parking_lot::RwLock;

use self::memo::Memo;
pub(crate) use self::{
    change::{Change, Via},
    dependents::{Dependency, Dependents, Read},
    exchange::Exchange,
    informer::{Health, Informer, Sink, Uncached},
    subscription::Subscription,
    watched::{Cached, Hold, Watched},
};
use crate::{
    error::Result,
    object::{AnyView, Decoder, Entry, Gvk},
    transport::Transport,
};

/// Everything that is watched in one cluster. It is empty until something subscribes.
#[derive(Clone)]
pub(crate) struct Cache(Arc<Inner>);

type GroupKind = (Cow<'static, str>, Cow<'static, str>);

pub(crate) struct Inner {
    /// Without the limits of any one client handle.
    pub transport: Transport,
    kinds: RwLock<HashMap<GroupKind, Arc<Watched>>>,
    memo: Memo,
}

impl std::ops::Deref for Cache {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        &self.0
    }
}

impl Cache {
    pub fn new(transport: Transport) -> Self {
        Self(Arc::new(Inner { transport, kinds: RwLock::default(), memo: Memo::default() }))
    }

    pub fn watched(&self, gvk: &Gvk) -> Arc<Watched> {
        let id = (gvk.group.clone(), gvk.kind.clone());
        let known = self.kinds.read().get(&id).cloned();
        known.unwrap_or_else(|| self.kinds.write().entry(id).or_default().clone())
    }

    /// Every open watch.
    pub fn informers(&self) -> Vec<Arc<Informer>> {
        self.kinds.read().values().flat_map(|watched| watched.all()).collect()
    }

    /// Sends reads to the server until each watch is known to have what it has now.
    /// For a new leader, whose predecessor's last writes may still be on their way.
    pub fn doubt_all(&self) {
        self.informers().iter().for_each(|informer| informer.doubt(None));
    }

    pub fn view(&self, entry: &Arc<Entry>, decoder: &Decoder, keep_decoded: bool) -> Result<AnyView> {
        self.memo.view(entry, decoder, keep_decoded)
    }
}
