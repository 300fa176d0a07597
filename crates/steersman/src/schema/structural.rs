//! From JSON Schema, as schemars writes it, to the structural subset that Kubernetes accepts.

use serde_json::{Value, json};

use super::{
    markers,
    node::{
        EMBEDDED, INT_OR_STRING, Keywords, LIST_KEYS, LIST_TYPE, MAP_TYPE, Node, PRESERVE, RULES, combine,
        field_mut, join, keywords, unfit,
    },
    union,
};
use crate::error::Result;

const EXTENSIONS: [&str; 7] = [EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RULES];

#[derive(Default)]
pub(super) struct Rewriter {
    /// Two variants of an enum give one field different schemas, as they do with a tag.
    pub(super) variants_clash: bool,
}

impl Rewriter {
    pub(super) fn rewrite(&mut self, raw: Node, path: &str) -> Result<Node> {
        let mut node = self.assemble(raw, path)?;
        match node.kind() {
            None if node.flag(EMBEDDED) => {
                combine(&mut node, keywords(json!({ "type": "object", PRESERVE: true })))
            }
            None => combine(&mut node, keywords(json!({ PRESERVE: true, "nullable": true }))),
            Some("null") => {
                return Err(unfit(path, "can only be null; use an empty struct, such as `Off {}`"));
            }
            Some("int-or-string") => drop(node.remove("type")),
            Some("integer") => mend_integer(&mut node),
            Some("array") => mend_list(&mut node, path)?,
            Some("object") => mend_object(&mut node, path)?,
            Some(_) => {}
        }
        // A null fails every `enum`, even one that lists it, but the server does not try it on `allOf`.
        if node.flag("nullable")
            && let Some(Value::Array(mut values)) = node.remove("enum")
        {
            values.retain(|value| !value.is_null());
            node.add("allOf", json!({ "enum": values }));
        }
        Ok(node)
    }

    /// Rewrites what is below a node, and folds its variants and flattened parts into it.
    fn assemble(&mut self, mut node: Node, path: &str) -> Result<Node> {
        if node.contains_key("$ref") {
            let fix = r#"mark the field #[schemars(schema_with = "steersman::schema::schemaless")]"#;
            return Err(unfit(path, format_args!("is recursive, which a schema cannot be; {fix}")));
        }
        respell(&mut node, path)?;
        self.rewrite_children(&mut node, path)?;
        for keyword in ["allOf", "oneOf", "anyOf"] {
            // Those without types only constrain, and Kubernetes takes them as they are.
            if !node.list(keyword).iter().any(declares_type) {
                continue;
            }
            let parts = node.list(keyword).iter().cloned().map(keywords).map(|mut part| {
                node.get("type").into_iter().for_each(|kind| part.fill("type", kind.clone()));
                part
            });
            let parts: Vec<Node> = parts.collect();
            node.remove(keyword);
            let folded = match keyword {
                "allOf" => parts.into_iter().map(|part| self.assemble(part, path)).collect::<Result<_>>()?,
                _ => vec![self.fold_variants(keyword, parts, &node, path)?],
            };
            folded.into_iter().for_each(|part| combine(&mut node, part));
        }
        Ok(node)
    }

    fn fold_variants(&mut self, keyword: &str, raw: Vec<Node>, parent: &Node, path: &str) -> Result<Node> {
        let (nulls, raw): (Vec<_>, Vec<_>) = raw.into_iter().partition(|part| part.kind() == Some("null"));
        let variants: Vec<Node> =
            raw.into_iter().map(|part| self.rewrite(part, path)).collect::<Result<_>>()?;
        self.variants_clash |= union::clash(&variants);
        let mut folded = union::fold(keyword, variants, parent, path)?;
        if !nulls.is_empty() {
            folded.fill("nullable", true);
        }
        Ok(folded)
    }

    fn rewrite_children(&mut self, node: &mut Node, path: &str) -> Result<()> {
        if let Some(Value::Object(fields)) = node.get_mut("properties") {
            for (name, field) in fields {
                *field = self.rewrite(keywords(field.take()), &join(path, name))?.into();
            }
        }
        let inner = format!("{path}[*]");

        let mut items = take_all(node, &["prefixItems", "items"]);
        items.retain(|item| item != false);
        if let Some(item) = self.rewrite_alike(items, &inner, "differ in type; use a struct, not a tuple")? {
            node.insert("items".into(), item.into());
        }

        // Kubernetes cannot constrain a map's keys, and it prunes unknown fields where serde denies them.
        let mut values = take_all(node, &["additionalProperties", "unevaluatedProperties"]);
        values.extend(node.remove("patternProperties").map(keywords).unwrap_or_default().into_values());
        values.retain(|value| value != false);
        match self.rewrite_alike(values, &inner, "differ in type from key to key")? {
            Some(value) if value.kind().is_none() => node.fill(PRESERVE, true),
            Some(value) => node.fill("additionalProperties", value),
            None => {}
        }
        Ok(())
    }

    fn rewrite_alike(
        &mut self,
        mut schemas: Vec<Value>,
        path: &str,
        otherwise: &str,
    ) -> Result<Option<Node>> {
        schemas.dedup();
        if schemas.len() > 1 {
            return Err(unfit(path, otherwise));
        }
        schemas.pop().map(|schema| self.rewrite(keywords(schema), path)).transpose()
    }
}

