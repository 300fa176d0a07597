//! Whether one schema's checks refuse a value that another's allow.

use serde_json::Value;

use super::node::{Keywords, Node};

/// Each bound, the keyword that makes it exclusive, and whether it is an upper one.
const BOUNDS: [(&str, &str, bool); 8] = [
    ("minimum", "exclusiveMinimum", false),
    ("maximum", "exclusiveMaximum", true),
    ("minLength", "", false),
    ("maxLength", "", true),
    ("minItems", "", false),
    ("maxItems", "", true),
    ("minProperties", "", false),
    ("maxProperties", "", true),
];

/// How the checks on this one level have become stricter. `required` is left to the caller.
pub(super) fn narrowings(old: &Node, new: &Node) -> Vec<String> {
    let mut found: Vec<String> = BOUNDS.iter().filter_map(|bound| tightened(old, new, bound)).collect();
    match (choices(old), choices(new)) {
        (Some(before), Some(after)) => {
            let lost = before.iter().filter(|value| !value.is_null() && !after.contains(value));
            found.extend(lost.map(|value| format!("no longer allows {value}")));
        }
        (None, Some(after)) => found.push(format!("now allows only {}", Value::from(after.clone()))),
        (_, None) => {}
    }
    for key in ["pattern", "format", "multipleOf"] {
        // Every number fits the widest formats.
        let binding = |after: &&Value| key != "format" || !matches!(after.as_str(), Some("int64" | "double"));
        if let Some(after) = new.get(key).filter(binding).filter(|after| old.get(key) != Some(after)) {
            found.push(format!("{key} is now {after}"));
        }
    }
    for key in ["oneOf", "anyOf", "allOf"] {
        if !variants_survive(old, new, key) {
            found.push(format!("a variant was removed or narrowed ({key})"));
        }
    }
    if !exclusions_hold(old, new) {
        found.push("excludes more values (not)".into());
    }
    found
}

/// The values of an enum. An optional one has them under `allOf`.
fn choices(node: &Node) -> Option<&Vec<Value>> {
    node.get("enum").or_else(|| node.list("allOf").iter().find_map(|part| part.get("enum")))?.as_array()
}

fn tightened(old: &Node, new: &Node, &(key, exclusive, upper): &(&str, &str, bool)) -> Option<String> {
    let after = new.get(key)?.as_f64()?;
    let Some(before) = old.get(key).and_then(Value::as_f64) else {
        let any_size = !upper && exclusive.is_empty() && after == 0.0;
        return (!any_size).then(|| format!("{key} of {after} added"));
    };
    if before == after {
        return (new.flag(exclusive) && !old.flag(exclusive)).then(|| format!("{key} is now exclusive"));
    }
    let moved = if upper { "lowered" } else { "raised" };
    (upper == (after < before)).then(|| format!("{key} {moved} from {before} to {after}"))
}

fn variants_survive(old: &Node, new: &Node, key: &str) -> bool {
    let branches = || new.list(key).iter().filter_map(Value::as_object);
    // Branches of types alone are how controller-gen spells int-or-string.
    if old.get(key) == new.get(key) || branches().all(|branch| branch.keys().eq(["type"])) {
        return true;
    }
    let mut plain = old.clone();
    plain.remove(key);
    let mut variants: Vec<Node> =
        old.list(key).iter().filter_map(Value::as_object).map(|branch| overlay(&plain, branch)).collect();
    if variants.is_empty() {
        variants.push(plain);
    }
    match key {
        "allOf" => branches()
            .filter(|branch| !branch.keys().eq(["enum"]))
            .all(|branch| variants.iter().any(|variant| fits(variant, branch))),
        _ => variants.iter().all(|variant| branches().any(|branch| fits(variant, branch))),
    }
}

/// A new variant makes the others exclude its fields, which no stored object can have.
fn exclusions_hold(old: &Node, new: &Node) -> bool {
    let Some(after) = new.child("not").filter(|after| old.child("not") != Some(after)) else { return true };
    let before = old.child("not").map_or(&[][..], |before| before.list("anyOf"));
    let impossible =
        |case: &Value| case["required"][0].as_str().is_some_and(|name| old.field(name).is_none());
    let cases = after.list("anyOf");
    !cases.is_empty() && cases.iter().all(|case| before.contains(case) || impossible(case))
}

/// The schema of one variant: the shared shape under the checks of its branch.
fn overlay(shape: &Node, branch: &Node) -> Node {
    let mut variant = shape.clone();
    for (key, value) in branch {
        match (key.as_str(), value, shape.child(key)) {
            ("required", Value::Array(names), _) => {
                names.iter().for_each(|name| variant.add(key, name.clone()))
            }
            ("items", Value::Object(items), Some(shared)) => variant[key] = overlay(shared, items).into(),
            ("properties", _, Some(_)) => {
                for (name, field) in branch.fields() {
                    variant[key][name] = overlay(shape.field(name).unwrap_or(field), field).into();
                }
            }
            _ => drop(variant.insert(key.clone(), value.clone())),
        }
    }
    variant
}

/// Whether every value of `variant` passes the checks of `branch`.
fn fits(variant: &Node, branch: &Node) -> bool {
    let below =
        |variant: Option<&Node>, branch: Option<&Node>| variant.zip(branch).is_none_or(|(v, b)| fits(v, b));
    narrowings(variant, branch).is_empty()
        && branch.list("required").iter().all(|name| variant.list("required").contains(name))
        && branch.fields().all(|(name, field)| below(variant.field(name), Some(field)))
        && below(variant.child("items"), branch.child("items"))
}
