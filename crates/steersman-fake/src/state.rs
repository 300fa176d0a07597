//! Everything that the server's one lock guards.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    auth::Grant,
    json::{Json, new_uid, time_in},
    kinds,
    resource::{BUILT_IN, CRDS, Resource},
    store::{Object, Store, key_of},
};

pub(crate) struct State {
    pub(crate) store: Store,
    /// The served versions of each CustomResourceDefinition, by its name.
    pub(crate) custom: BTreeMap<String, Vec<Arc<Resource>>>,
    pub(crate) tokens: HashMap<String, Grant>,
}

impl State {
    pub(crate) fn new() -> Self {
        let mut state = Self { store: Store::new(), custom: BTreeMap::new(), tokens: HashMap::new() };
        for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            state.seed("Namespace", name, json!({}));
        }
        let everything = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
            {"nonResourceURLs": ["*"], "verbs": ["*"]},
        ]);
        state.seed("ClusterRole", "cluster-admin", json!({"rules": everything}));
        let reviews = json!([
            {"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]},
            {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
        ]);
        state.seed("ClusterRole", "system:auth-delegator", json!({"rules": reviews}));
        state
    }

    fn seed(&mut self, kind: &str, name: &str, mut object: Value) {
        let Some(resource) = BUILT_IN.iter().find(|resource| resource.kind == kind) else { return };
        object["apiVersion"] = resource.api_version.as_str().into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": name, "uid": new_uid(), "creationTimestamp": time_in(0)});
        kinds::default(kind, &mut object);
        kinds::prepare_create(kind, &mut object, 0);
        self.store.put(&resource.table, object);
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        BUILT_IN.iter().chain(self.custom.values().flatten())
    }

    pub(crate) fn resource(&self, api_version: &str, plural: &str) -> Option<Arc<Resource>> {
        self.resources().find(|found| found.plural == plural && found.api_version == api_version).cloned()
    }

    /// Whether the stored object is still `seen`, so that a change worked out from it may be written.
    pub(crate) fn holds(&self, table: &str, key: &str, seen: Option<&Object>) -> bool {
        self.store.get(table, key).map(Arc::as_ptr) == seen.map(Arc::as_ptr)
    }

    pub(crate) fn put(&mut self, table: &Arc<str>, object: Value) -> Object {
        let stored = self.store.put(table, object);
        if **table == *CRDS && stored.is_deleting() {
            self.clear_definition(stored.name());
        }
        stored
    }

    pub(crate) fn remove(&mut self, table: &Arc<str>, object: &Value) {
        self.store.remove(table, &key_of(object));
        if **table == *CRDS {
            self.custom.remove(object.name());
        } else {
            self.release_definition(table);
        }
    }
}
