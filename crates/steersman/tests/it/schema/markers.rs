//! Each class of controller-gen's markers, spelled as `docs/schemas.md` says.

use std::collections::BTreeMap;

use kube::{
    KubeSchema,
    api::{ListParams, Patch, PatchParams},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steersman::schema::{self, Crd};

use super::{Served, schema_of, verdict};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Name(String);

resource!(
    JsonSchema,
    "Bounded",
    "v1",
    struct BoundedSpec {
        #[schemars(range(min = 1, max = 9))]
        count: Option<i32>,
        #[schemars(range(min = 0), extend("exclusiveMinimum" = true, "multipleOf" = 0.25))]
        ratio: Option<f64>,
        #[schemars(length(min = 2, max = 4), pattern("^[a-z]+$"))]
        name: Option<Name>,
        #[schemars(length(min = 1, max = 2), inner(length(max = 3)))]
        tags: Option<Vec<String>>,
        #[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
        labels: Option<BTreeMap<String, String>>,
        #[schemars(extend("enum" = [80, 443]))]
        port: Option<i32>,
        #[schemars(extend("format" = "ipv4"))]
        address: Option<String>,
        #[schemars(with = "Option<String>")]
        note: Option<Value>,
    }
);

#[tokio::test]
async fn value_markers() {
    let served = Served::install(Crd::of::<Bounded>().build().unwrap(), "v1").await;
    let good = json!({
        "count": 9, "ratio": 0.75, "name": "ab", "tags": ["abc"], "labels": { "a": "b" }, "port": 443,
        "address": "192.0.2.1", "note": "text",
    });
    served.accepts::<BoundedSpec>(&[json!({}), good]).await;
    for (field, values) in [
        ("count", json!([0, 10])),
        ("ratio", json!([0, 0.3])),
        ("name", json!(["a", "abcde", "AB"])),
        ("tags", json!([[], ["a", "b", "c"], ["abcd"]])),
        ("labels", json!([{}, { "a": "", "b": "" }])),
        ("port", json!([81])),
        ("address", json!(["here"])),
        ("note", json!([1])),
    ] {
        let cases = values.as_array().unwrap().iter().map(|value| (json!({ field: value }), field));
        served.refuses(&Vec::from_iter(cases)).await;
    }
}

resource!(
    JsonSchema,
    "Present",
    "v1",
    struct PresentSpec {
        #[schemars(title = "Name", example = &"web")]
        #[schemars(extend("externalDocs" = { "url": "https://example.com" }))]
        name: String,
        #[schemars(required)]
        owner: Option<String>,
        note: Option<String>,
        #[schemars(extend("default" = "fast"))]
        mode: Option<String>,
    }
);

#[tokio::test]
async fn presence_markers() {
    let crd = Crd::of::<Present>().build().unwrap();
    assert_eq!(
        schema_of(&crd, 0)["properties"]["spec"]["properties"]["name"],
        json!({
            "type": "string", "title": "Name", "example": "web",
            "externalDocs": { "url": "https://example.com" },
        }),
    );
    let served = Served::install(crd, "v1").await;
    let stored = served.create(&json!({ "name": "a", "owner": "b", "note": null })).await.unwrap();
    assert_eq!(stored["spec"], json!({ "name": "a", "owner": "b", "note": null, "mode": "fast" }));
    served.refuses(&[(json!({ "owner": "b" }), "spec.name"), (json!({ "name": "a" }), "spec.owner")]).await;
}

resource!(
    KubeSchema,
    "Ruled",
    "v1",
    #[kube(validation = Rule::new("self.metadata.name != 'taken'").message("that name is taken"))]
    #[x_kube(validation = schema::exactly_one_of(&["namespace", "all-namespaces"]))]
    #[x_kube(validation = schema::at_most_one_of(&["min", "class"]))]
    #[x_kube(validation = schema::at_least_one_of(&["min", "max"]))]
    #[x_kube(validation = Rule::new("!has(self.min) || !has(self.max) || self.min <= self.max")
        .message(Message::Expression("self.min > 99 ? 'far too high' : 'too high'".into()))
        .reason(Reason::FieldValueForbidden)
        .field_path(".min"))]
    #[serde(rename_all = "kebab-case")]
    struct RuledSpec {
        namespace: Option<String>,
        all_namespaces: Option<bool>,
        min: Option<i32>,
        #[x_kube(validation = Rule::new("oldSelf.hasValue() || self < 50").optional_old_self(true))]
        max: Option<i32>,
        #[x_kube(validation = schema::immutable())]
        class: Option<String>,
    }
);

