//! Cases that random writes seldom reach.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    fields::{LAST_APPLIED, Manager},
    patch,
    schema::{Shape, Structural, normalize_built_in},
};

fn manager(name: &str) -> Manager<'_> {
    Manager { name, api_version: "v1", subresource: None, time: Timestamp::UNIX_EPOCH, ignored: &[] }
}

fn with_rule(rule: &str) -> Value {
    let list =
        json!({"type": "array", "items": {"type": "integer"}, "x-kubernetes-validations": [{"rule": rule}]});
    json!({"type": "object", "properties": {"list": list}})
}

#[test]
fn more_than_ten_updaters_are_folded_together() {
    let shape = Shape::built_in("v1", "ConfigMap").unwrap();
    let mut live: Option<Value> = None;
    for name in ('a'..='l').map(String::from) {
        let mut new = live.clone().unwrap_or_default();
        new["data"][&name] = "x".into();
        manager(&name).update(&shape, live.as_ref(), &mut new);
        live = Some(new);
    }
    let entries = &live.unwrap()["metadata"]["managedFields"];
    assert_eq!(entries.as_array().unwrap().len(), 10);
    assert_eq!(entries[0]["manager"], "ancient-changes");
    assert_eq!(entries[0]["fieldsV1"], json!({"f:data": {".": {}, "f:a": {}, "f:b": {}, "f:c": {}}}));
}

#[test]
fn only_kubectl_takes_over_from_client_side_apply_without_force() {
    let shape = Shape::built_in("v1", "ConfigMap").unwrap();
    let body = |value| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": value}});
    let mut live = body("old");
    live["metadata"]["annotations"][LAST_APPLIED] = body("old").to_string().into();
    manager("kubectl-client-side-apply").update(&shape, None, &mut live);

    assert_eq!(manager("helm").apply(&shape, Some(&live), &body("new"), false).unwrap_err().code(), 409);
    let applied = manager("kubectl").apply(&shape, Some(&live), &body("new"), false).unwrap();
    assert!(applied["metadata"]["annotations"][LAST_APPLIED].as_str().unwrap().contains("new"));
}

#[test]
fn a_rule_that_loops_too_long_is_stopped() {
    let schema = Structural::compile(&with_rule("self.all(a, self.all(b, self.all(c, true)))")).unwrap();
    assert_eq!(schema.validate(&json!({"list": [1, 2]}), None), []);
    let causes = schema.validate(&json!({"list": vec![1; 1000]}), None);
    assert!(causes[0].message.contains("cost budget"), "{causes:?}");
}

#[test]
fn bad_schemas_are_refused_with_the_place() {
    for rule in
        ["self >", &("1 + ".repeat(2000) + "1"), &format!("{}1{}", "(".repeat(2000), ")".repeat(2000))]
    {
        let causes = Structural::compile(&with_rule(rule)).unwrap_err();
        assert_eq!(causes[0].field, "openAPIV3Schema.properties[list].x-kubernetes-validations[0].rule");
    }
    let properties =
        json!({"a": {}, "b": {"type": "string", "pattern": "("}, "c": {"type": "string", "default": 1}});
    let causes = Structural::compile(&json!({"type": "object", "properties": properties})).unwrap_err();
    let fields: Vec<_> =
        causes.iter().map(|cause| cause.field.trim_start_matches("openAPIV3Schema.properties")).collect();
    assert_eq!(fields, ["[a].type", "[b].pattern", "[c].default"]);
}

#[test]
fn a_json_patch_cannot_grow_an_object_without_bound() {
    let doubling: Value =
        (0..40).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")})).collect();
    assert_eq!(patch::json(&mut json!({"a": {"x": "x".repeat(9999)}}), &doubling).unwrap_err().code, 422);
    let nesting: Value =
        (1..200).map(|n| json!({"op": "add", "path": "/a".repeat(n), "value": {}})).collect();
    assert_eq!(patch::json(&mut json!({}), &nesting).unwrap_err().code, 422);

    let mut target = json!({"a": 1});
    let lenient =
        json!([{"op": "test", "path": "/b", "value": null}, {"op": "replace", "path": "/b", "value": 2}]);
    patch::json(&mut target, &lenient).unwrap();
    assert_eq!(target, json!({"a": 1, "b": 2}));
}

#[test]
fn built_in_objects_lose_unknown_fields_and_refuse_wrong_types() {
    let mut object = json!({"metadata": {"colour": 1}, "spec": {"containers": [{"name": "a", "size": 1}]}});
    assert_eq!(
        normalize_built_in("v1", "Pod", &mut object).unwrap(),
        ["metadata.colour", "spec.containers[0].size"]
    );
    assert_eq!(
        normalize_built_in("v1", "ConfigMap", &mut json!({"data": {"a": 1}})).unwrap_err(),
        "json: cannot unmarshal number into Go struct field ConfigMap.data of type string"
    );
}
