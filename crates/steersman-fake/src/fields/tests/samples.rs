//! Random objects, drawn from templates.
//!
//! In a template, `{"?": [..]}` is a choice, of which later options are rarer. A key is kept only now and
//! then unless it ends in `!`, and a list is shuffled and cut short.

use fastrand::Rng;
use serde_json::{Value, json};

pub(super) fn draw(template: &Value, rng: &mut Rng) -> Value {
    match template {
        Value::Object(fields) => {
            if let Some(Value::Array(options)) = fields.get("?") {
                return draw(&options[rng.usize(..options.len()).min(rng.usize(..options.len()))], rng);
            }
            // Wide objects keep fewer keys, or nearly all of them would have something invalid.
            let share = if fields.len() > 12 { 0.2 } else { 0.6 };
            let kept = fields.iter().filter_map(|(key, value)| {
                let drawn = (key.ends_with('!') || rng.f32() < share).then(|| draw(value, rng))?;
                Some((key.trim_end_matches('!').into(), drawn))
            });
            Value::Object(kept.collect())
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(|item| draw(item, rng)).collect();
            rng.shuffle(&mut items);
            items.truncate(rng.usize(..=items.len()).max(rng.usize(..=items.len())));
            items.into()
        }
        _ => template.clone(),
    }
}

fn word() -> Value {
    json!({"?": ["a", "b", ""]})
}

pub(super) fn metadata() -> Value {
    let owner = |uid| json!({"uid!": uid, "apiVersion!": "v1", "kind!": "Pod", "name!": {"?": ["p", "q"]}});
    json!({"?": [{}, {
        "labels": {"x": word(), "y": word()},
        "annotations": {"?": [{"x": word()}, {"y": word()}, null]},
        "finalizers": ["a.io/a", "a.io/b", "a.io/c"],
        "ownerReferences": [owner("1"), owner("2")],
    }]})
}

pub(super) fn config_map() -> Value {
    json!({"data": {"?": [{"a": word(), "b": word(), "c": word()}, null]}, "binaryData": {"z": {"?": ["YQ==", ""]}}})
}

pub(super) fn lease() -> Value {
    let time = json!({"?": ["2024-01-02T03:04:05.000006Z", "2024-01-02T04:04:05.100000+01:00", null]});
    json!({"spec": {"holderIdentity": word(), "leaseTransitions": {"?": [0, 1, null]}, "renewTime": time}})
}

pub(super) fn deployment() -> Value {
    let variable = |name| json!({"name!": name, "value": word()});
    let secret =
        json!({"name!": "S", "valueFrom!": {"secretKeyRef!": {"name!": "s", "key!": {"?": ["k", "l"]}}}});
    let container = |name| {
        json!({
            "name!": name,
            "image!": {"?": ["i", "j"]},
            "args": ["-a", "-b"],
            "env": [variable("A"), variable("B"), variable("C"), variable("D"), secret],
            "ports": [{"containerPort!": 80, "protocol": "TCP"}, {"containerPort!": 53, "protocol!": "UDP"}],
            "resources": {"limits": {"cpu": {"?": ["1", "0.5", 2]}, "memory": "1024Mi"}},
        })
    };
    json!({"spec!": {
        "replicas!": {"?": [1, 2, 0]},
        "paused": {"?": [false, true]},
        "selector!": {"matchLabels!": {"app!": "a"}},
        "template!": {
            "metadata!": {"labels!": {"app!": "a", "x": word()}},
            "spec!": {
                "containers!": [container("a"), container("b"), container("c")],
                "nodeSelector": {"x": word(), "y": word()},
                "imagePullSecrets": [{"name!": "a"}, {"name!": "b"}],
                "volumes": [{"name!": "v", "emptyDir!": {}}],
            },
        },
    }})
}

pub(super) fn merging_schema() -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let set = json!({"type": "array", "items": text, "x-kubernetes-list-type": "set"});
    let pair = json!({"a": text, "b": text});
    json!({"type": "object", "properties": {
        "spec": {"type": "object", "properties": {
            "text": text,
            "defaulted": {"type": "integer", "default": 3},
            "nullable": {"type": "string", "nullable": true},
            "list": {"type": "array", "items": number},
            "set": set,
            "struct": {"type": "object", "properties": pair},
            "atomic": {"type": "object", "properties": pair, "x-kubernetes-map-type": "atomic"},
            "map": {"type": "object", "additionalProperties": {"type": "object", "properties": pair}},
            "free": {"x-kubernetes-preserve-unknown-fields": true},
            "keyed": {
                "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name", "port"],
                "items": {"type": "object", "required": ["name"], "properties": {
                    "name": text, "port": {"type": "integer", "default": 80}, "note": text, "set": set,
                }},
            },
        }},
        "status": {"type": "object", "properties": pair},
    }})
}

