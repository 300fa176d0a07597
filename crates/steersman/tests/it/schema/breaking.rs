//! Which changes to a definition are reported as breaking.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steersman::schema::{Crd, breaking_changes};

fn crd(scope: &str, versions: Value) -> CustomResourceDefinition {
    let names = json!({ "kind": "Box", "plural": "boxes" });
    let spec = json!({ "group": "example.com", "names": names, "scope": scope, "versions": versions });
    serde_json::from_value(json!({ "spec": spec })).unwrap()
}

fn findings(old: &CustomResourceDefinition, new: &CustomResourceDefinition) -> Vec<String> {
    breaking_changes(old, new).iter().map(ToString::to_string).collect()
}

fn with_spec(spec: &str) -> CustomResourceDefinition {
    let spec: Value = serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap();
    let schema = json!({ "openAPIV3Schema": { "type": "object", "properties": { "spec": spec } } });
    crd("Cluster", json!([{ "name": "v1", "served": true, "storage": true, "schema": schema }]))
}

#[test]
fn narrowing_breaks_and_the_way_back_does_not() {
    for (wide, narrow, expected) in [
        ("properties: {a: {type: string}}", "", "spec.a: removed, so its values are dropped"),
        ("", "required: [a]", "spec.a: newly required"),
        ("type: number", "type: integer", "spec: type changed from number to integer"),
        (
            "x-kubernetes-int-or-string: true",
            "type: string",
            "spec: type changed from int-or-string to string",
        ),
        ("enum: [a, b]", "enum: [a]", r#"spec: no longer allows "b""#),
        ("allOf: [{enum: [a, b]}]", "allOf: [{enum: [a]}]", r#"spec: no longer allows "b""#),
        ("", "enum: [a]", r#"spec: now allows only ["a"]"#),
        ("maximum: 9", "maximum: 5", "spec: maximum lowered from 9 to 5"),
        ("minimum: 0", "minimum: 0, exclusiveMinimum: true", "spec: minimum is now exclusive"),
        ("items: {minLength: 1}", "items: {minLength: 2}", "spec[*]: minLength raised from 1 to 2"),
        ("additionalProperties: {}", "additionalProperties: {maxItems: 3}", "spec[*]: maxItems of 3 added"),
        ("", "pattern: ^a", r#"spec: pattern is now "^a""#),
        ("format: int64", "format: int32", r#"spec: format is now "int32""#),
        ("nullable: true", "", "spec: no longer nullable"),
        ("default: 1", "", "spec: default 1 removed"),
        ("x-kubernetes-preserve-unknown-fields: true", "", "spec: unknown fields are no longer kept"),
        ("", "x-kubernetes-validations: [{rule: self > 0}]", r#"spec: new rule "self > 0""#),
    ] {
        let (wide, narrow) = (with_spec(wide), with_spec(narrow));
        assert_eq!(findings(&wide, &narrow), [format!("v1: {expected}")]);
        assert_eq!(findings(&narrow, &wide), [""; 0], "the reverse of {expected}");
    }
}

#[test]
fn changed_meanings_break_and_changed_words_do_not() {
    let keyed = |key| format!("x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [{key}]");
    let rule = |message| format!("x-kubernetes-validations: [{{rule: self > 0, message: {message}}}]");
    for (old, new, expected) in [
        ("default: 1", "default: 2", &["v1: spec: default changed from 1 to 2"][..]),
        ("", &keyed("a"), &["v1: spec: list type changed from atomic to map"]),
        (&keyed("a"), &keyed("b"), &["v1: spec: list keys changed"]),
        ("", "x-kubernetes-map-type: atomic", &["v1: spec: map type changed from granular to atomic"]),
        ("", "x-kubernetes-list-type: atomic, minItems: 0, description: New.", &[]),
        (&rule("old"), &rule("new"), &[]),
        ("", "required: [a], properties: {a: {default: 1}}", &[]),
        ("", "properties: {a: {required: [b]}}", &[]),
    ] {
        assert_eq!(findings(&with_spec(old), &with_spec(new)), expected);
    }
}

#[test]
fn a_version_may_go_once_it_is_neither_served_nor_stored() {
    let version = |name, served, storage| json!({ "name": name, "served": served, "storage": storage });
    let mut current = version("v4", true, true);
    let new = crd("Namespaced", json!([version("v3", false, false), current]));
    current["subresources"] = json!({ "status": {} });
    current["selectableFields"] = json!([{ "jsonPath": ".spec.color" }]);
    let retired = [version("v0", false, false), version("v1", false, false)];
    let mut old = crd(
        "Cluster",
        json!([retired[0], retired[1], version("v2", true, false), version("v3", true, false), current]),
    );
    old.status = serde_json::from_value(json!({ "storedVersions": ["v1", "v4"] })).unwrap();
    assert_eq!(
        findings(&old, &new),
        [
            "scope changed from Cluster to Namespaced",
            "v1: removed, though objects may be stored in it",
            "v2: removed while still served",
            "v3: no longer served",
            "v4: status subresource removed",
            "v4: spec.color: no longer selectable",
        ],
    );
}

/// The definition of a kind whose one field is an enum with these variants.
macro_rules! with_variants {
    ($($variants:tt)*) => {{
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "type")]
        enum Store { $($variants)* }
        resource!(JsonSchema, "Shop", "v1", struct ShopSpec { store: Store });
        Crd::of::<Shop>().build().unwrap()
    }};
}

#[test]
fn adding_a_variant_is_safe_and_narrowing_one_is_not() {
    let one = with_variants!(Disk { path: String });
    let two = with_variants!(Disk { path: String }, Bucket { name: Option<String> });
    let three = with_variants!(Disk { path: String }, Bucket { name: Option<String> }, Memory { bytes: u8 });
    let stricter = with_variants!(Disk { path: String }, Bucket { name: String });
    assert_eq!([findings(&one, &two), findings(&two, &three)], [[""; 0]; 2]);
    assert!(findings(&three, &two).contains(&r#"v1: spec.store.type: no longer allows "Memory""#.into()));
    assert_eq!(
        findings(&two, &stricter),
        [
            "v1: spec.store: a variant was removed or narrowed (oneOf)",
            "v1: spec.store.name: no longer nullable"
        ],
    );
}
