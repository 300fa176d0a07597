//! Garbage collection and namespace deletion, which no bare API server does.

mod garbage;
mod kinds;
mod namespaces;

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use steersman::{Client, Controller, Manager, kind};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::kinds::Kinds;
use crate::error::Result;

/// The garbage collector and the namespace controller of kube-controller-manager, until it is dropped.
///
/// A [`TestCluster`](crate::TestCluster) has one. Start your own beside a bare
/// [`ControlPlane`](crate::ControlPlane) or in-memory server, and never on a cluster that has the real ones.
pub struct Collector {
    _manager: Manager,
    _watching: AbortOnDropHandle<()>,
}

impl Collector {
    /// Starts on every kind that is served, now or later. The client must be allowed everything.
    ///
    /// # Errors
    /// If discovery fails.
    pub async fn start(client: Client) -> Result<Self> {
        let kinds = Kinds::default();
        kinds::served(&client).await?.into_iter().for_each(|served| kinds.add(served.gvk));
        let collector = Self::of(client, kinds.clone()).await?;
        let definitions = kind::<CustomResourceDefinition>().view();
        let definitions = Controller::new("collector-kinds", definitions, kinds::defined).state(kinds);
        collector._manager.spawn(definitions).await?;
        Ok(collector)
    }

    /// Starts on the kinds that it is told of. Watching only those in use keeps a test's set-up short.
    pub(crate) async fn of(client: Client, kinds: Kinds) -> Result<Self> {
        let emptier = Controller::new("collector-namespaces", kind::<Namespace>(), namespaces::empty);
        let manager = Manager::builder("steersman-test", client).controller(emptier.while_deleting());
        let manager = manager.start().await?;
        let collector = Controller::keyed("collector-garbage", garbage::collect).state(kinds.clone());
        let watching = tokio::spawn(kinds.keep_watched(manager.spawn(collector).await?));
        Ok(Self { _manager: manager, _watching: AbortOnDropHandle::new(watching) })
    }
}
