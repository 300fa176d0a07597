//! Putting a test's namespaces, CRDs and manifests on the server.

use std::path::Path;

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
    core::GroupVersionKind,
    discovery::{self, Scope},
};
use serde_json::Value;

use super::{ControlPlane, connect};
use crate::{
    error::{Context, Error, Result},
    eventually, manifest,
};

pub(crate) const CRD: &str = "CustomResourceDefinition";
pub(crate) const FIELD_MANAGER: &str = "steersman-test";

impl ControlPlane {
    /// Creates a namespace named `prefix` plus a random ending, and returns its name.
    pub async fn namespace(&self, prefix: &str) -> Result<String> {
        let metadata = ObjectMeta { generate_name: Some(format!("{prefix}-")), ..Default::default() };
        let namespace = Namespace { metadata, ..Default::default() };
        let created = Api::all(connect(self.config())?).create(&PostParams::default(), &namespace).await;
        Ok(created.cannot(format!("create a namespace for {prefix}"))?.metadata.name.unwrap_or_default())
    }

    /// Creates or updates CRDs, and waits until discovery lists every served version.
    ///
    /// Parallel tests may install the same CRD.
    pub async fn install_crds(&self, crds: impl IntoIterator<Item = CustomResourceDefinition>) -> Result<()> {
        let crds =
            crds.into_iter().map(serde_json::to_value).collect::<Result<_, _>>().cannot("encode a CRD")?;
        self.apply_all("default", crds).await.map(drop)
    }

    /// Installs the CRDs in a file, or in a folder's `.yaml`, `.yml` and `.json` files.
    ///
    /// Other documents, such as a kustomization, are skipped. Finding no CRD at all is an error.
    pub async fn install_crd_files(&self, path: impl AsRef<Path>) -> Result<()> {
        let crds = manifest::read_crds(path.as_ref())?;
        self.apply_all("default", crds).await.map(drop)
    }

    /// Applies YAML or JSON manifests in order, and returns the objects as the server stored them.
    ///
    /// Objects that name no namespace go into `namespace`. The apply is server-side and forced; an object
    /// with only a `generateName` is created. A CRD can be used by the documents after it.
    pub async fn apply_yaml(&self, namespace: &str, text: &str) -> Result<Vec<DynamicObject>> {
        self.apply_all(namespace, manifest::parse("manifest", text)?).await
    }

    pub(super) async fn apply_all(&self, namespace: &str, objects: Vec<Value>) -> Result<Vec<DynamicObject>> {
        apply_all(connect(self.config())?, namespace, objects, true).await
    }
}

/// `lags` is whether the server serves a CRD only some time after it has stored it.
pub(crate) async fn apply_all(
    client: Client,
    namespace: &str,
    objects: Vec<Value>,
    lags: bool,
) -> Result<Vec<DynamicObject>> {
    let mut applied = Vec::new();
    for (index, object) in objects.into_iter().enumerate() {
        let is_crd = object["kind"] == CRD;
        let (kind, object) = identify(object)
            .map_err(|problem| Error::Manifest { origin: format!("object {}", index + 1), problem })?;
        let stored = apply(&client, namespace, &kind, object).await?;
        if is_crd && lags {
            let name = stored.metadata.name.clone().unwrap_or_default();
            let client = client.clone();
            let what = format!("discovery to list {name}");
            eventually(what, move || check_served(client.clone(), name.clone())).await?;
        }
        applied.push(stored);
    }
    Ok(applied)
}

fn identify(object: Value) -> Result<(GroupVersionKind, DynamicObject), String> {
    if !(object["apiVersion"].is_string() && object["kind"].is_string()) {
        return Err("needs an apiVersion and a kind".into());
    }
    let mut object: DynamicObject = serde_json::from_value(object).map_err(|error| error.to_string())?;
    let kind = object.types.clone().unwrap_or_default().try_into().map_err(|error| format!("{error}"))?;
    // An object saved from another cluster carries these, and this one would refuse them.
    let meta = &mut object.metadata;
    (meta.uid, meta.resource_version, meta.managed_fields) = (None, None, None);
    Ok((kind, object))
}

async fn apply(
    client: &Client,
    namespace: &str,
    kind: &GroupVersionKind,
    object: DynamicObject,
) -> Result<DynamicObject> {
    let meta = &object.metadata;
    let name = meta.name.as_deref().or(meta.generate_name.as_deref()).unwrap_or("without a name");
    let action = format!("apply {} {name} ({})", kind.kind, kind.api_version());
    let (resource, capabilities) = discovery::pinned_kind(client, kind).await.cannot(&action)?;
    let api = match capabilities.scope {
        Scope::Cluster => Api::all_with(client.clone(), &resource),
        Scope::Namespaced => {
            Api::namespaced_with(client.clone(), meta.namespace.as_deref().unwrap_or(namespace), &resource)
        }
    };
    if meta.name.is_none() {
        return api.create(&PostParams::default(), &object).await.cannot(&action);
    }
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let mut retries = 0..5;
    loop {
        match api.patch(name, &params, &Patch::Apply(&object)).await {
            // Another test created or changed it at the same moment.
            Err(kube::Error::Api(status)) if status.code == 409 && retries.next().is_some() => {}
            result => return result.cannot(&action),
        }
    }
}

/// Clients use either form of discovery, and the server updates the two separately.
async fn check_served(client: Client, name: String) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let CustomResourceDefinition { spec, status, .. } = Api::all(client.clone()).get(&name).await?;
    let conditions = status.and_then(|status| status.conditions).unwrap_or_default();
    if let Some(refusal) = conditions.into_iter().find(|c| c.type_ == "NamesAccepted" && c.status == "False")
    {
        return Err(refusal.message.unwrap_or_default().into());
    }
    let groups = client.list_api_groups_aggregated().await?.items;
    let group =
        groups.iter().find(|g| g.metadata.as_ref().and_then(|m| m.name.as_ref()) == Some(&spec.group));
    let plural = &spec.names.plural;
    for version in spec.versions.iter().filter(|version| version.served).map(|version| &version.name) {
        let listed = client.list_api_group_resources(&format!("{}/{version}", spec.group)).await?;
        let aggregated = (group.iter().flat_map(|group| &group.versions))
            .filter(|entry| entry.version.as_ref() == Some(version))
            .flat_map(|entry| &entry.resources)
            .any(|entry| entry.resource.as_ref() == Some(plural));
        if !(aggregated && listed.resources.iter().any(|entry| entry.name == *plural)) {
            return Err(format!("{version} is not listed").into());
        }
    }
    Ok(())
}
