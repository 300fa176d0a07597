//! Emptying a deleted namespace, and then letting it go.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use steersman::{Action, Ctx, Deleted, Dynamic, Obj};

use super::kinds::{self, metadata};
use crate::error::Result;

const FINALIZER: &str = "kubernetes";
/// In case what remains is of a kind that is not watched.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

pub(super) async fn empty(namespace: Obj<Namespace>, cx: Ctx) -> Result<Action> {
    let mut released = Namespace::clone(&namespace);
    let finalizers = released.spec.get_or_insert_default().finalizers.get_or_insert_default();
    if !namespace.is_deleting() || finalizers.extract_if(.., |name| name == FINALIZER).count() == 0 {
        return Ok(Action::Done);
    }
    let served = kinds::served(&cx).await?.into_iter();
    let kinds: Vec<_> = served.filter(|served| served.namespaced).map(|served| served.gvk).collect();
    let mut remains = false;
    for object in kinds::objects(&cx, &kinds, namespace.name()).await? {
        // Reading it is what wakes this namespace when its finalizers are done.
        if cx.delete(&object).await? == Deleted::Pending {
            remains |= cx.of(metadata(object.gvk())).get_opt(&object).await?.is_some();
        }
    }
    if remains {
        return Ok(Action::RequeueAfter(LOOK_AGAIN));
    }
    cx.subresource(&namespace, "finalize").update::<Dynamic>(released).await?;
    Ok(Action::Done)
}
