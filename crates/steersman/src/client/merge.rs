//! Turns a change that was made through a view into a patch that loses nothing the view lacks.

use std::collections::VecDeque;

use hashbrown::HashMap;
use serde_json::{Map, Value};

/// Fields by which the items of Kubernetes lists are told apart, the likeliest first.
const IDENTITIES: [&str; 12] = [
    "uid",
    "mountPath",
    "name",
    "type",
    "id",
    "key",
    "containerPort",
    "port",
    "ip",
    "host",
    "path",
    "topologyKey",
];
/// Comparing every changed item with every other is left out for lists that would make it slow.
const MOST_COMPARISONS: usize = 1 << 16;

/// Makes in `stored` the change from `before` to `after`, where `before` is a view's picture of `stored`.
pub(crate) fn carry_over(stored: &Value, before: &Value, after: &Value) -> Value {
    match (stored, after) {
        _ if before == after => stored.clone(),
        (Value::Object(stored), Value::Object(after)) => {
            let mut fields = stored.clone();
            fields.retain(|name, _| after.contains_key(name) || before[name].is_null());
            for (name, value) in after.iter().filter(|(name, value)| before[*name] != **value) {
                match value {
                    Value::Null => fields.remove(name),
                    _ => fields.insert(
                        name.clone(),
                        carry_over(stored.get(name).unwrap_or(&Value::Null), &before[name], value),
                    ),
                };
            }
            Value::Object(fields)
        }
        (Value::Array(stored), Value::Array(after)) => {
            let before = before.as_array().map_or(&[][..], Vec::as_slice);
            let sources = sources(stored, before);
            let item = |(value, was): (&Value, Option<usize>)| match was.and_then(|i| Some((sources[i]?, i)))
            {
                Some((source, i)) => carry_over(&stored[source], &before[i], value),
                None => value.clone(),
            };
            after.iter().zip(pair(before, after)).map(item).collect()
        }
        _ => after.clone(),
    }
}

/// For each item of a view's list, the stored item that it was read from.
fn sources(stored: &[Value], seen: &[Value]) -> Vec<Option<usize>> {
    // Only a set reorders or drops items, and then names end up beside other names.
    let in_place = |(stored, seen): (&Value, &Value)| match identity(seen) {
        Some((field, value)) => stored.get(field).is_none_or(|other| other == value),
        None => seen.is_object() || stored == seen,
    };
    if stored.len() == seen.len() && stored.iter().zip(seen).all(in_place) {
        (0..seen.len()).map(Some).collect()
    } else {
        pair(stored, seen)
    }
}

fn identity(item: &Value) -> Option<(&'static str, &Value)> {
    IDENTITIES.iter().find_map(|field| Some((*field, item.get(field).filter(|value| !value.is_null())?)))
}

/// For each new item, the old one that it continues: an equal one, else one of the same identity,
/// else the one that it resembles.
fn pair(old: &[Value], new: &[Value]) -> Vec<Option<usize>> {
    let mut pairs = Pairs { of_new: vec![None; new.len()], taken: vec![false; old.len()] };
    (0..old.len().min(new.len()))
        .filter(|&i| old.len() == new.len() && old[i] == new[i])
        .for_each(|i| pairs.join(i, i));
    pairs.join_equal(old, new, Some);
    pairs.join_equal(old, new, identity);

    let (spare, open): (Vec<_>, Vec<_>) = (pairs.spare().collect(), pairs.open().collect());
    if spare.len() * open.len() <= MOST_COMPARISONS {
        let scored = open
            .iter()
            .flat_map(|&n| spare.iter().filter_map(move |&o| Some((resemblance(&old[o], &new[n])?, o, n))));
        let mut scored: Vec<_> = scored.collect();
        scored.sort_by_key(|&(score, o, n)| (std::cmp::Reverse(score), o.abs_diff(n)));
        scored.into_iter().for_each(|(_, o, n)| pairs.join(o, n));
    }
    // What is left was changed where it stood, unless its name says that it is another item.
    let renamed = |item: &Value| identity(item).is_some() && set_fields(item).count() > 1;
    open.into_iter().filter(|&i| old.len() == new.len() && !renamed(&old[i])).for_each(|i| pairs.join(i, i));
    pairs.of_new
}

