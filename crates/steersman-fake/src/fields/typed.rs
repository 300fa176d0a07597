//! Reading an object by its type: whether it fits, which fields it sets, and how two of them differ.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::set::{Set, field, spell};
use crate::schema::{
    Form, Scalar, Type,
    value::{Object, go_json, go_print, same},
};

/// The step that leads to an item of a keyed list or a set.
pub(super) fn step(list: Type, item: &Value) -> Result<String, String> {
    let keys = list.list_keys();
    let problem = match (keys.is_empty(), item) {
        (true, Value::Object(_)) => "associative list without keys has an element that's a map type",
        (true, Value::Array(_)) => "not supported: associative list with lists as elements",
        (true, Value::Null) => "associative list without keys has an element that's an explicit null",
        (true, _) => return Ok(format!("v:{}", go_json(item))),
        (false, Value::Object(fields)) => {
            let value = |key: &str| fields.get(key).cloned().or_else(|| list.item().key_default(key));
            let found: Object =
                keys.iter().filter_map(|key| Some(((*key).to_owned(), value(key)?))).collect();
            if !found.is_empty() {
                return Ok(format!("k:{}", go_json(&found.into())));
            }
            let keys = keys.iter().map(|key| format!("{key:?}")).collect::<Vec<_>>().join(" ");
            return Err(format!(
                "associative list with keys has an element that omits all key fields [{keys}] \
                 (and doesn't have default values for any key fields)"
            ));
        }
        (false, Value::Null) => "associative list with keys may not have a null element",
        (false, _) => "associative list with keys may not have non-map elements",
    };
    Err(problem.into())
}

/// The items of a checked list, each with its step.
pub(super) fn stepped<'v>(list: Type, value: Option<&'v Value>) -> Vec<(String, &'v Value)> {
    let items = value.and_then(Value::as_array).into_iter().flatten();
    items.map(|item| (step(list, item).unwrap_or_default(), item)).collect()
}

/// Fails with all that keeps the value from being merged as this type.
pub(super) fn check(of: Type, value: &Value, allow_duplicates: bool) -> Result<(), String> {
    let lines = |problems: Vec<(String, String)>| -> Vec<_> {
        problems
            .into_iter()
            .map(|(path, text)| if path.is_empty() { text } else { format!("{path}: {text}") })
            .collect()
    };
    match &lines(problems(of, value, allow_duplicates))[..] {
        [] => Ok(()),
        [only] => Err(only.clone()),
        several => Err(format!("errors:\n  {}", several.join("\n  "))),
    }
}

fn problems(of: Type, value: &Value, allow_duplicates: bool) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let under = |of, value, step: &dyn Fn() -> String| {
        let inner = problems(of, value, allow_duplicates).into_iter();
        inner.map(|(path, text)| (step() + &path, text)).collect::<Vec<_>>()
    };
    let expected =
        |what: &str| vec![(String::new(), format!("expected {what}, got &{{{}}}", go_print(value)))];
    match (of.form(value), value) {
        (_, Value::Null)
        | (Form::Scalar(Scalar::String | Scalar::Any), Value::String(_))
        | (Form::Scalar(Scalar::Number | Scalar::Any), Value::Number(_))
        | (Form::Scalar(Scalar::Boolean | Scalar::Any), Value::Bool(_)) => {}
        (Form::Map { .. }, Value::Object(fields)) => {
            for (key, value) in fields {
                let Some(child) = of.declared(key) else {
                    found.push((format!(".{key}"), "field not declared in schema".into()));
                    break;
                };
                found.extend(under(child, value, &|| format!(".{key}")));
            }
        }
        (Form::List { atomic: true }, Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                found.extend(under(of.item(), item, &|| format!("[{index}]")));
            }
        }
        (Form::List { .. }, Value::Array(items)) => {
            let mut seen = HashSet::new();
            for (index, item) in items.iter().enumerate() {
                let step = match step(of, item) {
                    Ok(step) => step,
                    Err(problem) => {
                        found.push((String::new(), format!("element {index}: {problem}")));
                        break;
                    }
                };
                if !allow_duplicates && !seen.insert(step.clone()) {
                    found.push((String::new(), format!("duplicate entries for key {}", spell(&step))));
                }
                found.extend(under(of.item(), item, &|| spell(&step)));
            }
        }
        (Form::Map { .. }, _) => return expected("map"),
        (Form::List { .. }, _) => return expected("list"),
        (Form::Scalar(Scalar::Any), _) => return expected("any scalar"),
        (Form::Scalar(Scalar::Boolean), _) => return expected("boolean"),
        (Form::Scalar(Scalar::String), _) => {
            found.push((
                String::new(),
                format!("expected string, got &value.valueUnstructured{{Value:{}}}", go_json(value)),
            ));
        }
        (Form::Scalar(Scalar::Number), _) => {
            let go_type = match value {
                Value::Bool(_) => "bool",
                Value::Array(_) => "[]interface {}",
                Value::Object(_) => "map[string]interface {}",
                _ => "string",
            };
            found.push((String::new(), format!("expected numeric (int or float), got {go_type}")));
        }
    }
    found
}

