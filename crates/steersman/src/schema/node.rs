//! One level of a schema as JSON, and the names of its keywords.

use serde_json::{Map, Value};

use crate::error::Error;

pub(super) type Node = Map<String, Value>;

pub(super) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(super) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(super) const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
pub(super) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(super) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
pub(super) const RULES: &str = "x-kubernetes-validations";

/// Lenient reading: a keyword that is absent, or of another type, is empty.
pub(super) trait Keywords {
    fn flag(&self, key: &str) -> bool;
    fn text(&self, key: &str) -> Option<&str>;
    fn list(&self, key: &str) -> &[Value];
    fn child(&self, key: &str) -> Option<&Node>;
    fn fields(&self) -> impl Iterator<Item = (&String, &Node)>;
    fn field(&self, name: &str) -> Option<&Node>;
    fn requires(&self, name: &str) -> bool;
    /// The `type`, `int-or-string`, or `None` where any value goes.
    fn kind(&self) -> Option<&str>;
    /// Sets a keyword, unless it is set.
    fn fill(&mut self, key: &str, value: impl Into<Value>);
    /// Adds to a list, unless it has the item.
    fn add(&mut self, key: &str, item: Value);
}

impl Keywords for Node {
    fn flag(&self, key: &str) -> bool {
        self.get(key) == Some(&Value::Bool(true))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    fn list(&self, key: &str) -> &[Value] {
        self.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn child(&self, key: &str) -> Option<&Node> {
        self.get(key)?.as_object()
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.child("properties").into_iter().flatten().filter_map(|(name, v)| Some((name, v.as_object()?)))
    }

    fn field(&self, name: &str) -> Option<&Node> {
        self.child("properties")?.child(name)
    }

    fn requires(&self, name: &str) -> bool {
        self.list("required").iter().any(|required| required == name)
    }

    fn kind(&self) -> Option<&str> {
        if self.flag(INT_OR_STRING) { Some("int-or-string") } else { self.text("type") }
    }

    fn fill(&mut self, key: &str, value: impl Into<Value>) {
        self.entry(key).or_insert_with(|| value.into());
    }

    fn add(&mut self, key: &str, item: Value) {
        if let Value::Array(items) = self.entry(key).or_insert(Value::Array(Vec::new()))
            && !items.contains(&item)
        {
            items.push(item);
        }
    }
}

/// The keywords of a schema. `true`, which allows anything, has none.
pub(super) fn keywords(schema: Value) -> Node {
    if let Value::Object(node) = schema { node } else { Node::new() }
}

pub(super) fn field_mut<'a>(node: &'a mut Node, name: &str) -> Option<&'a mut Node> {
    node.get_mut("properties")?.get_mut(name)?.as_object_mut()
}

pub(super) fn unrequire(node: &mut Node, name: &str) {
    let others = node.list("required").iter().filter(|required| *required != name);
    match Vec::from_iter(others.cloned()) {
        others if others.is_empty() => node.remove("required"),
        others => node.insert("required".into(), others.into()),
    };
}

/// Makes `node` demand what `other` does too. Where both set a plain keyword, `node` wins.
pub(super) fn combine(node: &mut Node, other: Node) {
    for (key, value) in other {
        match (key.as_str(), node.get_mut(&key), value) {
            ("properties", Some(Value::Object(fields)), Value::Object(more)) => {
                more.into_iter().for_each(|(name, field)| fields.fill(&name, field));
            }
            ("required" | "allOf" | RULES, Some(_), Value::Array(more)) => {
                more.into_iter().for_each(|item| node.add(&key, item));
            }
            ("oneOf" | "anyOf" | "not", Some(_), value) => {
                node.add("allOf", Node::from_iter([(key, value)]).into());
            }
            (_, _, value) => node.fill(&key, value),
        }
    }
}

/// The path of a field. That of the whole object is empty, and items and map values end in `[*]`.
pub(super) fn join(path: &str, field: &str) -> String {
    if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") }
}

/// The error for a shape that Kubernetes cannot hold.
pub(super) fn unfit(path: &str, why: impl std::fmt::Display) -> Error {
    Error::usage(format!("{} {why}", if path.is_empty() { "the top level" } else { path }))
}