fn set_fields(item: &Value) -> impl Iterator<Item = (&String, &Value)> {
    item.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

/// How many fields two items share, if it is enough to take one for the other.
fn resemblance(old: &Value, new: &Value) -> Option<usize> {
    let shared = set_fields(old).filter(|(name, value)| new[*name] == **value).count();
    // With another name, most of the rest must agree: a shared `protocol: TCP` makes no two ports one.
    let needed = if identity(old).is_some() { (set_fields(old).count() - 1) / 2 + 1 } else { 1 };
    (shared >= needed).then_some(shared)
}

struct Pairs {
    of_new: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl Pairs {
    fn spare(&self) -> impl Iterator<Item = usize> {
        (0..self.taken.len()).filter(|&o| !self.taken[o])
    }

    fn open(&self) -> impl Iterator<Item = usize> {
        (0..self.of_new.len()).filter(|&n| self.of_new[n].is_none())
    }

    fn join(&mut self, old: usize, new: usize) {
        if !self.taken[old] && self.of_new[new].is_none() {
            (self.taken[old], self.of_new[new]) = (true, Some(old));
        }
    }

    fn join_equal<'a, K: Eq + std::hash::Hash>(
        &mut self,
        old: &'a [Value],
        new: &'a [Value],
        key: fn(&'a Value) -> Option<K>,
    ) {
        let mut by_key: HashMap<K, VecDeque<usize>> = HashMap::new();
        self.spare()
            .filter_map(|o| Some((key(&old[o])?, o)))
            .for_each(|(key, o)| by_key.entry(key).or_default().push_back(o));
        for n in self.open().collect::<Vec<_>>() {
            let Some(candidates) = key(&new[n]).and_then(|key| by_key.get_mut(&key)) else { continue };
            // Namesakes, such as one port over TCP and UDP, go by what else they share.
            let likeness = |at: &usize| (resemblance(&old[candidates[*at]], &new[n]), std::cmp::Reverse(*at));
            if let Some(o) =
                (0..candidates.len().min(16)).max_by_key(likeness).and_then(|at| candidates.remove(at))
            {
                self.join(o, n);
            }
        }
    }
}

/// The JSON merge patch from one value to another, if they differ. An absent field and a null one do not.
pub(crate) fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (from, to) else {
        return (from != to).then(|| to.clone());
    };
    let removed = old.keys().filter(|name| !new.contains_key(*name));
    let changed = |name: &String| Some((name.clone(), merge_patch(&from[name], &to[name])?));
    let patch: Map<_, _> = removed.chain(new.keys()).filter_map(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Edits `stored` through a view that lacks every field named `x`.
    fn edit(stored: Value, change: impl FnOnce(&mut Value)) -> Value {
        fn hide(value: &mut Value) {
            match value {
                Value::Object(fields) => {
                    fields.remove("x");
                    fields.values_mut().for_each(hide);
                }
                Value::Array(items) => items.iter_mut().for_each(hide),
                _ => {}
            }
        }
        let mut before = stored.clone();
        hide(&mut before);
        let mut after = before.clone();
        change(&mut after);
        carry_over(&stored, &before, &after)
    }

    #[test]
    fn unknown_fields_follow_their_items() {
        let stored = json!([{"name": "a", "v": 1, "x": "A"}, {"name": "b", "v": 2, "x": "B"}, {"name": "c", "v": 3, "x": "C"}]);
        let edited = edit(stored, |list| {
            *list = json!([{"name": "new", "v": 0}, {"name": "c", "v": 9}, {"name": "a", "v": 1}])
        });
        assert_eq!(
            edited,
            json!([{"name": "new", "v": 0}, {"name": "c", "v": 9, "x": "C"}, {"name": "a", "v": 1, "x": "A"}])
        );
    }

    #[test]
    fn a_rename_keeps_them_and_a_replacement_does_not() {
        let stored = json!([{"name": "a", "number": 1, "protocol": "TCP", "x": "A"}]);
        assert_eq!(edit(stored.clone(), |list| list[0]["name"] = json!("b"))[0]["x"], "A");
        let other = json!({"name": "b", "number": 2, "protocol": "TCP"});
        assert_eq!(edit(stored, |list| list[0] = other.clone()), json!([other]));
    }

    #[test]
    fn items_without_names_go_by_resemblance_and_then_position() {
        let stored = json!([{"a": 1, "b": 1, "x": "A"}, {"a": 2, "b": 2, "x": "B"}]);
        assert_eq!(
            edit(stored.clone(), |list| *list = json!([{"a": 2, "b": 5}])),
            json!([{"a": 2, "b": 5, "x": "B"}])
        );
        assert_eq!(edit(stored, |list| list[0] = json!({"a": 7, "b": 7}))[0]["x"], "A");
    }

    #[test]
    fn the_patch_holds_only_the_difference() {
        let stored = json!({"spec": {"keep": 1, "gone": 2, "x": 9007199254740993u64}});
        let edited =
            edit(stored.clone(), |object| object["spec"] = json!({"keep": 1, "new": 3, "none": null}));
        assert_eq!(merge_patch(&stored, &edited), Some(json!({"spec": {"gone": null, "new": 3}})));
        assert_eq!(merge_patch(&stored, &stored), None);
    }

    #[test]
    fn random_list_edits_lose_nothing() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let item = |name: usize, v: u8| json!({"name": format!("n{name}"), "v": format!("{name}-{v}")});
            let hidden = |mut item: Value| {
                item["x"] = item["name"].clone();
                item
            };
            let stored: Value = (0..rng.usize(..8)).map(|i| hidden(item(i, 0))).collect();
            let kept = (0..stored.as_array().unwrap().len())
                .map(|i| (i, rng.u8(..4)))
                .filter(|(_, v)| *v < 2)
                .map(|(i, v)| item(i, v));
            let mut wanted: Vec<_> = kept.map(hidden).collect();
            wanted.extend((100..rng.usize(100..103)).map(|i| item(i, 0)));
            rng.shuffle(&mut wanted);
            let seen = wanted.iter().map(|item| json!({"name": item["name"], "v": item["v"]})).collect();
            assert_eq!(edit(stored, |list| *list = seen), Value::Array(wanted), "seed {seed}");
        }
    }
}