pub(super) fn merging() -> Value {
    let pair = json!({"a": word(), "b": word()});
    let item = |name| json!({"name!": name, "port": {"?": [80, 81]}, "note": word(), "set": ["x", "y"]});
    let free = json!({"?": [pair, "text", [1, 2], {"a": pair}, null]});
    json!({"status": pair, "spec": {
        "text": {"?": ["a", "b", "c", "d", null]},
        "defaulted": {"?": [3, 4]},
        "nullable": {"?": ["a", null]},
        "list": [1, 2],
        "set": ["a", "b", "c", "d", "<e>"],
        "struct": pair,
        "atomic": pair,
        "map": {"x": pair, "y": pair},
        "free": {"?": [{"x": free, "y": free}, free]},
        "keyed": [item("a"), item("b"), item("c"), item("d")],
    }})
}

/// A schema with every kind of check, and a template that passes and fails each of them.
pub(super) fn checked() -> (Value, Value) {
    let text = json!({"type": "string"});
    let format = |name| json!({"type": "string", "format": name});
    let rule = |rule| json!([{"rule": rule}]);
    let cases = [
        (
            "bounded",
            json!({"type": "integer", "minimum": 1, "maximum": 9, "exclusiveMaximum": true}),
            json!([1, 8, 0, 9, "x", 1.5]),
        ),
        (
            "narrow",
            json!({"type": "integer", "format": "int32", "multipleOf": 2}),
            json!([2, 4.0, 3, 4_000_000_000_i64, true]),
        ),
        (
            "real",
            json!({"type": "number", "maximum": 1.5, "x-kubernetes-validations": rule("self > 0.5")}),
            json!([1, 1.5, 2, 0]),
        ),
        (
            "word",
            json!({"type": "string", "minLength": 2, "maxLength": 3, "pattern": "^[\\w-]+$"}),
            json!(["ab", "a-b", "a", "abcd", "éé", 1]),
        ),
        (
            "choice",
            json!({"type": "string", "enum": ["a", "b"], "default": "a"}),
            json!(["a", "b", null, "c"]),
        ),
        (
            "maybe",
            json!({"type": "string", "enum": ["a", null], "nullable": true}),
            json!(["a", "a", null, "c"]),
        ),
        ("either", json!({"x-kubernetes-int-or-string": true}), json!([1, "a", true])),
        (
            "time",
            format("date-time"),
            json!(["2024-01-02T03:04:05Z", "2024-01-02T03:04:05.5+01:00", "2024-01-02"]),
        ),
        ("uuid", format("uuid"), json!(["6ba7b810-9dad-11d1-80b4-00c04fd430c8", "x"])),
        ("bytes", format("byte"), json!(["YQ==", "YWI=", "YQ", ""])),
        (
            "wait",
            json!({"type": "string", "format": "duration", "x-kubernetes-validations": rule("self < duration('1h')")}),
            json!(["1m30s", "2h", "soon"]),
        ),
        (
            "few",
            json!({"type": "array", "items": text, "minItems": 1, "maxItems": 2, "x-kubernetes-list-type": "set"}),
            json!([["a", "b"], ["a", "a", "b"], [null]]),
        ),
        (
            "sized",
            json!({"type": "object", "maxProperties": 1, "additionalProperties": {"type": "integer", "x-kubernetes-validations": rule("self > 0")}}),
            json!([{"a": 1}, {"a": 0, "b": "x"}]),
        ),
        (
            "one",
            json!({"type": "object", "properties": {"a": text, "b": text}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
            json!([{"a!": "x"}, {"a": "x", "b": "x", "c": 1}]),
        ),
        (
            "fixed",
            json!({"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "is fixed", "reason": "FieldValueForbidden"}]}),
            json!(["a", "b"]),
        ),
        (
            "first",
            json!({"type": "integer", "x-kubernetes-validations": [{"rule": "oldSelf.hasValue() || self == 0", "optionalOldSelf": true}]}),
            json!([0, 1]),
        ),
        (
            "range",
            json!({"type": "object", "properties": {"min": {"type": "integer"}, "the-max": {"type": "integer", "default": 5}}, "x-kubernetes-validations": [
                {"rule": "self.min <= self.the__dash__max", "messageExpression": "'over by ' + (self.min > 7 ? 'much' : 'little')", "fieldPath": ".min"},
            ]}),
            json!([{"min!": {"?": [1, 6, 9]}}, {"the-max": 1}]),
        ),
        (
            "keyed",
            json!({"type": "array", "maxItems": 5, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
                "x-kubernetes-validations": rule("self.all(item, item.?n.orValue(0) < 3)"),
                "items": {"type": "object", "required": ["name"], "properties": {
                    "name": text, "n": {"type": "integer", "x-kubernetes-validations": rule("self >= oldSelf")},
                }},
            }),
            json!([[{"name!": "a", "n": {"?": [1, 2, 3]}}, {"name!": {"?": ["b", "a"]}, "n": 2}], [{"n": 1}]]),
        ),
    ];
    let (mut properties, mut template) = (json!({}), json!({"unknown": 1}));
    for (name, schema, options) in cases {
        properties[name] = schema;
        template[name] = json!({"?": options});
    }
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
    (schema, json!({"spec!": template}))
}
