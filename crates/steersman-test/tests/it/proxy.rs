//! Each test runs over HTTP/1.1 and over HTTP/2, where faults take different forms.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use http::Version;
use hyper_util::{client::legacy, rt::TokioExecutor};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, ObjectMeta, WatchEvent},
    client::ConfigExt,
};
use steersman_test::{Proxy, Wait, eventually, proxy::Request};

use crate::setup;

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

struct Rig {
    proxy: Proxy,
    client: Client,
    namespace: String,
    /// Through the proxy.
    maps: Api<ConfigMap>,
    direct: Api<ConfigMap>,
}

type Names = BoxStream<'static, kube::Result<String>>;

impl Rig {
    async fn new(version: Version) -> Result<Self> {
        let (plane, direct, namespace) = setup("proxy").await?;
        let proxy = Proxy::start(plane.config()).await?;
        let client = connect(proxy.config(), version)?;
        let [maps, direct] = [client.clone(), direct].map(|client| Api::namespaced(client, &namespace));
        Ok(Self { proxy, client, namespace, maps, direct })
    }

    async fn watch(&self) -> Result<Names> {
        let events = self.maps.watch(&Default::default(), "0").await?;
        let names = events.try_filter_map(async |event| match event {
            WatchEvent::Added(map) => Ok(Some(map.name_any())),
            _ => Ok(None),
        });
        Ok(names.boxed())
    }
}

fn connect(mut config: Config, version: Version) -> Result<Client> {
    if version == Version::HTTP_11 {
        config.default_retry = false;
        return Ok(config.try_into()?);
    }
    let tls = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?);
    let http = legacy::Client::builder(TokioExecutor::new()).build(tls.https_only().enable_http2().build());
    Ok(Client::new(tower::ServiceBuilder::new().layer(config.base_uri_layer()).service(http), "default"))
}

async fn create(maps: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
    maps.create(&Default::default(), &ConfigMap { metadata, ..Default::default() }).await
}

fn code<T>(result: kube::Result<T>) -> Option<u16> {
    if let Err(kube::Error::Api(status)) = result { Some(status.code) } else { None }
}

#[tokio::test]
async fn records_requests_and_open_watches() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        create(&rig.maps, "a").await?;
        rig.maps.list(&ListParams::default().labels("x in (y)")).await?;
        assert_eq!(code(rig.maps.get("b").await), Some(404));

        let [write, list, get] = &rig.proxy.requests()[..] else { panic!("{:?}", rig.proxy.requests()) };
        assert_eq!(
            (write.version, write.status, &*write.content_type),
            (version, Some(201), "application/json")
        );
        assert_eq!((write.namespace(), write.resource()), (&*rig.namespace, "configmaps"));
        assert_eq!(write.json()["metadata"]["name"], "a");
        assert!(list.is_list() && list.param("labelSelector").unwrap() == "x in (y)");
        assert!(get.is_get() && get.name() == "b" && get.started >= list.started);
        assert_eq!(rig.proxy.writes().len(), 1);

        let watch = rig.watch().await?;
        rig.proxy.clear();
        assert_eq!((rig.proxy.requests().len(), rig.proxy.open_watches("configmaps").len()), (0, 1));
        drop(watch);
        eventually("the watch to close", async || rig.proxy.open_watches("configmaps").is_empty()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn answers_in_the_servers_place_a_given_number_of_times() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        let first = rig.proxy.on(Request::is_write).times(2).fail(429, "TooManyRequests");
        let second = rig.proxy.on(Request::is_write).fail(403, "Forbidden");
        for expected in [429, 429, 403] {
            assert_eq!(code(create(&rig.maps, "a").await), Some(expected));
        }
        assert_eq!((first.hits(), second.hits()), (2, 1));
        drop(second);
        create(&rig.maps, "a").await?;

        let _rule = rig.proxy.on(|r| r.path == "/version").respond(503, &[("retry-after", "7")], "later");
        let response = rig.client.send(http::Request::get("/version").body(vec![].into())?).await?;
        assert_eq!((response.status().as_u16(), response.headers()["retry-after"].to_str()?), (503, "7"));
        assert_eq!(response.into_body().collect_bytes().await?, "later");
    }
    Ok(())
}

#[tokio::test]
async fn hangs_delays_and_loses_writes() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        let (hang, maps) = (rig.proxy.on(Request::is_write).hang(), rig.maps.clone());
        let write = tokio::spawn(async move { create(&maps, "hung").await });
        eventually("the write to hang", async || hang.hits() == 1).await?;
        assert_eq!(code(rig.maps.get("hung").await), Some(404));
        drop(hang);
        write.await??;

        let (pause, started) = (Duration::from_millis(100), Instant::now());
        let _slow =
            [rig.proxy.on(Request::is_get).delay(pause), rig.proxy.on(Request::is_get).throttle(pause)];
        rig.maps.get("hung").await?;
        assert!(started.elapsed() >= 3 * pause, "once for the request, the body and its end");

        let _lose = rig.proxy.on(Request::is_write).lose_reply();
        let lost = create(&rig.maps, "lost").await;
        assert!(lost.is_err() && code(lost).is_none());
        rig.direct.get("lost").await?;
        assert_eq!(rig.proxy.writes().last().unwrap().status, Some(201));
    }
    Ok(())
}

