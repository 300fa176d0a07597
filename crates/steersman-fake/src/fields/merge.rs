//! The object that an apply produces.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{
    set::{Set, field},
    typed::{fields_of, has_parts, step, stepped},
};
use crate::schema::{Form, Type};

/// Lays the applied value over the live one.
pub(super) fn merge(of: Type, live: Option<&Value>, applied: &Value) -> Value {
    let form = of.form(applied);
    match form {
        _ if live.is_none() || !has_parts(form, [live, Some(applied)]) => applied.clone(),
        Form::List { .. } => merge_items(of, stepped(of, live), stepped(of, Some(applied))).into(),
        _ => {
            let live = live.and_then(Value::as_object);
            let mut fields = live.cloned().unwrap_or_default();
            for (key, value) in applied.as_object().into_iter().flatten() {
                fields.insert(key.clone(), merge(of.child(key), live.and_then(|live| live.get(key)), value));
            }
            fields.into()
        }
    }
}

/// Applied items take the applied order, and the others stay as near to their places as that allows.
fn merge_items(of: Type, live: Vec<(String, &Value)>, applied: Vec<(String, &Value)>) -> Vec<Value> {
    // Duplicates are replaced, not merged with.
    let mut current = HashMap::new();
    for (step, item) in &live {
        current.entry(step).and_modify(|item| *item = &Value::Null).or_insert(*item);
    }
    let wanted: HashSet<_> = applied.iter().map(|(step, _)| step).collect();
    let mut shared =
        applied.iter().map(|(step, _)| step).filter(|step| current.contains_key(step)).peekable();
    let (mut live, mut applied) = (live.iter().peekable(), applied.iter().peekable());
    let (mut out, mut placed) = (Vec::new(), HashSet::new());

    while live.peek().is_some() || applied.peek().is_some() {
        if let Some((step, item)) = live.peek().copied() {
            if !wanted.contains(step) {
                out.push((*item).clone());
                live.next();
                continue;
            }
            let in_turn = applied.peek().is_some_and(|(next, _)| next == step);
            if !in_turn && shared.peek().is_some_and(|next| *next != step) {
                live.next();
                continue;
            }
            if in_turn || placed.contains(step) {
                live.next();
            }
        }
        if let Some((step, item)) = applied.next() {
            out.push(merge(of.item(), current.get(step).copied(), item));
            placed.insert(step);
            shared.next_if_eq(&step);
        }
    }
    out
}

/// Takes out what the applier owned before, unless it is still `owned`, by the applier or anyone else.
pub(super) fn prune(of: Type, merged: &Value, before: &Set, owned: Set) -> Value {
    let present = |value: &Value| fields_of(of, value).with_structs(of);
    let (everything, before) = (present(merged), before.clone().with_structs(of));
    let missing_from = |value: &Value| {
        let mut missing = everything.clone();
        missing.subtract(&present(value));
        missing
    };
    let mut unowned = missing_from(&without(of, merged, &before));
    unowned.subtract(&owned.with_structs(of));
    // What nobody ever owned, such as a default, goes only if what holds it goes.
    without(of, merged, &missing_from(&without(of, merged, &unowned)).intersection(&before))
}

/// A list or map that loses its last item becomes null, as it does on the real server.
fn without(of: Type, value: &Value, unwanted: &Set) -> Value {
    let keep = |of, value: &Value, step: &str| match unwanted.get(step) {
        None => Some(value.clone()),
        Some(inner) if inner.member => None,
        Some(inner) => Some(without(of, value, inner)),
    };
    let form = of.form(value);
    let rest = match (form, value) {
        (Form::Scalar(_), _) => return value.clone(),
        (Form::Map { atomic: false }, Value::Object(fields)) => Value::Object(
            fields
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), keep(of.child(key), value, &field(key))?)))
                .collect(),
        ),
        (Form::List { atomic: false }, Value::Array(items)) => items
            .iter()
            .filter_map(|item| keep(of.item(), item, &step(of, item).unwrap_or_default()))
            .collect(),
        _ => Value::Null,
    };
    if has_parts(form, [Some(&rest), None]) { rest } else { Value::Null }
}
