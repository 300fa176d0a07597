//! A type's JSON schema, with what only the names of its parts can tell.
//!
//! It is generated twice. The inlined form has every constraint, whereas schemars drops those of a field
//! whose type is a reference. The form with references says which type each part came from.

use schemars::{Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::Value;

use super::{
    builtin,
    node::{Keywords, Node, keywords},
};

pub(super) type Source = fn(&mut SchemaGenerator) -> Schema;

pub(super) fn generate(source: Source) -> Node {
    let generator =
        |inline| SchemaSettings::draft2020_12().with(|s| s.inline_subschemas = inline).into_generator();
    let mut inlined = source(&mut generator(true)).to_value();
    let mut with_references = generator(false);
    let named = source(&mut with_references).to_value();
    annotate(&mut inlined, &named, with_references.definitions());
    keywords(inlined)
}

/// Walks both forms in step.
fn annotate(inlined: &mut Value, named: &Value, definitions: &Node) {
    let (Some(node), Some(named)) = (inlined.as_object_mut(), named.as_object()) else { return };
    if node.contains_key("$ref") {
        return;
    }
    if let Some(inner) = optional(named).filter(|_| optional(node).is_none()) {
        // Inlined, an `Option` of something without a `type`, such as int-or-string, leaves no trace.
        node.fill("nullable", true);
        return annotate(inlined, inner, definitions);
    }
    for (key, part) in node.iter_mut() {
        match (key.as_str(), part, named.get(key)) {
            ("properties" | "patternProperties", Value::Object(fields), Some(named)) => {
                fields.iter_mut().for_each(|(name, field)| annotate(field, &named[name], definitions));
            }
            ("oneOf" | "anyOf" | "allOf" | "prefixItems", Value::Array(parts), Some(named)) => {
                parts.iter_mut().enumerate().for_each(|(i, part)| annotate(part, &named[i], definitions));
            }
            ("items" | "additionalProperties" | "unevaluatedProperties", part, Some(named)) => {
                annotate(part, named, definitions);
            }
            _ => {}
        }
    }
    let name = named.text("$ref").and_then(|reference| reference.rsplit('/').next());
    if let Some((name, definition)) = name.and_then(|name| definitions.get_key_value(name)) {
        builtin::mend(name, node);
        annotate(inlined, definition, definitions);
    }
}

/// The `T` of an `Option<T>` that is written as a union.
fn optional(node: &Node) -> Option<&Value> {
    match node.list("anyOf") {
        [inner, null] if null["type"] == "null" => Some(inner),
        _ => None,
    }
}
