//! The JSON patch (RFC 6902) for what a defaulter changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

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
    let [stored, before, after] = [stored, before, after].map(str::from_utf8);
    let mut steps = Vec::new();
    descend("", [stored.ok(), before.ok(), after.ok()], &mut steps)?;
    Ok(steps)
}

/// Follows the change through the three texts, so that only the few parts that differ are built as values.
fn descend(path: &str, texts: [Option<&str>; 3], steps: &mut Vec<Step>) -> serde_json::Result<()> {
    if texts[1] == texts[2] {
        return Ok(());
    }
    if let Some(objects) = parts::<BTreeMap<String, &RawValue>>(texts, '{') {
        let [_, before, after] = &objects;
        for name in after.keys().chain(before.keys().filter(|name| !after.contains_key(*name))) {
            let members = objects.each_ref().map(|object| object.get(name).map(|raw| raw.get()));
            if members[1] != members[2] {
                descend(&member(path, name), members, steps)?;
            }
        }
    } else if let Some(lists) = parts::<Vec<&RawValue>>(texts, '[').filter(items_stay) {
        for index in 0..lists[2].len() {
            let items = lists.each_ref().map(|list| list.get(index).map(|raw| raw.get()));
            descend(&format!("{path}/{index}"), items, steps)?;
        }
    } else {
        // As members of objects, in which absent and null have their meanings.
        let [stored, before, after] = texts.map(|text| {
            let value = text.map(serde_json::from_str::<Value>).transpose()?;
            Ok::<_, serde_json::Error>(value.into_iter().map(|value| ("", value)).collect::<Value>())
        });
        let stored = stored?;
        compare(path, stored.get(""), carry_over(&stored, &before?, &after?).get(""), steps);
    }
    Ok(())
}

fn parts<'a, T: Deserialize<'a>>(texts: [Option<&'a str>; 3], bracket: char) -> Option<[T; 3]> {
    if !texts.iter().all(|text| text.is_some_and(|text| text.starts_with(bracket))) {
        return None;
    }
    let [stored, before, after] = texts.map(|text| serde_json::from_str(text?).ok());
    Some([stored?, before?, after?])
}

/// Whether items were only appended, or changed where they stood under a name that no other has.
fn items_stay([stored, before, after]: &[Vec<&RawValue>; 3]) -> bool {
    #[derive(Deserialize)]
    struct Named<'a> {
        name: &'a str,
    }
    fn name<'a>(item: &&'a RawValue) -> Option<&'a str> {
        let object = Some(item.get()).filter(|text| text.starts_with('{'))?;
        serde_json::from_str::<Named<'a>>(object).ok().map(|named| named.name)
    }
    // A null would be taken for an absent item.
    if stored.len() != before.len() || after.len() < before.len() || after.iter().any(|i| i.get() == "null") {
        return false;
    }
    let mut changed = (0..before.len()).filter(|&i| before[i].get() != after[i].get()).peekable();
    changed.peek().is_none() || {
        let names: Vec<_> = before.iter().map(name).collect();
        let stays = |i: usize| names[i].is_some() && [name(&stored[i]), name(&after[i])] == [names[i]; 2];
        names.iter().collect::<BTreeSet<_>>().len() == names.len() && changed.all(stays)
    }
}

fn member(path: &str, name: &str) -> String {
    format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"))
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
                compare(&member(path, name), from.get(name), to.get(name), steps);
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
    fn list_edits_end_as_they_do_in_an_edit() {
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let item =
                |rng: &mut fastrand::Rng, name: usize| json!({"name": name.to_string(), "v": rng.u8(..2)});
            let before: Vec<_> = (0..rng.usize(..13)).map(|name| item(&mut rng, name)).collect();
            let mut stored = before.clone();
            stored.iter_mut().for_each(|item| item["x"] = item["name"].clone());
            let mut after: Vec<_> = (0..before.len() + rng.usize(..3)).map(|n| item(&mut rng, n)).collect();
            match rng.u8(..4) {
                0 => rng.shuffle(&mut after),
                1 => after.retain(|_| rng.bool()),
                _ => {}
            }
            let [stored, before, after] = [stored, before, after].map(|list| json!({"list": list}));
            let patch: json_patch::Patch = serde_json::from_value(steps(&stored, &before, &after)).unwrap();
            let mut patched = stored.clone();
            json_patch::patch(&mut patched, &patch).unwrap();
            assert_eq!(patched, carry_over(&stored, &before, &after), "seed {seed}");
        }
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