#[tokio::test]
async fn holds_and_cuts_a_watch_that_is_already_open() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        let mut watch = rig.watch().await?;
        let hold = rig.proxy.on(Request::is_watch).hold();
        create(&rig.maps, "a").await?;
        eventually("the event to be held", async || hold.hits() == 1).await?;
        create(&rig.maps, "b").await?;
        assert!(watch.next().now_or_never().is_none());
        drop(hold);
        assert_eq!([watch.try_next().await?.unwrap(), watch.try_next().await?.unwrap()], ["a", "b"]);

        let hold = rig.proxy.on(Request::is_watch).hold();
        create(&rig.maps, "c").await?;
        eventually("the event to be held", async || hold.hits() == 1).await?;
        assert_eq!(rig.proxy.on(Request::is_watch).cut(), 1);
        assert!(rig.proxy.open_watches("configmaps").is_empty());
        drop(hold);
        assert!(!matches!(watch.next().await, Some(Ok(_))));
        rig.maps.get("c").await?;
        assert!(version == Version::HTTP_11 || rig.proxy.connections() == 1);
    }
    Ok(())
}

#[tokio::test]
async fn rewrites_whole_bodies_and_whole_events() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        let mut watch = rig.watch().await?;
        let _rule = rig.proxy.on(|r| !r.is_write()).rewrite(|body| {
            serde_json::from_slice::<serde_json::Value>(&body).unwrap();
            String::from_utf8_lossy(&body).replace("\"big\"", "\"renamed\"").into()
        });
        let big = serde_json::json!({"metadata": {"name": "big"}, "data": {"key": "x".repeat(300_000)}});
        rig.direct.create(&Default::default(), &serde_json::from_value(big)?).await?;
        assert_eq!(watch.try_next().await?.unwrap(), "renamed");

        let path = format!("/api/v1/namespaces/{}/configmaps/big", rig.namespace);
        let request = http::Request::get(path).header("accept-encoding", "gzip").body(vec![])?;
        assert_eq!(rig.client.request::<ConfigMap>(request).await?.name_any(), "renamed");
    }
    Ok(())
}

#[tokio::test]
async fn silenced_connections_stay_open_and_mute_until_cut() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        let mut watch = rig.watch().await?;
        rig.proxy.silence();
        assert!(rig.proxy.open_watches("configmaps").is_empty());
        create(&Api::namespaced(connect(rig.proxy.config(), version)?, &rig.namespace), "a").await?;

        let wait = Wait::up_to(Duration::from_millis(300))
            .until("an event or an end", async || Some(watch.next().await));
        assert_eq!(wait.await.unwrap_err().to_string(), "waited 300ms for an event or an end");
        eventually("only the silent one to be left", async || rig.proxy.open_connections() == 1).await?;
        assert_eq!(rig.proxy.connections(), 2);

        rig.proxy.cut();
        assert!(!matches!(watch.next().await, Some(Ok(_))));
        eventually("no connections", async || rig.proxy.open_connections() == 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn refuses_accepts_and_changes_its_authority() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::new(version).await?;
        rig.proxy.refuse();
        let error = rig.client.apiserver_version().await.unwrap_err();
        assert!(format!("{error:?}").contains("ConnectionRefused"), "{error:?}");
        rig.proxy.accept()?;
        rig.client.apiserver_version().await?;

        let (old, old_pem) = (rig.proxy.config(), rig.proxy.ca_pem());
        rig.proxy.rotate_ca()?;
        assert_ne!(rig.proxy.ca_pem(), old_pem);
        assert!(connect(old, version)?.apiserver_version().await.is_err());
        connect(rig.proxy.config(), version)?.apiserver_version().await?;
    }
    Ok(())
}

#[tokio::test]
async fn passes_kubectls_token_on_when_it_has_no_credentials() -> Result<()> {
    let (plane, client, namespace) = setup("proxy").await?;
    plane.apply_yaml(&namespace, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}").await?;
    let accounts = Api::<ServiceAccount>::namespaced(client, &namespace);
    let issued = accounts.create_token_request("robot", &Default::default(), &Default::default()).await?;
    let token = serde_json::to_value(issued)?["status"]["token"].as_str().unwrap().to_owned();

    let mut anonymous = plane.config();
    anonymous.auth_info = Default::default();
    let proxy = Proxy::start(anonymous).await?;
    let mut config = proxy.config();
    config.auth_info.token = Some(token.into());
    let home = tempfile::tempdir()?;
    let file = home.path().join("kubeconfig");
    plane.write_kubeconfig(&config, &file)?;

    let mut kubectl = tokio::process::Command::new(plane.program("kubectl")?);
    let output =
        kubectl.args(["auth", "whoami"]).env("KUBECONFIG", file).env("HOME", home.path()).output().await?;
    assert!(String::from_utf8_lossy(&output.stdout).contains(&format!("{namespace}:robot")), "{output:?}");
    let review = &proxy.writes()[0];
    assert!(review.version == Version::HTTP_2 && review.user_agent.starts_with("kubectl/"));
    assert!(review.accept.contains("application/"));
    Ok(())
}
