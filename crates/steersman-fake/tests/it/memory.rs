//! What only the in-memory server does.

use std::time::Duration;

use serde_json::json;
use steersman_fake::FakeServer;
use tokio::time::Instant;

use crate::support::{Http, JSON, MERGE};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test(start_paused = true)]
async fn a_watch_gets_bookmarks_and_times_out_in_paused_time() {
    let (http, start) = (Http::fake(&FakeServer::new()), Instant::now());
    let mut watch =
        http.watch(&format!("{MAPS}?watch=true&allowWatchBookmarks=true&timeoutSeconds=90")).await;
    let secret = http.create("/api/v1/namespaces/default/secrets", json!({"metadata": {"name": "a"}})).await;
    for seconds in [60, 90] {
        let event = watch.next().await;
        assert_eq!(event["type"], "BOOKMARK");
        assert_eq!(event["object"]["metadata"]["resourceVersion"], secret["metadata"]["resourceVersion"]);
        assert_eq!(start.elapsed(), Duration::from_secs(seconds));
    }
    assert!(watch.next().await.is_null());
}

#[tokio::test]
async fn forgotten_history_gives_410() {
    let server = FakeServer::new();
    let http = Http::fake(&server);
    for name in ["a", "b"] {
        http.create(MAPS, json!({"metadata": {"name": name}})).await;
    }
    let page = http.get(&format!("{MAPS}?limit=1")).await.body;
    let [version, token] =
        ["resourceVersion", "continue"].map(|field| page["metadata"][field].as_str().unwrap());
    http.create(MAPS, json!({"metadata": {"name": "c"}})).await;
    let resume = format!("{MAPS}?watch=true&resourceVersion={version}");
    assert_eq!(http.watch(&resume).await.next().await["object"]["metadata"]["name"], "c");

    server.compact();
    let event = http.watch(&resume).await.next().await;
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
    assert_eq!(http.get(&format!("{MAPS}?continue={token}")).await.code, 410);
}

#[tokio::test]
async fn what_is_not_modelled_gets_501_with_the_reason() {
    let http = Http::fake(&FakeServer::new());
    for (path, named) in [
        ("/api/v1/namespaces/default/pods/a/log", "pods/log"),
        ("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", "validatingadmissionpolicies"),
        ("/apis/certificates.k8s.io/v1", "certificates.k8s.io"),
        ("/metrics", "/metrics"),
    ] {
        let reply = http.get(path).await;
        assert_eq!(reply.code, 501, "{path}");
        assert!(reply.body["message"].as_str().unwrap().contains(named), "{}", reply.body);
    }
    assert_eq!(http.get("/apis/nothing.example.com/v1/things").await.code, 404);
}

#[tokio::test]
async fn malformed_and_oversized_bodies_are_refused() {
    let http = Http::fake(&FakeServer::new());
    http.create(MAPS, json!({"metadata": {"name": "a"}})).await;
    for body in [
        json!([]),
        json!("x"),
        json!({"metadata": 1}),
        json!({"metadata": {"labels": []}}),
        json!({"data": {"a": 1}}),
    ] {
        assert_eq!(http.send("POST", MAPS, JSON, &body).await.code, 400, "{body}");
        let code = http.send("PATCH", &format!("{MAPS}/a"), MERGE, &body).await.code;
        assert!([400, 422].contains(&code), "{body}: {code}");
    }
    for (code, bytes) in [(422, 1 << 20), (413, 3 << 20)] {
        let body = json!({"metadata": {"name": "b"}, "data": {"a": "x".repeat(bytes + 1)}});
        assert_eq!(http.send("POST", MAPS, JSON, &body).await.code, code);
    }
}

#[tokio::test]
async fn the_port_wants_a_token_and_closes_with_its_endpoint() {
    let endpoint = FakeServer::new().listen().await.unwrap();
    let mut config = endpoint.config();
    config.auth_info.token = None;
    assert_eq!(Http(config.try_into().unwrap()).get(MAPS).await.code, 401);
    let stranger = endpoint.user(steersman_fake::User::new("stranger", &[]));
    assert_eq!(Http(stranger.try_into().unwrap()).get(MAPS).await.code, 403);

    let client = kube::Client::try_from(endpoint.config()).unwrap();
    client.apiserver_version().await.unwrap();
    drop(endpoint);
    steersman_test::eventually("it is closed", async || client.apiserver_version().await.is_err())
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_patches_lose_nothing() {
    let http = Http::fake(&FakeServer::new());
    http.create(MAPS, json!({"metadata": {"name": "a"}})).await;
    let writers = (0..50).map(|index| {
        let (http, patch) = (http.clone(), json!({"data": {format!("k{index}"): "x"}}));
        tokio::spawn(async move { http.send("PATCH", &format!("{MAPS}/a"), MERGE, &patch).await.code })
    });
    assert_eq!(futures::future::try_join_all(writers).await.unwrap(), [200; 50]);
    assert_eq!(http.get(&format!("{MAPS}/a")).await.body["data"].as_object().unwrap().len(), 50);
}

#[tokio::test]
async fn a_watch_list_ends_with_a_bookmark() {
    let http = Http::fake(&FakeServer::new());
    for name in ["a", "c"] {
        http.create(MAPS, json!({"metadata": {"name": name}})).await;
    }

    let query =
        "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut watch = http.watch(&format!("{MAPS}?{query}&fieldSelector=metadata.name%3Dc")).await;
    assert_eq!(watch.next().await["object"]["metadata"]["name"], "c");
    let bookmark = watch.next().await;
    assert_eq!(bookmark["type"], "BOOKMARK");
    assert_eq!(bookmark["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
}
