//! Rewriting stored objects in the storage version.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    client::{Client, Patch},
    error::{Error, Reason, Result},
    object::{Dynamic, Gvk, Key, Kind, Metadata, Query},
};

const AT_ONCE: usize = 8;
const SWITCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Has the server store every object of a CRD in its storage version, and then drops the other versions
/// from `status.storedVersions`, after which they can be removed from the CRD.
///
/// Returns how many objects it visited: none if only the storage version is recorded. It can be cancelled
/// and repeated. It needs `get` on the CRD, `patch` on its status, and `list` and `patch` on the kind.
/// It fails, leaving the record as it was, if a webhook refuses an object or the CRD's spec changes meanwhile.
pub async fn migrate(client: &Client, crd: &str) -> Result<usize> {
    let client = client.live().untracked();
    let crds = client.of::<Dynamic>(Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition")?);
    let before = crds.get(Key::named(crd)).await?;
    let spec = &before["spec"];
    let version_that_is = |flag: &str| {
        let found = spec["versions"].as_array().into_iter().flatten().filter(|version| version[flag] == true);
        let name = found.max_by_key(|version| version["storage"] == true).and_then(|v| v["name"].as_str());
        let api_version =
            format!("{}/{}", spec["group"].as_str().unwrap_or_default(), name.unwrap_or_default());
        Gvk::new(&api_version, spec["names"]["kind"].as_str().unwrap_or_default())
            .map_err(|_| Error::usage(format!("{crd} has no {flag} version")))
    };
    let (storage, served) = (version_that_is("storage")?, version_that_is("served")?);
    let record = json!([storage.version()]);
    if before["status"]["storedVersions"] == record {
        return Ok(0);
    }
    timeout(SWITCH_TIMEOUT, switched(&client, &served, &storage))
        .await
        .map_err(|_| Error::new(Reason::Timeout, format!("the server does not yet store {storage}")))?;

    // The server writes even an empty patch if the stored bytes are of another version.
    let objects = client.of::<Metadata>(Kind::from(served).view());
    let keys: Vec<_> = objects.list(Query::all()).await?.iter().map(|object| object.key()).collect();
    let (visited, objects) = (keys.len(), &objects);
    let rewrite = |key: Key| async move {
        match objects.patch(key, Patch::Merge(json!({}))).await {
            Err(error) if error.reason() != Reason::NotFound => Err(error),
            _ => Ok(()),
        }
    };
    stream::iter(keys).map(Ok).try_for_each_concurrent(AT_ONCE, rewrite).await?;

    let after = crds.get(Key::named(crd)).await?;
    if (after.uid(), after.generation()) != (before.uid(), before.generation()) {
        return Err(Error::new(Reason::Conflict, format!("{crd} changed while its objects were migrated")));
    }
    let patch = Patch::Merge(json!({"status": {"storedVersions": record}}));
    client.subresource(&after, "status").patch::<Metadata>(patch).await?;
    Ok(visited)
}

/// Waits until discovery shows that the server has taken up the storage version.
async fn switched(client: &Client, served: &Gvk, storage: &Gvk) {
    let named = format!("{}/{}", storage.api_version(), storage.kind());
    let hash = BASE64_STANDARD.encode(&digest(&SHA256, named.as_bytes()).as_ref()[..8]);
    loop {
        let listed = client.kube().list_api_group_resources(&served.api_version()).await;
        let resources = listed.map(|listed| listed.resources).unwrap_or_default();
        let resource = resources.iter().find(|r| r.kind == served.kind() && !r.name.contains('/'));
        // A server may be set to publish no hashes.
        if resource.is_some_and(|r| r.storage_version_hash.as_ref().is_none_or(|found| *found == hash)) {
            return;
        }
        sleep(Duration::from_millis(200)).await;
    }
}
