//! What the tests share: a namespace behind a proxy, a custom kind, and a way to read the logs.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::CustomResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use steersman::{AnyController, Namespaces, prelude::*};
use steersman_test::{ControlPlane, Proxy};
use tracing_subscriber::util::SubscriberInitExt;

pub type Result<T = ()> = anyhow::Result<T>;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
pub struct WidgetSpec {
    #[serde(default)]
    pub size: i64,
    #[serde(default)]
    pub color: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WidgetStatus {
    #[serde(default)]
    pub count: i64,
    #[serde(default)]
    pub conditions: Conditions,
}

/// One test's own namespace on the shared server.
pub struct Fixture {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub proxy: Proxy,
    /// The client under test. It goes through the proxy.
    pub client: Client,
    /// Someone else, confined to the namespace, whom the proxy neither sees nor disturbs.
    pub other: Client,
}

impl Fixture {
    pub async fn new() -> Result<Self> {
        let plane = ControlPlane::shared().await?;
        static INSTALLED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
        INSTALLED.get_or_try_init(|| plane.install_crds([Widget::crd()])).await?;
        let namespace = plane.namespace("test").await?;
        let proxy = Proxy::start(plane.config()).await?;
        let client = Client::new(proxy.config())?;
        let other = Client::new(plane.config())?.namespaced(&namespace).field_manager("other");
        Ok(Self { plane, namespace, proxy, client, other })
    }

    /// A manager on the client under test that watches only this namespace, once its watches have listed.
    pub async fn run(&self, controller: impl Into<AnyController>) -> Result<Manager> {
        let builder =
            Manager::builder("test", self.client.clone()).namespaces(Namespaces::named([&self.namespace]));
        let manager = builder.controller(controller).start().await?;
        manager.synced().await;
        Ok(manager)
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub fn meta(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(self.namespace.clone()),
            ..Default::default()
        }
    }

    pub fn widget(&self, name: &str) -> Widget {
        Widget { metadata: self.meta(name), spec: WidgetSpec::default(), status: None }
    }

    pub fn config_map(&self, name: &str, value: &str) -> ConfigMap {
        ConfigMap { metadata: self.meta(name), data: pairs([("value", value)]), ..Default::default() }
    }
}

pub fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Option<BTreeMap<String, String>> {
    Some(pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// What reconcilers have noted, for a test to wait on.
#[derive(Clone, Default)]
pub struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub fn add(&self, note: impl ToString) {
        self.0.lock().push(note.to_string());
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn count(&self, part: &str) -> usize {
        self.0.lock().iter().filter(|note| note.contains(part)).count()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Waits for a note that contains `part`.
    pub async fn wait_for(&self, part: &str) -> Result {
        let waited =
            steersman_test::eventually(format!("a note with {part:?}"), async || self.count(part) > 0).await;
        waited.map_err(|error| anyhow::anyhow!("{error}; there are {:#?}", self.all()))
    }

    /// Notes every line that the library logs on this thread, which is where a `#[tokio::test]` runs its tasks.
    pub fn of_logs() -> (Self, tracing::subscriber::DefaultGuard) {
        let notes = Self::default();
        let writer = notes.clone();
        let logs = tracing_subscriber::fmt().with_env_filter("steersman=debug").with_ansi(false);
        (notes, logs.with_writer(move || writer.clone()).set_default())
    }
}

impl std::io::Write for Notes {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.add(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A CRD that accepts anything, in a group that no other test uses.
pub fn open_crd(kind: &str, unique: &str) -> CustomResourceDefinition {
    let (plural, group) = (format!("{}s", kind.to_lowercase()), format!("{unique}.example.com"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    serde_json::from_value(json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).unwrap()
}

pub fn kind_of(crd: &CustomResourceDefinition) -> Kind {
    Kind::new(&format!("{}/v1", crd.spec.group), &crd.spec.names.kind).unwrap()
}

/// The least that the server accepts.
pub fn deployment(metadata: ObjectMeta) -> Deployment {
    let labels = json!({"app": metadata.name});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}