#[tokio::test]
async fn cel_markers() {
    let served = Served::install(Crd::of::<Ruled>().build().unwrap(), "v1").await;
    let good = json!({ "namespace": "a", "min": 1, "max": 2 });
    served.accepts::<RuledSpec>(&[good.clone(), json!({ "all-namespaces": true, "min": 1 })]).await;
    served
        .refuses(&[
            (json!({ "min": 1 }), "exactly one of namespace, all-namespaces must be set"),
            (json!({ "min": 1, "namespace": "a", "all-namespaces": true }), "exactly one"),
            (json!({ "namespace": "a", "min": 1, "class": "a" }), "at most one"),
            (json!({ "namespace": "a" }), "at least one"),
            (json!({ "namespace": "a", "min": 100, "max": 2 }), "spec.min: Forbidden: far too high"),
            (json!({ "namespace": "a", "max": 50 }), "spec.max"),
        ])
        .await;
    assert!(served.apply("user", "taken", &good).await.unwrap_err().contains("that name is taken"));

    let set = async |class: Option<&str>, max: i32| {
        served.apply("user", "fixed", &json!({ "namespace": "a", "max": max, "class": class })).await
    };
    set(None, 1).await.unwrap();
    set(Some("a"), 50).await.unwrap();
    assert!(set(Some("b"), 50).await.unwrap_err().contains("field is immutable"));
    assert!(set(None, 50).await.unwrap_err().contains("immutable"));
    let removed = served.apply("user", "fixed", &json!({ "namespace": "a", "max": 50 })).await;
    assert!(removed.unwrap_err().contains("field class is immutable once set"));
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Pair {
    a: Option<String>,
    b: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Tree {
    name: String,
    #[schemars(schema_with = "schema::schemaless")]
    #[serde(default)]
    children: Vec<Tree>,
}

resource!(
    KubeSchema,
    "Structured",
    "v1",
    struct StructuredSpec {
        #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
        trees: Option<Vec<Tree>>,
        #[x_kube(merge_strategy = ListMerge::Set)]
        set: Option<Vec<String>>,
        list: Option<Vec<String>>,
        #[x_kube(merge_strategy = MapMerge::Atomic)]
        map: Option<BTreeMap<String, String>>,
        #[x_kube(merge_strategy = StructMerge::Atomic)]
        pair: Option<Pair>,
        #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
        open: Option<Pair>,
        #[schemars(extend("x-kubernetes-embedded-resource" = true))]
        #[serde(skip_serializing_if = "Option::is_none")]
        manifest: Option<Value>,
    }
);

#[tokio::test]
async fn structure_markers() {
    let served = Served::install(Crd::of::<Structured>().build().unwrap(), "v1").await;
    for (field, first, second, merges) in [
        ("trees", json!([{ "name": "a" }]), json!([{ "name": "b" }]), true),
        ("set", json!(["a"]), json!(["b"]), true),
        ("open", json!({ "a": "" }), json!({ "b": "" }), true),
        ("list", json!(["a"]), json!(["b"]), false),
        ("map", json!({ "a": "" }), json!({ "b": "" }), false),
        ("pair", json!({ "a": "" }), json!({ "b": "" }), false),
    ] {
        served.apply("first", field, &json!({ field: first })).await.unwrap();
        let outcome = served.apply("second", field, &json!({ field: second })).await;
        assert_eq!(outcome.is_ok(), merges, "{field}: {outcome:?}");
    }
    served
        .accepts::<StructuredSpec>(&[
            json!({ "trees": [{ "name": "a", "children": [{ "name": "b", "children": [] }] }] }),
            json!({ "manifest": { "apiVersion": "v1", "kind": "ConfigMap", "data": { "a": "b" } } }),
        ])
        .await;
    served.refuses(&[(json!({ "manifest": { "data": {} } }), "spec.manifest.kind")]).await;
    let stored = served.create(&json!({ "open": { "c": 1 }, "pair": { "c": 1 } })).await.unwrap();
    assert_eq!(stored["spec"], json!({ "open": { "c": 1 }, "pair": {} }));
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type")]
enum Feed {
    Grass {},
    Grain { kilos: u8 },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct FlockStatus {
    replicas: i32,
}

resource!(
    JsonSchema,
    "Flock",
    "v1",
    #[kube(schema = "disabled", derive = "JsonSchema", status = "FlockStatus")]
    #[kube(plural = "geese", singular = "goose", shortname = "gs", category = "birds")]
    #[kube(label("tier", "farm"), annotation("owner", "me"), selectable = ".spec.color")]
    #[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
    #[kube(printcolumn(name = "Color", type_ = "string", json_path = ".spec.color"))]
    struct FlockSpec {
        color: String,
        replicas: i32,
        feed: Option<Feed>,
    }
);

#[tokio::test]
async fn resource_markers() {
    let crd = Crd::of::<Flock>().build().unwrap();
    let names = json!({
        "kind": "Flock", "plural": "geese", "singular": "goose",
        "shortNames": ["gs"], "categories": ["birds"],
    });
    assert_eq!(json!(crd.spec.names), names);
    assert_eq!(
        json!(crd.metadata),
        json!({
            "name": "geese.schemas.example.com",
            "labels": { "tier": "farm" }, "annotations": { "owner": "me" },
        }),
    );
    assert_eq!(json!(crd.spec.versions[0].additional_printer_columns)[0]["jsonPath"], ".spec.color");

    let served = Served::install(crd, "v1").await;
    for color in ["grey", "white"] {
        let spec = json!({ "color": color, "replicas": 1, "feed": { "type": "Grass" } });
        served.apply("user", color, &spec).await.unwrap();
    }
    let scale = Patch::Merge(json!({ "spec": { "replicas": 4 } }));
    served.api.patch_scale("grey", &PatchParams::default(), &scale).await.unwrap();
    let grey = served.api.list(&ListParams::default().fields("spec.color=grey")).await.unwrap().items;
    assert_eq!(Vec::from_iter(grey.iter().map(|flock| &flock.data["spec"]["replicas"])), [4]);
    assert_eq!(served.set_status("grey", &json!({ "replicas": 2 })).await.unwrap()["status"]["replicas"], 2);
}

resource!(
    JsonSchema,
    "Herd",
    "v1",
    #[kube(status = "FlockStatus", shortname = "hd")]
    struct HerdSpec {
        feed: Feed,
    }
);

#[tokio::test]
async fn a_plain_derive_with_a_tagged_enum_keeps_its_names_and_status() {
    let crd = Crd::of::<Herd>().build().unwrap();
    let names = json!({ "kind": "Herd", "plural": "herds", "singular": "herd", "shortNames": ["hd"] });
    assert_eq!(json!(crd.spec.names), names);
    let served = Served::install(crd, "v1").await;
    served.apply("user", "cows", &json!({ "feed": { "type": "Grass" } })).await.unwrap();
    assert_eq!(served.set_status("cows", &json!({ "replicas": 2 })).await.unwrap()["status"]["replicas"], 2);
}

resource!(
    JsonSchema,
    "Trough",
    "v1",
    #[kube(no_spec, schema = "disabled", derive = "KubeSchema", validation = "self.metadata.name != 'taken'")]
    struct TroughFields {
        feed: Feed,
    }
);

#[tokio::test]
async fn top_level_fields_and_rules_work_beside_a_tagged_enum() {
    let served = Served::install(Crd::of::<Trough>().build().unwrap(), "v1").await;
    let feed = json!({ "feed": { "type": "Grain", "kilos": 2 } });
    let create = async |name| {
        verdict(served.api.create(&Default::default(), &served.object(name, feed.clone())).await)
    };
    assert_eq!(create("free").await.unwrap(), feed);
    assert!(create("taken").await.unwrap_err().contains("failed rule"));
}

resource!(
    JsonSchema,
    "Share",
    "v1",
    struct ShareSpec {
        #[schemars(extend("exclusiveMaximum" = 1))]
        part: f64,
    }
);

#[tokio::test]
async fn a_keyword_on_which_kube_panics_is_rewritten() {
    let served = Served::install(Crd::of::<Share>().build().unwrap(), "v1").await;
    served.accepts::<ShareSpec>(&[json!({ "part": 0.5 })]).await;
    served.refuses(&[(json!({ "part": 1 }), "less than 1")]).await;
}
