//! Conversion and migration. Each test has a group of its own, since a CRD has one converter.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use steersman::{Patch, prelude::*, webhook::migrate};
use steersman_test::{WebhookHost, eventually};

use super::{configure, metric, post, send};
use crate::support::{Fixture, Notes, Result};

/// A length in millimetres in version 1, centimetres in 2 and metres in 3.
pub struct Rods {
    group: String,
}

const FIELDS: [(&str, f64); 3] = [("mm", 1.0), ("cm", 10.0), ("m", 1000.0)];

impl Rods {
    /// Installs the CRD, storing version 1.
    pub async fn install(f: &Fixture, conversion: Value) -> Result<Self> {
        let rods = Self { group: format!("{}.example.com", f.namespace) };
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = [1, 2, 3]
            .map(|n| json!({"name": format!("v{n}"), "served": true, "storage": n == 1, "schema": schema}));
        let names = json!({"kind": "Rod", "plural": "rods"});
        let spec = json!({"group": rods.group, "scope": "Namespaced", "names": names, "versions": versions, "conversion": conversion});
        f.plane
            .install_crds([serde_json::from_value(json!({"metadata": {"name": rods.crd()}, "spec": spec}))?])
            .await?;
        Ok(rods)
    }

    pub fn crd(&self) -> String {
        format!("rods.{}", self.group)
    }

    pub fn kind(&self, version: usize) -> Kind {
        Kind::new(&format!("{}/v{version}", self.group), "Rod").unwrap()
    }

    pub fn conversion(&self) -> Conversion<Dynamic> {
        let scale = |from: usize, to: usize| {
            move |mut rod: Dynamic| {
                assert!(rod["metadata"]["name"] != "panics");
                let length = rod["spec"][FIELDS[from].0].as_f64().ok_or("it has no length")?;
                rod["spec"] = json!({FIELDS[to].0: length * FIELDS[from].1 / FIELDS[to].1});
                Ok::<_, &str>(rod)
            }
        };
        let hub = Conversion::hub(self.kind(1)).plural("rods");
        hub.spoke(self.kind(2), scale(1, 0), scale(0, 1)).spoke(self.kind(3), scale(2, 0), scale(0, 2))
    }

    pub async fn create(&self, f: &Fixture, name: &str, mm: u32) -> Result {
        f.other
            .of::<Dynamic>(self.kind(1))
            .create(json!({"metadata": f.meta(name), "spec": {"mm": mm}}).into())
            .await?;
        Ok(())
    }
}

fn through(config: Value) -> Value {
    json!({"strategy": "Webhook", "webhook": {"clientConfig": config, "conversionReviewVersions": ["v1"]}})
}

fn at(host: &WebhookHost) -> Value {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let bundle = BASE64_STANDARD.encode(host.site(&Operator::new("a"), "a").ca_bundle.unwrap());
    through(json!({"url": format!("{}/convert", host.url()), "caBundle": bundle}))
}

pub fn uninjected(host: &WebhookHost) -> Value {
    through(json!({"url": format!("{}/convert", host.url())}))
}

#[tokio::test]
async fn spokes_convert_through_the_hub_and_stored_objects_migrate() -> Result {
    let (f, host) = (Fixture::new().await?, WebhookHost::new()?);
    let rods = Rods::install(&f, at(&host)).await?;
    let manager =
        configure(Operator::new("rods").webhook(rods.conversion()), &f.client, &host, &[])?.start().await?;
    let api = |version| f.other.of::<Dynamic>(rods.kind(version));
    for n in 0..20 {
        rods.create(&f, &format!("rod-{n:02}"), 500).await?;
    }
    api(2).create(json!({"metadata": f.meta("wide"), "spec": {"cm": 250}}).into()).await?;
    let metres = api(3).list(Query::all()).await?;
    assert_eq!((&metres[0]["spec"], &metres[20]["spec"]), (&json!({"m": 0.5}), &json!({"m": 2.5})));
    assert_eq!(migrate(&f.other, &rods.crd()).await?, 0);

    let crds = f.other.of::<CustomResourceDefinition>(kind::<CustomResourceDefinition>());
    let patch = async |steps: Value| crds.patch(Key::named(rods.crd()), Patch::Json(steps)).await;
    let stores = |index: usize, value| json!({"op": "add", "path": format!("/spec/versions/{index}/storage"), "value": value});
    patch(json!([stores(0, false), stores(2, true)])).await?;
    let retire = json!([
        {"op": "remove", "path": "/spec/versions/0"},
        {"op": "remove", "path": "/spec/versions/0"},
        {"op": "remove", "path": "/spec/conversion"},
    ]);
    assert!(patch(retire.clone()).await.is_err(), "version 1 is still recorded");
    assert_eq!(migrate(&Client::new(f.plane.config())?, &rods.crd()).await?, 21);

    // With no other version and no converter, only what is stored as version 3 can be read.
    patch(retire).await?;
    manager.stop().await?;
    eventually("version 1 to go", async || api(1).list(Query::all()).await.is_err()).await?;
    let stored = eventually("a list", async || api(3).list(Query::all()).await.map(Some)).await?;
    assert_eq!(stored.iter().filter(|rod| rod["spec"]["m"].is_number()).count(), 21);
    Ok(())
}

