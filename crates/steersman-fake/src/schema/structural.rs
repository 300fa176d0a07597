//! A custom resource's schema: compiling it, and pruning and defaulting by it.

use std::{collections::HashMap, sync::Arc};

use regex::Regex;
use serde_json::Value;
use steersman_wire::Schema;

use super::{
    Cause, built_in,
    cel::Rule,
    node::{Bound, Checks, Kind, Limits, ListType, Node, strings},
    validate,
    value::{Path, drop_zero_fractions},
};

/// The compiled schema of one version of a custom resource.
#[derive(Debug)]
pub(crate) struct Structural {
    root: Node,
    has_rules: bool,
}

impl Structural {
    /// Fails if the schema is not structural, or has a bad pattern, default or rule. The causes' fields
    /// start at `openAPIV3Schema`. Rules are parsed, but their types and cost are not checked.
    pub(crate) fn compile(open_api_v3_schema: &Value) -> Result<Self, Vec<Cause>> {
        let mut root = Node::root(open_api_v3_schema);
        let mut compiler = Compiler::default();
        let path = Path::Field(&Path::Root, "openAPIV3Schema");
        compiler.node(&mut root, open_api_v3_schema, &path, Some("at the root"));
        if !matches!(root.kind, Kind::Object | Kind::Any) {
            let kind = root.kind.name().into();
            compiler.causes.push(Cause::invalid(
                Path::Field(&path, "type"),
                &kind,
                "must be object at the root",
            ));
        }
        if compiler.causes.is_empty() {
            Ok(Self { root, has_rules: compiler.has_rules })
        } else {
            Err(compiler.causes)
        }
    }

    /// What decoding does: drops unknown fields and returns their paths, drops nulls where the schema
    /// allows none and has no default, and normalizes well-formed metadata.
    ///
    /// The real server does not do this between an apply's merge and validation, so a null that the
    /// merge leaves is refused.
    pub(crate) fn prune(&self, object: &mut Value) -> Vec<String> {
        let mut unknown = Vec::new();
        drop_zero_fractions(object);
        prune(&self.root, object, false, &Path::Root, &mut unknown);
        unknown.sort_by(|a, b| (!a.starts_with("metadata."), a).cmp(&(!b.starts_with("metadata."), b)));
        unknown
    }

    /// Fills in defaults.
    pub(crate) fn default(&self, object: &mut Value) {
        default(&self.root, object);
    }

    /// Why the object is invalid. Values that are the same in `old` are let through, but for transition rules.
    pub(crate) fn validate(&self, new: &Value, old: Option<&Value>) -> Vec<Cause> {
        validate::object(&self.root, self.has_rules, new, old)
    }
}

fn prune(node: &Node, value: &mut Value, preserve: bool, path: &Path, unknown: &mut Vec<String>) {
    let preserve = preserve || node.preserves_unknown;
    match value {
        Value::Object(fields) => fields.retain(|key, value| {
            let path = Path::Field(path, key);
            if node.is_implied(key) {
                if key == "metadata" {
                    unknown
                        .extend(built_in::normalize(Schema::OBJECT_META, value, &path).unwrap_or_default());
                }
            } else if let Some(child) = node.child(key) {
                prune(child, value, false, &path, unknown);
                return !value.is_null() || child.nullable || child.default.is_some();
            } else if !preserve {
                unknown.push(path.to_string());
                return false;
            }
            true
        }),
        Value::Array(items) => {
            let nothing = Node::default();
            let schema = node.items.as_deref().unwrap_or(&nothing);
            for (index, item) in items.iter_mut().enumerate() {
                prune(schema, item, preserve, &Path::Index(path, index), unknown);
            }
        }
        _ => {}
    }
}

fn default(node: &Node, value: &mut Value) {
    if let Some(fallback) = node.default.as_ref().filter(|_| value.is_null() && !node.nullable) {
        *value = fallback.clone();
    }
    match value {
        Value::Object(fields) => {
            for (name, property) in &node.properties {
                if let Some(fallback) = &property.default {
                    fields.entry(name).or_insert_with(|| fallback.clone());
                }
            }
            for (key, value) in fields {
                if let Some(child) = node.child(key) {
                    default(child, value);
                }
            }
        }
        Value::Array(items) => {
            if let Some(schema) = &node.items {
                items.iter_mut().for_each(|item| default(schema, item));
            }
        }
        _ => {}
    }
}

#[derive(Default)]
struct Compiler {
    causes: Vec<Cause>,
    /// Generated schemas repeat the pattern of a quantity dozens of times.
    patterns: HashMap<String, Arc<Regex>>,
    has_rules: bool,
}

impl Compiler {
    /// `place` words the demand for a type. It is `None` under `allOf` and its like, which need none.
    fn node(&mut self, node: &mut Node, schema: &Value, path: &Path, place: Option<&str>) {
        let fields = place.map(|_| "for specified object fields");
        for (name, property) in &mut node.properties {
            let path = Path::Key(&Path::Field(path, "properties"), name);
            self.node(property, &schema["properties"][name], &path, fields);
        }
        if let Some(values) = node.additional.as_mut().filter(|_| schema["additionalProperties"].is_object())
        {
            self.node(
                values,
                &schema["additionalProperties"],
                &Path::Field(path, "additionalProperties"),
                fields,
            );
        }
        if let Some(items) = &mut node.items {
            let place = place.map(|_| "for specified array items");
            self.node(items, &schema["items"], &Path::Field(path, "items"), place);
        }
        node.checks = self.checks(schema, path);
        if let Some(place) = place {
            self.structure(node, schema, path, place);
            self.list(node, path);
        }
        if let Some(mut value) = node.default.clone() {
            default(node, &mut value);
            validate::value(node, &value, None, &Path::Field(path, "default"), &mut self.causes);
        }
    }

