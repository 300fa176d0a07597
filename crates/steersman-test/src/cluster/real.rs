//! The one real control plane that a process's test clusters share.

use std::sync::LazyLock;

use futures::{
    FutureExt,
    channel::oneshot,
    future::{BoxFuture, Shared},
};
use steersman::Client;

use crate::{
    Collector, ControlPlane,
    error::{Context, Result},
};

type Started = Result<&'static ControlPlane, String>;

/// It is not `ControlPlane::shared`, whose users count on nothing being collected.
pub(super) async fn plane() -> Result<&'static ControlPlane> {
    static PLANE: LazyLock<Shared<BoxFuture<'static, Started>>> = LazyLock::new(|| {
        let (tell, told) = oneshot::channel();
        // Each test's runtime ends with the test, so the collector has its own until the process ends.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let started = start().await;
                let _ = tell.send(started.as_ref().map(|(plane, _)| *plane).map_err(ToString::to_string));
                std::future::pending::<std::io::Result<()>>().await
            })
        });
        told.map(|told| told.unwrap_or_else(|_| Err("its thread ended".into()))).boxed().shared()
    });
    PLANE.clone().await.cannot("start the shared control plane")
}

async fn start() -> Result<(&'static ControlPlane, Collector)> {
    // The strictest that clusters are about owner references, so that a role which passes here is enough.
    let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let plane = ControlPlane::builder().apiserver_arg(strict).start().await?;
    let collector = Collector::start(Client::new(plane.config())?).await?;
    Ok((Box::leak(Box::new(plane)), collector))
}
