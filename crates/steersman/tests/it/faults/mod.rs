//! Failures that users of other frameworks have met, each under a name of its own.

mod controllers;
mod heap;
mod memory;
mod model;
mod queues;
mod stale;
mod watches;
mod writes;

use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use serde_json::json;
use steersman::{View, prelude::*};

use crate::support::*;

/// A reconciler that only notes the name.
async fn note<V: View>(object: Obj<V>, cx: Ctx<Notes>) -> Result<Action> {
    cx.state().add(format!("reconciled {}.", object.name()));
    Ok(Action::Done)
}

async fn note_gone<V: View>(object: Obj<V>, cx: Ctx<Notes>) -> Result<Action> {
    cx.state().add(format!("gone {}.", object.name()));
    Ok(Action::Done)
}

/// Changes an object in a way that means nothing.
async fn touch<V: View>(client: &Client, object: &Obj<V>) -> Result {
    let patch = json!({"metadata": {"annotations": {"touched": fastrand::u64(..).to_string()}}});
    client.patch(object, steersman::Patch::Merge(patch)).await?;
    Ok(())
}

/// Lets a user do this, and no more, in a namespace.
async fn grant(f: &Fixture, user: &str, namespace: &str, resource: &str, verbs: &[&str]) -> Result {
    let (admin, metadata) =
        (Client::new(f.plane.config())?, json!({"name": resource, "namespace": namespace}));
    let rules = json!([{"apiGroups": ["", "test.example.com"], "resources": [resource], "verbs": verbs}]);
    admin.apply::<Role>(serde_json::from_value(json!({"metadata": metadata, "rules": rules}))?).await?;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": resource});
    let binding =
        json!({"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": user}]});
    admin.apply::<RoleBinding>(serde_json::from_value(binding)?).await?;
    Ok(())
}

/// Has the next watch of a resource answered as the server does when its version has been compacted.
fn expire(f: &Fixture, resource: &'static str, namespace: &str) -> steersman_test::proxy::Rule {
    let namespace = namespace.to_owned();
    let watch = move |r: &steersman_test::proxy::Request| {
        r.is_watch() && r.resource() == resource && r.namespace() == namespace
    };
    let rule = f.proxy.on(watch.clone()).times(1).fail(410, "Expired");
    f.proxy.on(watch).cut();
    rule
}

/// Waits until a resource has a watch, which opens just after its list.
async fn watching(f: &Fixture, resource: &str) -> Result {
    let open = async || f.proxy.open_watches(resource).iter().any(|watch| watch.status == Some(200));
    Ok(steersman_test::eventually(format!("a watch on {resource}"), open).await?)
}

/// A list, other than the one of a single object by which a watch that reconnects learns the server's version.
fn is_listing(request: &steersman_test::proxy::Request) -> bool {
    request.is_list() && request.param("limit").is_none_or(|limit| limit != "1")
}
