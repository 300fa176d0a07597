//! Reading and changing objects that may have any shape, without panicking.

use serde_json::{Map, Value};

pub(crate) trait Json {
    /// The string here, or an empty one.
    fn text(&self) -> &str;
    /// The list here, or an empty one.
    fn items(&self) -> &[Value];
    fn has(&self, text: &str) -> bool;
    fn meta(&self, field: &str) -> &Value;
    /// Stores `value`, replacing whatever is in the way. Null removes the field.
    fn put(&mut self, path: &[&str], value: impl Into<Value>);
    /// Stores `value` unless the field is set.
    fn fill(&mut self, path: &[&str], value: impl Into<Value>);
    fn at(&self, path: &[&str]) -> &Value;
    fn take_field(&mut self, field: &str) -> Value;

    fn put_meta(&mut self, field: &str, value: impl Into<Value>) {
        self.put(&["metadata", field], value);
    }

    fn name(&self) -> &str {
        self.meta("name").text()
    }

    fn is_deleting(&self) -> bool {
        !self.meta("deletionTimestamp").is_null()
    }
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn has(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    fn meta(&self, field: &str) -> &Value {
        &self["metadata"][field]
    }

    fn put(&mut self, path: &[&str], value: impl Into<Value>) {
        store(self, path, value.into());
    }

    fn fill(&mut self, path: &[&str], value: impl Into<Value>) {
        if self.at(path).is_null() {
            self.put(path, value);
        }
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(self, |value, field| &value[*field])
    }

    fn take_field(&mut self, field: &str) -> Value {
        self.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
    }
}

fn store(target: &mut Value, path: &[&str], value: Value) {
    match path {
        [] => *target = value,
        [field] if value.is_null() => drop(target.take_field(field)),
        [field, rest @ ..] if value.is_null() => {
            if let Some(inner) = target.get_mut(*field) {
                store(inner, rest, value);
            }
        }
        [field, rest @ ..] => {
            if !target.is_object() {
                *target = Value::Object(Map::new());
            }
            store(&mut target[*field], rest, value);
        }
    }
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn items_mut<'a>(
    value: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Whether two objects agree in every top-level field but those in `except`.
pub(crate) fn same_except(a: &Value, b: &Value, except: &[&str]) -> bool {
    let covers = |a, b: &Value| {
        entries(a).all(|(field, value)| except.contains(&field.as_str()) || b.get(field) == Some(value))
    };
    covers(a, b) && covers(b, a)
}

/// The fields of a simple JSON path such as `.spec.replicas`.
pub(crate) fn dotted(path: &str) -> Vec<&str> {
    path.split('.').filter(|field| !field.is_empty()).collect()
}

/// A time as Kubernetes writes it, this many seconds from now.
pub(crate) fn time_in(seconds: i64) -> String {
    let second = jiff::Timestamp::now().as_second().saturating_add(seconds);
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX).to_string()
}

pub(crate) fn new_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
