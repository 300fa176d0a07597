//! Label and field selectors.

use serde_json::Value;

use crate::{
    json::{Json, dotted, entries},
    metadata::{label_value_errors, qualified_name_errors},
    resource::Resource,
    status::{Failure, Result},
};

#[derive(Default)]
pub(crate) struct Selector {
    labels: Vec<(String, Test)>,
    /// The path, the value, and whether the two must be equal.
    fields: Vec<(String, String, bool)>,
}

enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists(bool),
    Compare(std::cmp::Ordering, i64),
}

impl Selector {
    pub(crate) fn parse(labels: &str, fields: &str, resource: &Resource) -> Result<Self> {
        let mut selector = Self::default();
        if !labels.trim().is_empty() {
            let mut depth = 0;
            let terms = labels.split(|c| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                c == ',' && depth == 0
            });
            for term in terms {
                let refusal = || Failure::bad_request(format_args!("unable to parse requirement: {term:?}"));
                selector.labels.push(requirement(term.trim()).filter(is_valid).ok_or_else(refusal)?);
            }
        }
        let mut escaped = false;
        let terms = fields.split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        for term in terms.filter(|term| !term.is_empty()) {
            let (path, value) = term.split_once('=').ok_or_else(|| {
                Failure::bad_request(format_args!("invalid selector: '{fields}'; can't understand '{term}'"))
            })?;
            let (path, equal) = path.strip_suffix('!').map_or((path, true), |path| (path, false));
            let known = ["metadata.name", "metadata.namespace"].contains(&path);
            if !known && !resource.selectable.iter().any(|field| field == path) {
                return Err(Failure::bad_request(format_args!("field label not supported: {path}")));
            }
            let value = value.strip_prefix('=').unwrap_or(value);
            let value = value.replace("\\,", ",").replace("\\=", "=").replace("\\\\", "\\");
            let path = if resource.built_in_kind() == "Job" {
                path.replace("successful", "succeeded")
            } else {
                path.into()
            };
            selector.fields.push((path, value, equal));
        }
        Ok(selector)
    }

    /// From a `LabelSelector` object. A missing one selects everything.
    pub(crate) fn of_labels(selector: &Value) -> Self {
        let equal = entries(&selector["matchLabels"])
            .map(|(key, value)| (key.clone(), Test::In(vec![value.text().into()])));
        let expressions = selector["matchExpressions"].items().iter().map(|expression| {
            let values = expression["values"].items().iter().map(|value| value.text().into()).collect();
            let test = match expression["operator"].text() {
                "Exists" => Test::Exists(true),
                "DoesNotExist" => Test::Exists(false),
                "NotIn" => Test::NotIn(values),
                _ => Test::In(values),
            };
            (expression["key"].text().into(), test)
        });
        Self { labels: equal.chain(expressions).collect(), fields: Vec::new() }
    }

    /// The labels' part, as a query would spell it.
    pub(crate) fn labels_text(&self) -> String {
        let terms = self.labels.iter().map(|(key, test)| match test {
            Test::In(values) if values.len() == 1 => format!("{key}={}", values.concat()),
            Test::In(values) => format!("{key} in ({})", values.join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Test::Exists(wanted) => format!("{}{key}", if *wanted { "" } else { "!" }),
            Test::Compare(order, bound) => format!("{key}{}{bound}", if order.is_lt() { '<' } else { '>' }),
        });
        terms.collect::<Vec<_>>().join(",")
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    /// The one name that is selected, which RBAC treats as the request's.
    pub(crate) fn name(&self) -> Option<&str> {
        self.fields.iter().find(|(path, _, equal)| path == "metadata.name" && *equal).map(|field| &*field.1)
    }

    pub(crate) fn matches(&self, object: &Value) -> bool {
        let label = |(key, test): &(String, Test)| {
            let value = object.meta("labels")[key].as_str();
            let among = |values: &[String]| values.iter().any(|candidate| Some(candidate.as_str()) == value);
            match test {
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists(wanted) => value.is_some() == *wanted,
                Test::Compare(order, bound) => {
                    value.and_then(|value| value.parse::<i64>().ok()).is_some_and(|n| n.cmp(bound) == *order)
                }
            }
        };
        let field = |(path, wanted, equal): &(String, String, bool)| {
            let found = match (object.at(&dotted(path)), path.as_str()) {
                (Value::String(text), _) => text.clone(),
                (Value::Null, "spec.unschedulable" | "spec.hostNetwork") => "false".into(),
                (Value::Null, "status.replicas" | "status.succeeded") => "0".into(),
                (Value::Null, _) => String::new(),
                (other, _) => other.to_string(),
            };
            (found == *wanted) == *equal
        };
        self.labels.iter().all(label) && self.fields.iter().all(field)
    }
}

fn requirement(term: &str) -> Option<(String, Test)> {
    if let Some(key) = term.strip_prefix('!') {
        return Some((key.trim().into(), Test::Exists(false)));
    }
    let (key, rest) = term.split_at(term.find([' ', '=', '!', '<', '>']).unwrap_or(term.len()));
    let rest = rest.trim();
    let operator =
        ["==", "=", "!=", "<", ">", "in", "notin", ""].into_iter().find(|op| rest.starts_with(op))?;
    let operand = rest[operator.len()..].trim();
    let set = || {
        let values = operand.strip_prefix('(')?.strip_suffix(')')?;
        Some(values.split(',').map(|value| value.trim().into()).collect())
    };
    let test = match operator {
        "=" | "==" => Test::In(vec![operand.into()]),
        "!=" => Test::NotIn(vec![operand.into()]),
        "<" => Test::Compare(std::cmp::Ordering::Less, operand.parse().ok()?),
        ">" => Test::Compare(std::cmp::Ordering::Greater, operand.parse().ok()?),
        "in" => Test::In(set()?),
        "notin" => Test::NotIn(set()?),
        _ => operand.is_empty().then_some(Test::Exists(true))?,
    };
    Some((key.into(), test))
}

fn is_valid((key, test): &(String, Test)) -> bool {
    let values = match test {
        Test::In(values) | Test::NotIn(values) => values.as_slice(),
        _ => &[],
    };
    qualified_name_errors(key).is_empty() && values.iter().all(|value| label_value_errors(value).is_empty())
}
