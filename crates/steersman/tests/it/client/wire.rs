use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use steersman::{Listing, prelude::*};
use steersman_test::{ControlPlane, Proxy, eventually};

use crate::support::*;

#[tokio::test]
async fn protobuf_from_the_server_equals_its_json() -> Result {
    let f = Fixture::new().await?;
    let stored = f.plane.apply_yaml(&f.namespace, include_str!("kinds.yaml")).await?;
    assert!(stored.len() >= 12);
    for object in stored {
        let (types, name) = (object.types.unwrap(), object.metadata.name.unwrap());
        let api = f.client.of(Kind::new(&types.api_version, &types.kind)?.managed_fields());
        let decoded = api.get(f.key(&name)).await?;
        let request = f.proxy.requests().pop().unwrap();
        assert!(request.accept.starts_with("application/vnd.kubernetes.protobuf"), "{request:?}");
        let json: Value = f.other.kube().request(http::Request::get(&request.path).body(Vec::new())?).await?;
        assert_eq!(decoded.0, json, "{}", types.kind);
        assert_eq!(api.list(Query::namespace(&f.namespace).field("metadata.name", &name)).await?[0].0, json);
    }
    Ok(())
}

/// Gives `immutable` (field 4) a number that ConfigMap does not have, as a newer server's field would be.
fn renumber(body: bytes::Bytes) -> bytes::Bytes {
    let mut body = body.to_vec();
    if let Some(at) = body.windows(8).position(|window| window == b"marker\x20\x01") {
        body[at + 6] = 15 << 3;
    }
    body.into()
}

#[tokio::test]
async fn an_unknown_field_number_switches_the_kind_to_json() -> Result {
    let f = Fixture::new().await?;
    let _newer = f.proxy.on(|request| request.resource() == "configmaps").rewrite(renumber);
    let marked = |name| ConfigMap { immutable: Some(true), ..f.config_map(name, "marker") };
    let fresh = || Client::new(f.proxy.config()).map(|client| client.namespaced(&f.namespace));
    let asks_for_json =
        || f.proxy.requests().pop().is_some_and(|request| request.accept == "application/json");

    let watcher = fresh()?;
    let _cached = watcher.of(kind::<ConfigMap>()).cache().await?;
    f.other.create(marked("watched")).await?;
    let seen = eventually("the event", async || watcher.get_opt::<ConfigMap>("watched").await).await?;
    assert!(seen.immutable == Some(true) && asks_for_json());

    assert!(fresh()?.create(marked("written")).await?.immutable == Some(true) && asks_for_json());
    assert!(fresh()?.get::<ConfigMap>("written").await?.immutable == Some(true) && asks_for_json());
    let lister = fresh()?;
    let _cached = lister.of(kind::<ConfigMap>()).cache().await?;
    for client in [lister, fresh()?] {
        assert!(
            client.list::<ConfigMap>(Query::all()).await?.iter().map(|map| map.immutable).eq([Some(true); 2])
        );
    }
    Ok(())
}

/// Lists through a watch-list, and returns whether a plain list was needed.
async fn falls_back(plane: &ControlPlane) -> Result<bool> {
    let (proxy, namespace) = (Proxy::start(plane.config()).await?, plane.namespace("listing").await?);
    let [client, other] =
        [proxy.config(), plane.config()].map(|config| Client::new(config).unwrap().namespaced(&namespace));
    let create = async |name: &str| {
        other.create::<ConfigMap>(serde_json::from_value(json!({"metadata": {"name": name}})).unwrap()).await
    };
    create("before").await?;
    let _cached = client.of(kind::<ConfigMap>().listing(Listing::WatchList)).cache().await?;
    assert!(client.get_opt::<ConfigMap>("before").await?.is_some());
    create("after").await?;
    eventually("the event", async || client.get_opt::<ConfigMap>("after").await).await?;
    assert_eq!(proxy.matching(|request| request.param("sendInitialEvents").is_some()).len(), 1);
    assert_eq!(proxy.matching(|request| request.is_get() && request.resource() == "configmaps").len(), 0);
    Ok(!proxy.matching(|request| request.is_list()).is_empty())
}

#[tokio::test]
async fn a_refused_watch_list_falls_back_to_pages() -> Result {
    let off = ControlPlane::builder().apiserver_arg("--feature-gates=WatchList=false").start().await?;
    assert!(falls_back(&off).await?);
    drop(off);
    // With an etcd before 3.5 this one accepts the request, and then fails it with an error event.
    let on = ControlPlane::builder().apiserver_arg("--feature-gates=WatchList=true").start().await?;
    falls_back(&on).await?;
    Ok(())
}

#[tokio::test]
async fn a_watch_list_needs_no_list() -> Result {
    let Some(etcd) = std::env::var_os("STEERSMAN_NEW_ETCD") else {
        eprintln!("skipped: STEERSMAN_NEW_ETCD does not name an etcd of version 3.5.13 or later");
        return Ok(());
    };
    assert!(!falls_back(&ControlPlane::builder().etcd(etcd).start().await?).await?);
    Ok(())
}
