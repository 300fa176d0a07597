//! Enums. Kubernetes wants every type and field declared once, outside `oneOf` and `anyOf`, whose
//! branches may only constrain values. So variants are merged into one shape, and each keeps its checks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::node::{INT_OR_STRING, Keywords, Node, PRESERVE, RULES, combine, join, keywords, unfit};
use crate::error::Result;

/// The keywords that a branch may have, besides `properties` and `items`.
const CHECKS: &[&str] = &[
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "required",
    "oneOf",
    "anyOf",
    "allOf",
    "not",
];

/// Whether two variants give one field different schemas.
pub(super) fn clash(variants: &[Node]) -> bool {
    let differs = |name: &str, field| variants.iter().any(|v| v.field(name).is_some_and(|its| its != field));
    variants.iter().any(|variant| variant.fields().any(|(name, field)| differs(name, field)))
}

/// One schema for structural `variants`, which `parent` lists under `keyword`.
pub(super) fn fold(keyword: &str, mut variants: Vec<Node>, parent: &Node, path: &str) -> Result<Node> {
    if variants.len() <= 1 {
        return Ok(variants.pop().unwrap_or_else(|| keywords(json!({ "type": "null" }))));
    }
    variants.iter_mut().for_each(move_description);
    let mut merged = merge(&variants.iter().collect::<Vec<_>>(), path)?;
    if merged.kind().is_none() {
        return Ok(merged);
    }
    let branches: Vec<Node> = variants.iter().map(|variant| checks(variant, &merged, parent)).collect();
    let merged_says_it_all = branches.iter().all(|branch| branch.keys().all(|key| key == "enum"))
        || keyword == "anyOf" && branches.iter().any(Node::is_empty);
    if !merged_says_it_all {
        combine(&mut merged, keywords(json!({ keyword: branches })));
    }
    Ok(merged)
}

/// A variant's documentation has no place of its own, but an externally tagged one is a field.
fn move_description(variant: &mut Node) {
    let Some(description) = variant.remove("description") else { return };
    if let Some(Value::Object(fields)) = variant.get_mut("properties")
        && fields.len() == 1
        && let Some(Value::Object(field)) = fields.values_mut().next()
        && field.list("enum").len() != 1
    {
        field.insert("description".into(), description);
    }
}

/// The narrowest plain schema that holds the values of all of `nodes`.
fn merge(nodes: &[&Node], path: &str) -> Result<Node> {
    let kinds: Option<BTreeSet<&str>> = nodes.iter().map(|node| node.kind()).collect();
    let mut merged = keywords(match Vec::from_iter(kinds.unwrap_or_default()).as_slice() {
        _ if nodes.iter().all(|node| *node == nodes[0]) => return Ok(nodes[0].clone()),
        [] => return Ok(keywords(json!({ PRESERVE: true, "nullable": true }))),
        kinds @ (["int-or-string"] | [_, _, ..])
            if kinds.iter().all(|kind| matches!(*kind, "integer" | "string" | "int-or-string")) =>
        {
            json!({ INT_OR_STRING: true })
        }
        [kind] => json!({ "type": kind }),
        ["integer", "number"] => json!({ "type": "number" }),
        kinds => {
            let fix = "give the variants one shape, such as `Off {}` for `Off`, or use schema::schemaless";
            return Err(unfit(path, format!("is {}, but can have only one type; {fix}", kinds.join(" or "))));
        }
    });
    for key in BTreeSet::from_iter(nodes.iter().flat_map(|node| node.keys())) {
        let values: Vec<&Value> = nodes.iter().filter_map(|node| node.get(key)).collect();
        let everywhere = values.len() == nodes.len();
        let value = match key.as_str() {
            "type" | INT_OR_STRING => continue,
            "properties" => merge_fields(nodes, path)?.into(),
            "items" => {
                let items: Vec<_> = values.iter().filter_map(|items| items.as_object()).collect();
                merge(&items, &format!("{path}[*]"))?.into()
            }
            "nullable" | PRESERVE | "description" | "title" | "example" => values[0].clone(),
            _ if everywhere && values.iter().all(|value| *value == values[0]) => values[0].clone(),
            "enum" if everywhere => {
                nodes.iter().flat_map(|node| node.list(key)).for_each(|value| merged.add(key, value.clone()));
                continue;
            }
            "required" => {
                let names = nodes[0].list(key).iter();
                let common = names.filter(|name| nodes.iter().all(|node| node.list(key).contains(name)));
                common.for_each(|name| merged.add(key, name.clone()));
                continue;
            }
            "additionalProperties" => return Err(unfit(path, "is a map of one type in only some variants")),
            RULES => {
                let fix = "put them on the enum, or on a field that no other variant has";
                return Err(unfit(path, format!("has CEL rules in only some variants; {fix}")));
            }
            _ => continue,
        };
        merged.insert(key.clone(), value);
    }
    Ok(merged)
}

fn merge_fields(nodes: &[&Node], path: &str) -> Result<Node> {
    let names = BTreeSet::from_iter(nodes.iter().flat_map(|node| node.fields().map(|(name, _)| name)));
    let merge_field = |name: &String| {
        let holders: Vec<&Node> = nodes.iter().filter_map(|node| node.field(name)).collect();
        let mut field = merge(&holders, &join(path, name))?;
        if holders.len() < nodes.len() {
            // The server would add it to the other variants. serde applies it on reading.
            field.remove("default");
        }
        Ok((name.clone(), field.into()))
    };
    names.into_iter().map(merge_field).collect()
}

/// What tells the values of `variant` from the other values of `merged`.
fn checks(variant: &Node, merged: &Node, parent: &Node) -> Node {
    let mut branch = Node::new();
    if CHECKS.iter().any(|key| variant.get(*key) != merged.get(*key)) {
        branch.extend(variant.clone().into_iter().filter(|(key, _)| CHECKS.contains(&key.as_str())));
    }
    if variant.text("format") == Some("int32") && merged.text("format") != Some("int32") {
        combine(&mut branch, keywords(json!({ "minimum": i32::MIN, "maximum": i32::MAX })));
    }
    // A branch cannot name a type, but it can set bounds that no value of the other type meets.
    match (variant.kind(), merged.kind()) {
        (Some("integer"), Some("int-or-string")) => {
            branch.extend(keywords(json!({ "minLength": 1, "maxLength": 0 })))
        }
        (Some("string"), Some("int-or-string")) => {
            branch.extend(keywords(json!({ "minimum": 1, "maximum": 0 })))
        }
        _ => {}
    }

    let below = |variant: Option<&Node>, merged: Option<&Node>| {
        Some(checks(variant?, merged?, &Node::new())).filter(|branch| !branch.is_empty())
    };
    if let Some(items) = below(variant.child("items"), merged.child("items")) {
        branch.insert("items".into(), items.into());
    }
    let mut foreign = Vec::new();
    for (name, field) in merged.fields() {
        if let Some(own) = below(variant.field(name), Some(field)) {
            combine(&mut branch, keywords(json!({ "properties": { name: own } })));
        } else if variant.field(name).is_none() && parent.field(name).is_none() {
            foreign.push(json!({ "required": [name] }));
        }
    }
    if !foreign.is_empty() {
        combine(&mut branch, keywords(json!({ "not": { "anyOf": foreign } })));
    }
    branch
}
