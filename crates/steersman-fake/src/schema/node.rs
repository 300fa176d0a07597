//! A custom resource's OpenAPI schema, parsed.

use std::{collections::BTreeMap, sync::Arc};

use regex::Regex;
use serde_json::Value;

use super::cel::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Any,
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

impl Kind {
    const NAMED: [(&str, Self); 6] = [
        ("array", Self::Array),
        ("boolean", Self::Boolean),
        ("integer", Self::Integer),
        ("number", Self::Number),
        ("object", Self::Object),
        ("string", Self::String),
    ];

    pub(super) fn names() -> Vec<Value> {
        Self::NAMED.iter().map(|named| named.0.into()).collect()
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMED.iter().find(|named| named.1 == self).map_or("", |named| named.0)
    }

    pub(super) fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ListType {
    #[default]
    Atomic,
    Set,
    Map,
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub(super) kind: Kind,
    pub(super) format: String,
    pub(super) nullable: bool,
    pub(super) int_or_string: bool,
    pub(super) default: Option<Value>,
    pub(super) properties: BTreeMap<String, Node>,
    /// `additionalProperties: true` is a schema that takes anything.
    pub(super) additional: Option<Box<Node>>,
    pub(super) items: Option<Box<Node>>,
    pub(super) preserves_unknown: bool,
    /// Whether this schema or one around it preserves unknown fields, which is what apply goes by.
    pub(super) open: bool,
    /// The root, or an embedded resource.
    pub(super) resource: bool,
    pub(super) atomic_map: bool,
    pub(super) list_type: ListType,
    pub(super) list_keys: Vec<String>,
    /// Filled in only for validation.
    pub(super) checks: Option<Box<Checks>>,
}

/// What a schema demands of a value beyond its type.
#[derive(Debug, Default)]
pub(super) struct Checks {
    pub(super) required: Vec<String>,
    pub(super) allowed: Vec<Value>,
    pub(super) minimum: Option<Bound>,
    pub(super) maximum: Option<Bound>,
    pub(super) multiple_of: Option<f64>,
    pub(super) length: Limits,
    pub(super) items: Limits,
    pub(super) properties: Limits,
    pub(super) pattern: Option<(String, Arc<Regex>)>,
    pub(super) all_of: Vec<Node>,
    pub(super) any_of: Vec<Node>,
    pub(super) one_of: Vec<Node>,
    pub(super) not: Option<Node>,
    pub(super) rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    pub(super) value: f64,
    pub(super) exclusive: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub(super) min: Option<usize>,
    pub(super) max: Option<usize>,
}

impl Node {
    pub(super) fn root(schema: &Value) -> Self {
        Self { resource: true, ..Self::parse(schema, false) }
    }

    /// Reads the structure and leaves out the checks. What is malformed counts as absent.
    pub(super) fn parse(schema: &Value, open: bool) -> Self {
        let preserves_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true;
        let mut node = Self { preserves_unknown, open: open || preserves_unknown, ..Self::default() };
        let open = node.open;
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "type" => {
                    node.kind =
                        Kind::NAMED.iter().find(|named| value == named.0).map_or(Kind::Any, |named| named.1)
                }
                "format" => node.format = value.as_str().unwrap_or_default().into(),
                "nullable" => node.nullable = value == true,
                "default" if !value.is_null() => node.default = Some(value.clone()),
                "properties" => {
                    let properties = value.as_object().into_iter().flatten();
                    node.properties =
                        properties.map(|(name, schema)| (name.clone(), Self::parse(schema, open))).collect();
                }
                "additionalProperties" if value == true => {
                    node.additional = Some(Box::new(Self { nullable: true, ..Self::default() }));
                }
                "additionalProperties" if value.is_object() => {
                    node.additional = Some(Box::new(Self::parse(value, open)))
                }
                "items" if value.is_object() => node.items = Some(Box::new(Self::parse(value, open))),
                "x-kubernetes-int-or-string" => node.int_or_string = value == true,
                "x-kubernetes-embedded-resource" => node.resource = value == true,
                "x-kubernetes-map-type" => node.atomic_map = value == "atomic",
                "x-kubernetes-list-type" if value == "set" => node.list_type = ListType::Set,
                "x-kubernetes-list-type" if value == "map" => node.list_type = ListType::Map,
                "x-kubernetes-list-map-keys" => node.list_keys = strings(value),
                _ => {}
            }
        }
        node
    }

    /// The schema of the value under this key.
    pub(super) fn child(&self, key: &str) -> Option<&Self> {
        self.properties.get(key).or(self.additional.as_deref())
    }

    /// Whether the key is one that every resource has, whatever its schema says.
    pub(super) fn is_implied(&self, key: &str) -> bool {
        self.resource && matches!(key, "apiVersion" | "kind" | "metadata")
    }

    /// The key fields of an item of this list.
    pub(super) fn key_of(&self, item: &Value) -> Value {
        Value::Object(
            self.list_keys.iter().filter_map(|key| Some((key.clone(), item.get(key)?.clone()))).collect(),
        )
    }
}

pub(super) fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
}
