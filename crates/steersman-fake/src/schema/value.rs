//! JSON values as Go sees them.

use std::fmt::{self, Write};

use serde_json::{Map, Value};

pub(crate) type Object = Map<String, Value>;

/// Equality in which 1 and 1.0 are the same number.
pub(crate) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// The value as an integer, if it is a number without a fraction.
pub(crate) fn whole(value: &Value) -> Option<i64> {
    const EXACT: f64 = (1u64 << 53) as f64;
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() < EXACT;
    value.as_i64().or_else(|| value.as_f64().filter(exact).map(|number| number as i64))
}

/// The JSON that Go writes: sorted keys, whole numbers without a point, and HTML escaped.
pub(crate) fn go_json(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    drop_zero_fractions(&mut value);
    let mut out = String::new();
    for character in value.to_string().chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => _ = write!(out, "\\u{:04x}", u32::from(character)),
            _ => out.push(character),
        }
    }
    out
}

pub(crate) fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        _ => {
            if let Some(number) = whole(value) {
                *value = number.into();
            }
        }
    }
}

/// What Go's `%v` prints for a float.
pub(crate) fn go_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let parts =
        scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    match parts {
        Some((digits, power)) if !(-4..21).contains(&power) => format!("{digits}e{power:+03}"),
        _ => number.to_string(),
    }
}

/// What Go's `%v` prints.
pub(crate) fn go_print(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(" ");
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", join(items.iter().map(go_print).collect())),
        Value::Object(fields) => {
            format!(
                "map[{}]",
                join(fields.iter().map(|(key, value)| format!("{key}:{}", go_print(value))).collect())
            )
        }
        _ => go_json(value),
    }
}

/// The way from an object's root to a value. It costs nothing until it is printed.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    /// `parent.name`
    Field(&'a Path<'a>, &'a str),
    /// `parent[name]`
    Key(&'a Path<'a>, &'a str),
    /// `parent[3]`
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Key(parent, name) => write!(f, "{parent}[{name}]"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
