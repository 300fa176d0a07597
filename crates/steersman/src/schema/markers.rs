//! The markers of controller-gen that neither kube nor schemars has.

use kube::core::Rule;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::node::{Keywords, Node, PRESERVE, RULES};

const CEL_RESERVED: &[&str] = &[
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

/// A rule for a field that cannot change. An optional one may be set later, but then not removed.
///
/// Use it as `#[x_kube(validation = schema::immutable())]`. Removing the struct around the field is still
/// allowed, if that is optional.
pub fn immutable() -> Rule {
    Rule::new("self == oldSelf").message("field is immutable")
}

/// A rule for a struct that has exactly one of these fields set, named as in JSON.
pub fn exactly_one_of(fields: &[&str]) -> Rule {
    count_rule(fields, "== 1", "exactly")
}

/// A rule for a struct that has at most one of these fields set, named as in JSON.
pub fn at_most_one_of(fields: &[&str]) -> Rule {
    count_rule(fields, "<= 1", "at most")
}

/// A rule for a struct that has at least one of these fields set, named as in JSON.
pub fn at_least_one_of(fields: &[&str]) -> Rule {
    count_rule(fields, ">= 1", "at least")
}

/// The schema of a field that the server stores unchecked, for `#[schemars(schema_with = "…")]`.
///
/// It is the way to hold a recursive type. An object whose field does not fit the Rust type fails to decode.
/// The field is required, even as an `Option`, unless it also has `#[serde(default)]`.
pub fn schemaless(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ PRESERVE: true })
}

fn count_rule(fields: &[&str], test: &str, bound: &str) -> Rule {
    let terms = fields.iter().map(|field| format!("(has(self.{}) ? 1 : 0)", cel_name(field)));
    let count = terms.reduce(|sum, term| format!("{sum} + {term}")).unwrap_or_else(|| "0".into());
    Rule::new(format!("{count} {test}"))
        .message(&*format!("{bound} one of {} must be set", fields.join(", ")))
}

/// A field's own rule does not run once the field is gone, so its parent has to forbid that.
pub(super) fn keep_immutable_fields(parent: &mut Node) {
    let marker = json!(immutable());
    let rules: Vec<Value> = (parent.fields())
        .filter(|(name, field)| field.list(RULES).contains(&marker) && !parent.requires(name))
        .map(|(name, _)| {
            let rule = Rule::new(format!("!has(oldSelf.{0}) || has(self.{0})", cel_name(name)));
            json!(rule.message(&*format!("field {name} is immutable once set")))
        })
        .collect();
    rules.into_iter().for_each(|rule| parent.add(RULES, rule));
}

/// How Kubernetes spells a field's name in CEL.
fn cel_name(field: &str) -> String {
    if CEL_RESERVED.contains(&field) {
        return format!("__{field}__");
    }
    let escapes = [("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__")];
    escapes.iter().fold(field.to_owned(), |name, (from, to)| name.replace(from, to))
}