/// The fields that someone who applies this value comes to own.
pub(super) fn fields_of(of: Type, value: &Value) -> Set {
    let mut set = Set::default();
    match of.form(value) {
        Form::Map { atomic: false } => {
            for (key, value) in value.as_object().into_iter().flatten() {
                let mut child = fields_of(of.child(key), value);
                child.member |= value.is_null()
                    || value.as_object().is_some_and(Object::is_empty)
                    || of.named(key).is_none();
                set.put(field(key), child);
            }
        }
        Form::List { atomic: false } => {
            for (step, [items, _]) in grouped(of, [Some(value), None]) {
                let mut child =
                    if let [only] = items[..] { fields_of(of.item(), only) } else { Set::default() };
                child.member = true;
                set.put(step, child);
            }
        }
        _ => set.member = true,
    }
    set
}

/// The items of two lists by step. Stored lists can have duplicates.
fn grouped<'v>(of: Type, lists: [Option<&'v Value>; 2]) -> BTreeMap<String, [Vec<&'v Value>; 2]> {
    let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, list) in lists.into_iter().enumerate() {
        for (step, item) in stepped(of, list) {
            groups.entry(step).or_default()[side].push(item);
        }
    }
    groups
}

/// Whether either value has parts that merge one by one in this form.
pub(super) fn has_parts(form: Form, values: [Option<&Value>; 2]) -> bool {
    values.into_iter().flatten().any(|value| match (form, value) {
        (Form::Map { atomic: false }, Value::Object(fields)) => !fields.is_empty(),
        (Form::List { atomic: false }, Value::Array(items)) => !items.is_empty(),
        _ => false,
    })
}

#[derive(Default)]
pub(super) struct Changes {
    /// Added or modified.
    pub(super) written: Set,
    pub(super) removed: Set,
}

impl Changes {
    pub(super) fn between(of: Type, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut changes = Self::default();
        if old.zip(new).is_some_and(|(old, new)| same(old, new)) {
            return changes;
        }
        changes.written.member = old.is_none();
        changes.removed.member = new.is_none();
        // Where anything is allowed, a value can change its form.
        let forms = [old, new].map(|value| value.map(|value| of.form(value)));
        for form in forms[..if forms[0] == forms[1] { 1 } else { 2 }].iter().flatten() {
            match form {
                _ if !has_parts(*form, [old, new]) => changes.written.member |= new.is_some(),
                Form::List { .. } => changes.items(of, old, new),
                _ => changes.fields(of, old.and_then(Value::as_object), new.and_then(Value::as_object)),
            }
        }
        changes
    }

    fn fields(&mut self, of: Type, old: Option<&Object>, new: Option<&Object>) {
        let gone = old
            .into_iter()
            .flat_map(Object::keys)
            .filter(|key| new.is_none_or(|new| !new.contains_key(*key)));
        for key in new.into_iter().flat_map(Object::keys).chain(gone) {
            let [old, new] = [old, new].map(|fields| fields?.get(key));
            self.put(field(key), Self::between(of.child(key), old, new));
        }
    }

    fn items(&mut self, of: Type, old: Option<&Value>, new: Option<&Value>) {
        for (step, [old, new]) in grouped(of, [old, new]) {
            // Duplicates count as one value without parts.
            let [single_old, single_new] =
                [&old, &new].map(|items| items.first().copied().filter(|_| items.len() == 1));
            let mut changes = match (single_old, single_new) {
                (None, None) => Self::default(),
                _ => Self::between(of.item(), single_old, single_new),
            };
            changes.written.member |= new.len() > 1 && old != new;
            changes.removed.member |= old.len() > 1 && new.len() <= 1;
            self.put(step, changes);
        }
    }

    fn put(&mut self, step: String, child: Self) {
        self.removed.put(step.clone(), child.removed);
        self.written.put(step, child.written);
    }
}
