//! Gives every Owner a ConfigMap and a status.

use std::{collections::HashSet, future::ready, sync::Arc};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::Action,
    predicates,
    reflector::{ObjectRef, Store},
    watcher::{self, Event},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Subject,
    types::{Owner, OwnerStatus},
};

struct Context {
    subject: Arc<Subject>,
    /// Only when tuned: `Controller::owns` keeps no cache.
    children: Option<Store<ConfigMap>>,
    converged: Mutex<HashSet<Option<String>>>,
}

pub async fn run(subject: Arc<Subject>) {
    let (controller, children) = if subject.args.tuned {
        let (owners, owner_events) = subject.lean_cache::<Owner>();
        let (children, child_events) = subject.lean_cache::<ConfigMap>();
        // Not waking for its own writes, the reconciler never acts on a cache that lacks them.
        let spec_changes =
            owner_events.applied_objects().predicate_filter(predicates::generation, Default::default());
        let known = owners.clone();
        let drift =
            child_events.try_filter(move |event| ready(!is_as_wanted(event, &known))).touched_objects();
        (Controller::for_stream(spec_changes, owners).owns_stream(drift), Some(children))
    } else {
        let (client, config) = (&subject.client, watcher::Config::default);
        let owners = Controller::new(Api::all(client.clone()), config());
        (owners.owns(Api::<ConfigMap>::all(client.clone()), config()), None)
    };
    let context = Context { subject: subject.clone(), children, converged: Mutex::default() };
    subject.run(controller, reconcile, context.into()).await;
}

fn is_as_wanted(event: &Event<ConfigMap>, owners: &Store<Owner>) -> bool {
    let (Event::Apply(child) | Event::InitApply(child)) = event else { return false };
    let key = ObjectRef::new(&child.name_any()).within(&child.namespace().unwrap_or_default());
    owners.get(&key).is_some_and(|owner| same(child, &child_of(&owner)))
}

fn child_of(owner: &Owner) -> ConfigMap {
    let metadata = ObjectMeta {
        name: owner.metadata.name.clone(),
        namespace: owner.namespace(),
        owner_references: owner.controller_owner_ref(&()).map(|reference| vec![reference]),
        ..Default::default()
    };
    ConfigMap {
        metadata,
        data: Some([("message".into(), owner.spec.message.clone())].into()),
        ..Default::default()
    }
}

fn same(actual: &ConfigMap, wanted: &ConfigMap) -> bool {
    actual.data == wanted.data && actual.owner_references() == wanted.owner_references()
}

async fn reconcile(owner: Arc<Owner>, context: Arc<Context>) -> kube::Result<Action> {
    let (client, name, namespace) =
        (&context.subject.client, owner.name_any(), owner.namespace().unwrap_or_default());
    let (maps, wanted) = (Api::<ConfigMap>::namespaced(client.clone(), &namespace), child_of(&owner));
    let cached = match &context.children {
        Some(store) if store.wait_until_ready().await.is_ok() => {
            Some(store.get(&ObjectRef::from_obj(&wanted)))
        }
        _ => None,
    };
    match cached {
        Some(Some(actual)) if same(&actual, &wanted) => {}
        // A create costs the server less than an apply.
        Some(None) => drop(maps.create(&PostParams::default(), &wanted).await?),
        _ => drop(maps.patch(&name, &PatchParams::apply("bench").force(), &Patch::Apply(&wanted)).await?),
    }
    let status = OwnerStatus { config_map: name.clone(), observed_generation: owner.metadata.generation };
    if owner.status.as_ref() != Some(&status) {
        let owners = Api::<Owner>::namespaced(client.clone(), &namespace);
        owners.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
    }
    if context.converged.lock().insert(owner.uid()) {
        context.subject.count_handled();
    }
    Ok(Action::await_change())
}