    fn structure(&mut self, node: &Node, schema: &Value, path: &Path, place: &str) {
        let at = |keyword| Path::Field(path, keyword);
        match (node.kind, &schema["type"]) {
            (Kind::Any, named @ Value::String(name)) if !name.is_empty() => {
                self.causes.push(Cause::unsupported(at("type"), named, &Kind::names()));
            }
            (Kind::Any, _) if !node.int_or_string && !node.preserves_unknown => {
                self.causes.push(Cause::required(at("type"), &format!("must not be empty {place}")));
            }
            (Kind::Array, _) if node.items.is_none() => {
                self.causes.push(Cause::required(at("items"), "must be specified"))
            }
            _ => {}
        }
        let mut forbid = |keyword, detail| self.causes.push(Cause::forbidden(at(keyword), detail));
        if !node.properties.is_empty()
            && schema.get("additionalProperties").is_some_and(|value| value != true)
        {
            forbid("additionalProperties", "additionalProperties and properties are mutual exclusive");
        }
        if schema["uniqueItems"] == true {
            forbid(
                "uniqueItems",
                "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
            );
        }
        if schema.get("$ref").is_some() {
            forbid("$ref", "$ref is not supported");
        }
    }

    fn list(&mut self, node: &Node, path: &Path) {
        let Some(items) = node.items.as_deref().filter(|_| node.list_type == ListType::Map) else { return };
        let keys = Path::Field(path, "x-kubernetes-list-map-keys");
        if node.list_keys.is_empty() {
            self.causes.push(Cause::required(keys, "must not be empty if x-kubernetes-list-type is map"));
        }
        for key in &node.list_keys {
            let required = items.checks.as_ref().is_some_and(|checks| checks.required.contains(key));
            match items.properties.get(key) {
                None => {
                    let detail = "entries must all be names of item properties";
                    self.causes.push(Cause::invalid(keys, &node.list_keys.clone().into(), detail));
                }
                Some(property) if !required && property.default.is_none() => self.causes.push(Cause::required(
                    format_args!("{path}.items.properties[{key}].default"),
                    "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required property",
                )),
                Some(_) => {}
            }
        }
    }

    fn checks(&mut self, schema: &Value, path: &Path) -> Option<Box<Checks>> {
        // Most schemas have no checks, and get no allocation.
        let mut checks: Option<Box<Checks>> = None;
        for (keyword, value) in schema.as_object()? {
            let path = Path::Field(path, keyword);
            let count = || value.as_u64().and_then(|count| usize::try_from(count).ok());
            let bound =
                |flag: &str| value.as_f64().map(|value| Bound { value, exclusive: schema[flag] == true });
            let limit = |limits: &mut Limits| {
                *(if keyword.starts_with("min") { &mut limits.min } else { &mut limits.max }) = count();
            };
            match keyword.as_str() {
                "required" => checks.get_or_insert_default().required = strings(value),
                "enum" => {
                    checks.get_or_insert_default().allowed = value.as_array().cloned().unwrap_or_default()
                }
                "minimum" => checks.get_or_insert_default().minimum = bound("exclusiveMinimum"),
                "maximum" => checks.get_or_insert_default().maximum = bound("exclusiveMaximum"),
                "multipleOf" => checks.get_or_insert_default().multiple_of = value.as_f64(),
                "minLength" | "maxLength" => limit(&mut checks.get_or_insert_default().length),
                "minItems" | "maxItems" => limit(&mut checks.get_or_insert_default().items),
                "minProperties" | "maxProperties" => limit(&mut checks.get_or_insert_default().properties),
                "pattern" => checks.get_or_insert_default().pattern = self.pattern(value, &path),
                "allOf" => checks.get_or_insert_default().all_of = self.branches(value, &path),
                "anyOf" => checks.get_or_insert_default().any_of = self.branches(value, &path),
                "oneOf" => checks.get_or_insert_default().one_of = self.branches(value, &path),
                "not" if value.is_object() => {
                    checks.get_or_insert_default().not = Some(self.branch(value, &path))
                }
                "x-kubernetes-validations" => checks.get_or_insert_default().rules = self.rules(value, &path),
                _ => {}
            }
        }
        checks
    }

    fn branches(&mut self, schemas: &Value, path: &Path) -> Vec<Node> {
        let schemas = schemas.as_array().into_iter().flatten().enumerate();
        schemas.map(|(index, schema)| self.branch(schema, &Path::Index(path, index))).collect()
    }

    fn branch(&mut self, schema: &Value, path: &Path) -> Node {
        let mut node = Node::parse(schema, false);
        self.node(&mut node, schema, path, None);
        node
    }

    fn rules(&mut self, rules: &Value, path: &Path) -> Vec<Rule> {
        let rules = rules.as_array().into_iter().flatten().enumerate();
        let compiled = rules.map(|(index, rule)| Rule::compile(rule, &Path::Index(path, index)));
        let rules: Vec<_> =
            compiled.filter_map(|rule| rule.map_err(|cause| self.causes.push(cause)).ok()).collect();
        self.has_rules |= !rules.is_empty();
        rules
    }

    fn pattern(&mut self, pattern: &Value, path: &Path) -> Option<(String, Arc<Regex>)> {
        let text = pattern.as_str()?;
        if !self.patterns.contains_key(text) {
            match Regex::new(&super::formats::from_go_syntax(text)) {
                Ok(regex) => _ = self.patterns.insert(text.into(), Arc::new(regex)),
                Err(error) => {
                    let detail = format!("must be a valid regular expression, but isn't: {error}");
                    self.causes.push(Cause::invalid(path, pattern, &detail));
                }
            }
        }
        Some((text.into(), self.patterns.get(text)?.clone()))
    }
}
