//! The JSON patch (RFC 6902) for what a defaulter changed.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};

use crate::client::carry_over;

#[derive(Debug, Serialize)]
pub(super) struct Step {
    op: &'static str,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

/// The steps that make in `stored` the change from `before` to `after`, a view's pictures of it.
pub(super) fn for_change(stored: &[u8], before: &[u8], after: &[u8]) -> serde_json::Result<Vec<Step>> {
    let [stored, before, after] = changed_parts([stored, before, after])?;
    Ok(between(&stored, &carry_over(&stored, &before, &after)))
}

/// Parses the three texts without the members that the change left alone, which are nearly all.
fn changed_parts(texts: [&[u8]; 3]) -> serde_json::Result<[Value; 3]> {
    if !texts.iter().all(|text| text.starts_with(b"{")) {
        let [stored, before, after] = texts.map(serde_json::from_slice);
        return Ok([stored?, before?, after?]);
    }
    let [stored, before, after] = texts.map(serde_json::from_slice::<BTreeMap<String, &RawValue>>);
    let objects = [stored?, before?, after?];
    let [_, before, after] = &objects;
    let mut parts: [Map<String, Value>; 3] = Default::default();
    for name in after.keys().chain(before.keys().filter(|name| !after.contains_key(*name))) {
        let members = objects.each_ref().map(|object| object.get(name).map(|raw| raw.get().as_bytes()));
        if members[1] != members[2] {
            let values = changed_parts(members.map(|text| text.unwrap_or(b"null")))?;
            for ((part, value), text) in parts.iter_mut().zip(values).zip(members) {
                part.extend(text.map(|_| (name.clone(), value)));
            }
        }
    }
    Ok(parts.map(Value::Object))
}

/// The steps from one value to another.
pub(super) fn between(from: &Value, to: &Value) -> Vec<Step> {
    let mut steps = Vec::new();
    compare("", Some(from), Some(to), &mut steps);
    steps
}

fn compare(path: &str, from: Option<&Value>, to: Option<&Value>, steps: &mut Vec<Step>) {
    match (from, to) {
        (Some(Value::Object(from)), Some(Value::Object(to))) => {
            let names = to.keys().chain(from.keys().filter(|name| !to.contains_key(*name)));
            for name in names.filter(|name| from.get(*name) != to.get(*name)) {
                let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
                compare(&path, from.get(name), to.get(name), steps);
            }
        }
        (Some(Value::Array(from)), Some(Value::Array(to))) => {
            // Without the common end, an insertion would rewrite every item after it.
            let end = from.iter().rev().zip(to.iter().rev()).take_while(|(a, b)| a == b).count();
            let (from, to) = (&from[..from.len() - end], &to[..to.len() - end]);
            for index in (0..from.len().max(to.len())).filter(|&i| from.get(i) != to.get(i)) {
                // Each removal moves the next item into the same place.
                compare(&format!("{path}/{}", index.min(to.len())), from.get(index), to.get(index), steps);
            }
        }
        _ if from == to => {}
        _ => {
            let op = to.map_or("remove", |_| from.map_or("add", |_| "replace"));
            steps.push(Step { op, path: path.to_owned(), value: to.cloned() });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn steps(stored: &Value, before: &Value, after: &Value) -> Value {
        let [stored, before, after] = [stored, before, after].map(Value::to_string);
        json!(for_change(stored.as_bytes(), before.as_bytes(), after.as_bytes()).unwrap())
    }

    #[test]
    fn an_insertion_is_one_step() {
        let stored = json!({"list": [{"name": "a", "x": 1}, {"name": "b", "x": 2}]});
        let before = json!({"list": [{"name": "a"}, {"name": "b"}]});
        let after = json!({"list": [{"name": "new"}, {"name": "a"}, {"name": "b"}]});
        let expected = json!([{"op": "add", "path": "/list/0", "value": {"name": "new"}}]);
        assert_eq!(steps(&stored, &before, &after), expected);
    }

    #[test]
    fn a_parent_that_only_the_view_has_is_added_whole() {
        let (before, after) = (json!({"spec": {"a": 0, "b": 0}}), json!({"spec": {"a": 1, "b": 0}}));
        let expected = json!([{"op": "add", "path": "/spec", "value": {"a": 1, "b": 0}}]);
        assert_eq!(steps(&json!({}), &before, &after), expected);
    }

    #[test]
    fn random_changes_apply() {
        fn random(rng: &mut fastrand::Rng, depth: u8) -> Value {
            match rng.u8(..if depth == 0 { 1 } else { 4 }) {
                0 => rng.u8(..3).into(),
                1 => (0..rng.usize(..5)).map(|_| random(rng, depth - 1)).collect(),
                _ => (0..rng.usize(..4))
                    .map(|_| (["a", "b/c", "~1", ""][rng.usize(..4)], random(rng, depth - 1)))
                    .collect(),
            }
        }
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut from, to) = (json!({"v": random(&mut rng, 3)}), json!({"v": random(&mut rng, 3)}));
            let patch: json_patch::Patch = serde_json::from_value(steps(&from, &from, &to)).unwrap();
            json_patch::patch(&mut from, &patch).unwrap();
            assert_eq!(from, to, "seed {seed}");
        }
    }
}