#[tokio::test]
async fn conversion_startup_deadlock() -> Result {
    let (f, host, notes) = (Fixture::new().await?, WebhookHost::new()?, Notes::default());
    let rods = Rods::install(&f, at(&host)).await?;
    rods.create(&f, "old", 30).await?;
    // As behind a Service: until the operator is ready, no list of version 2 gets an answer.
    let lists = f.proxy.on(|request| request.path.ends_with("/rods")).hang();

    async fn reconcile(rod: Obj<Dynamic>, cx: Ctx<Notes>) -> Result<Action> {
        cx.state().add(&rod["spec"]);
        Ok(Action::Done)
    }
    async fn validate(_: Dynamic, cx: Admission<Kind>) -> Result {
        let rod = cx.of::<Dynamic>(cx.state()).get((cx.namespace(), "old")).await?;
        anyhow::bail!("read {}", rod["spec"])
    }
    let operator = Operator::new("rods")
        .controller(Controller::new("deadlock", rods.kind(2), reconcile).state(notes.clone()))
        .webhook(Webhook::validating(rods.kind(2), validate).path("/early").state(rods.kind(2)))
        .webhook(rods.conversion());
    let manager =
        configure(operator, &f.client, &host, &["--health-probe-bind-address=127.0.0.1:0"])?.start().await?;
    eventually("the list", async || lists.hits() > 0).await?;
    let probes = kube::Config::new(format!("http://{}", manager.address("probes").unwrap()).parse()?);
    assert_eq!(send(probes, http::Request::get("/readyz").body(Vec::new())?).await?.0, 200);

    let mut review = super::creation(json!({}));
    review["request"]["namespace"] = f.namespace.clone().into();
    let (_, answer) = post(host.config()?, "/early", review).await?;
    assert_eq!(answer["response"]["status"]["message"], r#"read {"cm":3}"#);
    assert!(notes.all().is_empty());
    drop(lists);
    f.proxy.cut();
    notes.wait_for(r#"{"cm":3}"#).await
}

#[tokio::test]
async fn what_the_types_lack_survives_and_one_failure_fails_the_batch() -> Result {
    #[derive(Serialize, Deserialize)]
    struct Old {
        size: u8,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        mode: String,
    }
    #[derive(Serialize, Deserialize)]
    struct New {
        count: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        mode: Option<u8>,
    }
    let (f, host) = (Fixture::new().await?, WebhookHost::new()?);
    let named = |version| Kind::new(version, "Box").unwrap();
    let boxes = Conversion::hub(named("a.b/v1").view()).spoke(
        named("a.b/v2").view(),
        |new: New| Old { size: new.count, mode: String::new() },
        |old: Old| New { count: old.size, mode: None },
    );
    let rods = Rods { group: "a.b".into() };
    let operator = Operator::new("a").webhook(boxes).webhook(rods.conversion());
    let _manager = configure(operator, &f.client, &host, &[])?.start().await?;
    let convert = async |objects: Value| {
        let request = json!({"uid": "u1", "desiredAPIVersion": "a.b/v2", "objects": objects});
        let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "request": request});
        post(host.config()?, "/convert", review).await.map(|(_, answer)| answer["response"].clone())
    };
    let metadata = json!({"name": "a", "labels": {"a": "b"}, "managedFields": [{"manager": "m"}]});
    let old = json!({"apiVersion": "a.b/v1", "kind": "Box", "metadata": metadata, "size": 2, "future": [1]});
    let new = json!({"apiVersion": "a.b/v2", "kind": "Box", "metadata": metadata, "count": 2, "future": [1]});
    assert_eq!(convert(json!([old, new])).await?["convertedObjects"], json!([new, new]));

    // The old type leaves out an empty mode, which the new one could not read.
    let mut clash = old.clone();
    clash["mode"] = "".into();
    let converted = &convert(json!([clash])).await?["convertedObjects"][0];
    assert_eq!(
        (&converted["count"], &converted["mode"], &converted["metadata"]),
        (&json!(2), &Value::Null, &metadata)
    );

    let rod = |name| json!({"apiVersion": "a.b/v1", "kind": "Rod", "metadata": {"name": name}});
    let failures = [
        (rod("short"), "cannot convert Rod.v1.a.b short to a.b/v2: it has no length"),
        (rod("panics"), "panicked"),
        (json!({"apiVersion": "a.b/v9", "kind": "Rod"}), "neither the hub nor a spoke"),
        (json!({"apiVersion": "a.b/v1", "kind": "Other"}), "no conversion is declared"),
        (json!(7), "not a Kubernetes object"),
    ];
    for (object, said) in failures {
        let response = convert(json!([old, object])).await?;
        assert_eq!(
            (&response["result"]["status"], &response["convertedObjects"]),
            (&json!("Failure"), &json!([]))
        );
        assert!(response["result"]["message"].as_str().unwrap().contains(said), "{response}");
    }
    assert_eq!(metric("controller_runtime_conversion_webhook_panics_total"), 1.0);
    assert_eq!(post(host.config()?, "/convert", "{}").await?.0, 400);
    Ok(())
}
