//! Which kinds there are, and watching each.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use serde::Deserialize;
use steersman::{Action, Client, Ctx, Gvk, Kind, Metadata, Obj, Query, Reason, Running, Watch};
use tokio::sync::watch;

use super::garbage;
use crate::error::{Context, Result};

/// One version of each kind, by group and name.
type Versions = BTreeMap<(String, String), Gvk>;

/// The kinds that may have objects.
#[derive(Clone, Default)]
pub(crate) struct Kinds {
    known: watch::Sender<Versions>,
    watched: Arc<Mutex<Versions>>,
}

fn name(gvk: &Gvk) -> (String, String) {
    (gvk.group().to_owned(), gvk.kind().to_owned())
}

pub(super) fn metadata(gvk: &Gvk) -> Kind<Metadata> {
    Kind::from(gvk.clone()).view()
}

impl Kinds {
    /// Events are left out, as Kubernetes' collector leaves them. Reviews are never stored.
    pub(crate) fn add(&self, gvk: Gvk) {
        let built_in = gvk.group().is_empty() || gvk.group().ends_with(".k8s.io");
        if built_in && (matches!(gvk.kind(), "Event" | "Binding") || gvk.kind().ends_with("Review")) {
            return;
        }
        self.known.send_if_modified(|known| {
            let before = known.len();
            known.entry(name(&gvk)).or_insert(gvk);
            known.len() > before
        });
    }

    pub(crate) fn all(&self) -> Vec<Gvk> {
        self.known.borrow().values().cloned().collect()
    }

    /// The version in which a kind is watched, if it is yet.
    pub(super) fn watched(&self, gvk: &Gvk) -> Option<Gvk> {
        self.watched.lock().get(&name(gvk)).cloned()
    }

    pub(super) async fn keep_watched(self, collector: Running) {
        let mut known = self.known.subscribe();
        loop {
            let mut new: Vec<_> = known.borrow_and_update().values().cloned().collect();
            new.retain(|gvk| self.watched(gvk).as_ref() != Some(gvk));
            let watch = |gvk| collector.watch(Watch::mapped(metadata(gvk), garbage::affected));
            join_all(new.iter().map(watch)).await;
            for gvk in new {
                let earlier = self.watched.lock().insert(name(&gvk), gvk);
                earlier.inspect(|earlier| _ = collector.unwatch(&metadata(earlier)));
            }
            if known.changed().await.is_err() {
                return;
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Definition {
    spec: DefinitionSpec,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    group: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
}

/// Prefers the stored version, which can be read while the conversion webhook is down.
pub(super) async fn defined(crd: Obj<Definition>, cx: Ctx<Kinds>) -> steersman::Result<Action> {
    let DefinitionSpec { group, names, versions } = &crd.spec;
    if let Some(version) = versions.iter().filter(|v| v.served).max_by_key(|v| v.storage) {
        let gvk = Gvk::new(&format!("{group}/{}", version.name), &names.kind)?;
        cx.state().known.send_modify(|known| _ = known.insert(name(&gvk), gvk));
    }
    Ok(Action::Done)
}

pub(super) struct Served {
    pub gvk: Gvk,
    pub namespaced: bool,
}

/// Every kind that can be listed and deleted, in its group's most preferred version that has it.
pub(super) async fn served(client: &Client) -> Result<Vec<Served>> {
    let (client, action) = (client.kube(), "discover the server's kinds");
    let groups = client.list_api_groups().await.cannot(action)?.groups;
    let versions = groups.iter().flat_map(|group| &group.versions);
    let lists = versions.map(|version| client.list_api_group_resources(&version.group_version));
    let mut all = vec![client.list_core_api_resources("v1").await.cannot(action)?];
    for list in join_all(lists).await {
        match list {
            // Its last CRD has just gone.
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            list => all.push(list.cannot(action)?),
        }
    }
    let mut found = BTreeMap::new();
    for list in all {
        for resource in list.resources.iter().filter(|resource| !resource.name.contains('/')) {
            if ["list", "watch", "delete"].iter().all(|verb| resource.verbs.iter().any(|v| v == verb)) {
                let gvk = Gvk::new(&list.group_version, &resource.kind)?;
                found.entry(name(&gvk)).or_insert(Served { gvk, namespaced: resource.namespaced });
            }
        }
    }
    Ok(found.into_values().collect())
}

/// The objects of these kinds in a namespace, or everywhere if it is empty, straight from the server.
pub(super) async fn objects(
    client: &Client,
    kinds: &[Gvk],
    namespace: &str,
) -> steersman::Result<Vec<Obj<Metadata>>> {
    let lists = kinds.iter().map(|gvk| async move {
        match client.untracked().live().of(metadata(gvk)).list(Query::namespace(namespace)).await {
            Err(error) if error.reason() == Reason::UnknownKind => Ok(Vec::new()),
            list => list.map(|list| list.to_vec()),
        }
    });
    let mut all = try_join_all(lists).await?.concat();
    all.retain(|object| namespace.is_empty() || object.namespace() == namespace);
    Ok(all)
}
