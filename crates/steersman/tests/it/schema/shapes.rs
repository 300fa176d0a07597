//! Rust shapes that need rewriting before Kubernetes takes them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{PodTemplateSpec, ServiceSpec},
    apimachinery::pkg::{api::resource, runtime::RawExtension, util::intstr::IntOrString},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steersman::{Quantity, schema::Crd};

use super::Served;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type")]
enum Source {
    /// Nothing to fetch.
    Empty,
    /// A repository.
    Git {
        url: String,
        #[serde(default)]
        depth: u8,
    },
    Web {
        #[schemars(pattern("^https:"))]
        url: String,
        checksum: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
enum Level {
    /// Little.
    Low,
    /// Much.
    High,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Target {
    Address { host: String, port: u16 },
    Service { service: String },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Auth {
    /// Read from a Secret.
    Token(String),
    Anonymous {},
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "with")]
enum Check {
    Port { number: u16 },
    File { path: String },
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Workers {
    Count(u8),
    Level(Level),
}

resource!(
    JsonSchema,
    "Mirror",
    "v1",
    struct MirrorSpec {
        source: Option<Source>,
        /// How much to log.
        level: Option<Level>,
        check: Option<Check>,
        workers: Option<Workers>,
        #[serde(flatten)]
        target: Target,
        #[serde(flatten)]
        auth: Option<Auth>,
    }
);

#[tokio::test]
async fn schema_enums() {
    let mirrors = Served::install(Crd::of::<Mirror>().build().unwrap(), "v1").await;
    let with = |field: &str, value: Value| json!({ "service": "web", field: value });
    mirrors
        .accepts::<MirrorSpec>(&[
            json!({ "host": "a", "port": 80 }),
            with("source", json!({ "type": "Empty" })),
            with("source", json!({ "type": "Git", "url": "ssh://a" })),
            with("source", json!({ "type": "Git", "url": "ssh://a", "depth": 3 })),
            with("source", json!({ "type": "Web", "url": "https://a" })),
            with("source", json!({ "type": "Web", "url": "https://a", "checksum": "ab" })),
            with("level", json!("High")),
            with("level", json!(null)),
            with("token", json!("t")),
            with("anonymous", json!({})),
            with("check", json!({ "kind": "Port", "with": { "number": 80 } })),
            with("check", json!({ "kind": "File", "with": { "path": "/ok" } })),
            with("check", json!({ "kind": "Never" })),
            with("workers", json!(3)),
            with("workers", json!("Low")),
        ])
        .await;
    mirrors
        .refuses(&[
            (json!({}), "anyOf"),
            (json!({ "host": "a" }), "anyOf"),
            (json!({ "host": "a", "port": 80, "service": "web" }), "anyOf"),
            (json!({ "service": "web", "token": "t", "anonymous": {} }), "oneOf"),
            (with("source", json!({ "url": "ssh://a" })), "spec.source.type"),
            (with("source", json!({ "type": "Ftp" })), "spec.source.type"),
            (with("source", json!({ "type": "Git" })), "spec.source"),
            (with("source", json!({ "type": "Empty", "url": "ssh://a" })), "spec.source"),
            (with("source", json!({ "type": "Git", "url": "ssh://a", "checksum": "ab" })), "spec.source"),
            (with("source", json!({ "type": "Web", "url": "ssh://a" })), "spec.source"),
            (with("level", json!("Medium")), "spec.level"),
            (with("check", json!({ "kind": "Port", "with": { "path": "/ok" } })), "spec.check"),
            (with("check", json!({ "kind": "File" })), "spec.check"),
            (with("workers", json!(256)), "spec.workers"),
            (with("workers", json!("Many")), "spec.workers"),
        ])
        .await;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Peer {
    name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Labels {
    /// Who to ask.
    owner: String,
    #[serde(flatten)]
    others: BTreeMap<String, String>,
}

fn three() -> u32 {
    3
}

resource!(
    JsonSchema,
    "Pool",
    "v1",
    struct PoolSpec {
        surge: Option<IntOrString>,
        memory: Option<Quantity>,
        disk: Option<resource::Quantity>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        labels: Option<Labels>,
        #[serde(default)]
        reserve: Quantity,
        #[serde(default)]
        zones: BTreeSet<String>,
        #[serde(default)]
        peers: BTreeSet<Peer>,
        #[serde(default = "three")]
        size: u32,
        range: Option<(u8, u8)>,
        weights: Option<BTreeMap<u16, f64>>,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
);

#[tokio::test]
async fn schema_option_flatten_set() {
    let pools = Served::install(Crd::of::<Pool>().build().unwrap(), "v1").await;
    for value in [json!(null), json!(1), json!("1")] {
        let spec = json!({ "surge": value, "memory": value, "disk": value });
        let stored = pools.apply("user", "applied", &spec).await.unwrap();
        assert_eq!(["surge", "memory", "disk"].map(|field| &stored["spec"][field]), [&value; 3]);
        pools.accepts::<PoolSpec>(&[spec]).await;
    }
    pools
        .accepts::<PoolSpec>(&[
            json!({ "free": { "form": [1, null] }, "more": true }),
            json!({ "labels": { "owner": "me", "tier": "web" } }),
            json!({ "zones": ["a", "b"], "peers": [{ "name": "a" }, { "name": "b" }] }),
            json!({ "size": u32::MAX, "range": [1, 2], "weights": { "80": 0.5 }, "memory": "1536Mi" }),
        ])
        .await;
    pools
        .refuses(&[
            (json!({ "surge": true }), "spec.surge"),
            (json!({ "memory": "1GB" }), "spec.memory"),
            (json!({ "memory": "1e1.5" }), "spec.memory"),
            (json!({ "disk": "much" }), "spec.disk"),
            (json!({ "labels": { "tier": "web" } }), "spec.labels.owner"),
            (json!({ "labels": { "owner": "me", "tier": 1 } }), "spec.labels.tier"),
            (json!({ "zones": ["a", "a"] }), "Duplicate"),
            (json!({ "size": -1 }), "spec.size"),
            (json!({ "size": 1_u64 << 32 }), "spec.size"),
            (json!({ "range": [1, 2, 3] }), "spec.range"),
        ])
        .await;

    // What the Rust type could not decode is defaulted or pruned before it is stored.
    let stored =
        pools.create(&json!({ "reserve": null, "peers": [{ "name": "a", "age": 1 }] })).await.unwrap();
    let spec: PoolSpec = serde_json::from_value(stored["spec"].clone()).unwrap();
    assert_eq!((&stored["spec"]["size"], spec.reserve, spec.peers.len()), (&json!(3), Quantity::ZERO, 1));
}

resource!(
    JsonSchema,
    "App",
    "v1",
    struct AppSpec {
        /// The Pods.
        template: Option<PodTemplateSpec>,
        services: Option<BTreeMap<String, ServiceSpec>>,
        config: Option<RawExtension>,
    }
);

#[tokio::test]
async fn embedded_kubernetes_types_keep_their_contents_and_list_keys() {
    let apps = Served::install(Crd::of::<App>().build().unwrap(), "v1").await;
    let pod = |containers: Value| json!({ "template": { "spec": { "containers": containers } } });
    let ports = json!([{ "containerPort": 53 }, { "containerPort": 53, "protocol": "UDP" }]);
    apps.accepts::<AppSpec>(&[
        json!({ "template": { "metadata": { "labels": { "app": "web" } } } }),
        json!({ "config": { "any": { "thing": 1 } } }),
        pod(json!([{ "name": "a", "ports": ports }])),
    ])
    .await;
    apps.refuses(&[
        (pod(json!([{ "name": "a" }, { "name": "a" }])), "Duplicate"),
        (json!({ "services": { "web": { "ports": [{ "port": 80 }, { "port": 80 }] } } }), "Duplicate"),
    ])
    .await;

    apps.apply("user", "shared", &pod(json!([{ "name": "main" }]))).await.unwrap();
    let merged = apps.apply("injector", "shared", &pod(json!([{ "name": "sidecar" }]))).await.unwrap();
    assert_eq!(merged["spec"], pod(json!([{ "name": "main" }, { "name": "sidecar" }])));
}