fn take_all(node: &mut Node, keys: &[&str]) -> Vec<Value> {
    let found = keys.iter().filter_map(|key| node.remove(*key));
    found.flat_map(|value| if let Value::Array(many) = value { many } else { vec![value] }).collect()
}

fn declares_type(schema: &Value) -> bool {
    schema.as_object().is_some_and(|node| {
        ["type", "$ref", INT_OR_STRING].iter().any(|key| node.contains_key(*key))
            || ["allOf", "oneOf", "anyOf"].iter().any(|key| node.list(key).iter().any(declares_type))
    })
}

/// Turns keywords into their OpenAPI 3.0 equivalents.
fn respell(node: &mut Node, path: &str) -> Result<()> {
    if let Some(Value::Array(kinds)) = node.get("type").cloned() {
        node.remove("type");
        let (nulls, kinds): (Vec<_>, Vec<_>) = kinds.into_iter().partition(|kind| kind == "null");
        if !nulls.is_empty() {
            node.fill("nullable", true);
        }
        match kinds.as_slice() {
            [kind] => node.fill("type", kind.clone()),
            _ => kinds.iter().for_each(|kind| node.add("anyOf", json!({ "type": kind }))),
        }
    }
    if let Some(constant) = node.remove("const") {
        node.insert("enum".into(), json!([constant]));
    }
    if let Some(example) = take_all(node, &["examples"]).into_iter().next() {
        node.fill("example", example);
    }
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(limit) = node.get(exclusive).filter(|limit| limit.is_number()).cloned() {
            node.extend([(bound.into(), limit), (exclusive.into(), true.into())]);
        }
    }
    if node.get("default") == Some(&Value::Null) {
        node.remove("default");
    }
    // kube writes this for `StructMerge`, but no server knows it.
    if let Some(merge) = node.remove("x-kubernetes-struct-type") {
        node.insert(MAP_TYPE.into(), merge);
    }
    match node.keys().find(|key| key.starts_with("x-kubernetes-") && !EXTENSIONS.contains(&key.as_str())) {
        Some(key) => Err(unfit(path, format_args!("has {key}, which a CRD does not know"))),
        None => Ok(()),
    }
}

/// Kubernetes has two integer formats. Bounds keep out what the Rust type could not decode.
fn mend_integer(node: &mut Node) {
    let format = match node.text("format") {
        Some("int8" | "uint8" | "int16" | "uint16") => "int32",
        Some("uint32") => {
            node.fill("maximum", u32::MAX);
            "int64"
        }
        Some("int" | "uint" | "uint64" | "int128" | "uint128") => "int64",
        _ => return,
    };
    node.insert("format".into(), format.into());
}

fn mend_list(node: &mut Node, path: &str) -> Result<()> {
    let mut items = node.remove("items").map_or_else(|| keywords(json!({ PRESERVE: true })), keywords);
    // The server refuses `uniqueItems`. A set says the same, but apply fails on one of anything else.
    let plain_items = is_scalar(&items) && !items.flag("nullable");
    if node.remove("uniqueItems") == Some(true.into()) && plain_items {
        node.fill(LIST_TYPE, "set");
    }
    match node.text(LIST_TYPE) {
        Some("set") if !plain_items => {
            return Err(unfit(path, "is a set, so its items must be strings, numbers or booleans"));
        }
        Some("map") if items.flag("nullable") => {
            return Err(unfit(path, "is a keyed list, so its items cannot be optional"));
        }
        Some("map") if node.list(LIST_KEYS).is_empty() => {
            return Err(unfit(path, "is a keyed list without keys"));
        }
        Some("map") => {
            for key in node.list(LIST_KEYS).iter().filter_map(Value::as_str) {
                mend_key(&mut items, key).map_err(|why| unfit(path, format!("is keyed by {key}, {why}")))?;
            }
        }
        _ => {}
    }
    node.insert("items".into(), items.into());
    Ok(())
}

fn is_scalar(node: &Node) -> bool {
    !matches!(node.kind(), None | Some("object" | "array"))
}

fn mend_key(items: &mut Node, key: &str) -> Result<(), &'static str> {
    let required = items.requires(key);
    let field = field_mut(items, key).ok_or("which its items lack")?;
    if !is_scalar(field) {
        return Err("which is not a string, a number or a boolean");
    }
    if !required && !field.contains_key("default") {
        return Err("which must be required or have a default");
    }
    field.remove("nullable");
    Ok(())
}

fn mend_object(node: &mut Node, path: &str) -> Result<()> {
    if node.fields().next().is_none() {
        node.remove("properties");
    } else if let Some(values) = node.child("additionalProperties") {
        // A map was flattened among named fields, and Kubernetes takes only one or the other.
        let like_values = |field: &Node| {
            let mut field = field.clone();
            field.remove("description");
            field == *values
        };
        if node.flag(PRESERVE) {
            node.remove("additionalProperties");
        } else if node.fields().all(|(_, field)| like_values(field)) {
            node.remove("properties");
        } else {
            let fix = "give the map a field of its own, or make its values serde_json::Value";
            return Err(unfit(path, format_args!("flattens a map among fields of other types; {fix}")));
        }
    }
    markers::keep_immutable_fields(node);
    Ok(())
}
