//! Strategic merge patch: a merge patch whose lists merge as their Go tags say, with directives.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use serde_json::Value;

use super::PatchError;
use crate::schema::{
    Shape, Type,
    value::{Object, go_json, go_print},
};

const DIRECTIVE: &str = "$patch";
const RETAIN: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE: &str = "$deleteFromPrimitiveList/";

type Result<T = ()> = std::result::Result<T, PatchError>;

pub(crate) fn strategic(target: &mut Value, patch: &Value, shape: &Shape) -> Result {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => merge_map(target, patch, shape.root()),
        _ => Err(PatchError::new(400, "error decoding patch: a strategic merge patch is an object")),
    }
}

/// The real server has no better status for most mistakes in a patch.
fn internal(message: String) -> PatchError {
    PatchError::new(500, message)
}

fn list<'a>(value: &'a Value, of: &str) -> Result<&'a [Value]> {
    value
        .as_array()
        .map(Vec::as_slice)
        .ok_or_else(|| PatchError::new(400, format!("invalid patch format of {of}")))
}

fn unknown_directive(directive: &Value, map: &Object) -> PatchError {
    internal(format!("unknown patch type: {} in map: {}", go_print(directive), go_print(&map.clone().into())))
}

fn merge_map(target: &mut Object, patch: &Object, of: Type) -> Result {
    if let Some(directive) = patch.get(DIRECTIVE) {
        *target = match directive.as_str() {
            Some("replace") => patch.clone(),
            Some("delete") => Object::new(),
            _ => return Err(unknown_directive(directive, patch)),
        };
        target.remove(DIRECTIVE);
        return Ok(());
    }
    if let Some(retained) = patch.get(RETAIN) {
        let retained: HashSet<_> = list(retained, "retainKeys")?.iter().filter_map(Value::as_str).collect();
        if patch
            .iter()
            .any(|(key, value)| !value.is_null() && !key.starts_with('$') && !retained.contains(&**key))
        {
            return Err(PatchError::new(400, "invalid patch format of retainKeys"));
        }
        target.retain(|key, _| retained.contains(&**key));
    }

    for (key, value) in patch.iter().filter(|(key, _)| *key != RETAIN) {
        if let Some(name) = key.strip_prefix(ORDER) {
            let items = patch.get(name).map(|items| list(items, "setElementOrder")).transpose()?;
            if items.is_some() && !target.get(name).is_some_and(Value::is_array) {
                target.insert(name.into(), Value::Array(Vec::new()));
            }
            if let Some(Value::Array(current)) = target.get_mut(name) {
                List::of(of, name).merge(current, items, Some(list(value, "setElementOrder")?))?;
            }
        } else if !key.starts_with(DELETE) && !patch.contains_key(&format!("{ORDER}{key}")) {
            merge_field(target, key, value, of)?;
        }
    }
    for (key, unwanted) in patch {
        if let Some(Value::Array(items)) = key.strip_prefix(DELETE).and_then(|name| target.get_mut(name)) {
            let unwanted: HashSet<_> = list(unwanted, "primitive lists")?.iter().map(go_json).collect();
            items.retain(|item| !unwanted.contains(&go_json(item)));
        }
    }
    Ok(())
}

fn merge_field(target: &mut Object, key: &str, patch: &Value, of: Type) -> Result {
    let replace = of.go_field(key).is_some_and(|field| field.patch_replace);
    match (target.get_mut(key), patch) {
        (Some(Value::Object(current)), Value::Object(patch)) if !replace => {
            merge_map(current, patch, of.child(key))?
        }
        (Some(Value::Array(current)), Value::Array(patch)) => {
            List::of(of, key).merge(current, Some(patch), None)?
        }
        _ => match literal(patch) {
            Some(value) => _ = target.insert(key.into(), value),
            None => _ = target.remove(key),
        },
    }
    Ok(())
}

/// A part of the patch that has nothing to merge with, less its nulls and directives.
fn literal(patch: &Value) -> Option<Value> {
    match patch {
        Value::Null => None,
        Value::Object(fields) if fields.contains_key(DIRECTIVE) => None,
        Value::Object(fields) => Some(Value::Object(
            fields.iter().filter_map(|(key, value)| Some((key.clone(), literal(value)?))).collect(),
        )),
        Value::Array(items) => Some(items.iter().filter_map(literal).collect()),
        _ => Some(patch.clone()),
    }
}

struct List<'a> {
    merges: bool,
    key: Option<&'static str>,
    item: Type<'a>,
}

impl<'a> List<'a> {
    fn of(owner: Type<'a>, name: &str) -> Self {
        let field = owner.go_field(name);
        Self {
            merges: field.is_some_and(|field| field.patch_merge),
            key: field.and_then(|field| field.list_keys.first().copied()),
            item: owner.child(name).item(),
        }
    }

    fn id(&self, item: &Value) -> Result<String> {
        let Some(key) = self.key else { return Ok(go_json(item)) };
        let missing =
            || internal(format!("map: {} does not contain declared merge key: {key}", go_print(item)));
        item.get(key).map(go_json).ok_or_else(missing)
    }

    /// Where each item first stands.
    fn places<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> Result<HashMap<String, usize>> {
        let mut places = HashMap::new();
        for (index, item) in items.into_iter().enumerate() {
            places.entry(self.id(item)?).or_insert(index);
        }
        Ok(places)
    }

    fn merge(&self, items: &mut Vec<Value>, patch: Option<&[Value]>, order: Option<&[Value]>) -> Result {
        if !self.merges {
            if let Some(patch) = patch {
                *items = patch.to_vec();
            }
            return Ok(());
        }
        let (directives, patch): (Vec<_>, Vec<_>) =
            patch.into_iter().flatten().partition(|item| item.get(DIRECTIVE).is_some());
        let wanted = match order {
            Some(order) => self.places(order)?,
            None => self.places(patch.iter().copied())?,
        };
        if order.is_some_and(|order| !order.is_empty()) {
            let places =
                patch.iter().map(|item| Ok(wanted.get(&self.id(item)?))).collect::<Result<Vec<_>>>()?;
            if places.contains(&None) || !places.is_sorted() {
                return Err(internal("The order in patch list doesn't match setElementOrder list".into()));
            }
        }

        let length = items.len();
        let mut deleted = HashSet::new();
        for item in directives {
            match (item[DIRECTIVE].as_str(), item.as_object()) {
                (Some("delete"), _) => _ = deleted.insert(self.id(item)?),
                (Some("replace"), _) => items.clear(),
                (_, map) => return Err(unknown_directive(&item[DIRECTIVE], map.unwrap_or(&Object::new()))),
            }
        }
        items.retain(|item| !self.id(item).is_ok_and(|id| deleted.contains(&id)));
        if self.key.is_none() {
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(go_json(item)));
        }
        // With an explicit order, the server takes new items in the room of deleted ones for old.
        let old = if order.is_some() { length } else { items.len() };

        let mut places = self.places(&*items)?;
        for item in patch {
            let place = *places.entry(self.id(item)?).or_insert(items.len());
            match (items.get_mut(place), item) {
                (Some(Value::Object(current)), Value::Object(patch)) => merge_map(current, patch, self.item)?,
                (Some(_), _) => {}
                (None, _) => items.push(item.clone()),
            }
        }
        self.arrange(items, &wanted, old)
    }

    /// Puts the items that the patch names in its order. Each other item goes before the first of them
    /// that it used to precede.
    fn arrange(&self, items: &mut Vec<Value>, wanted: &HashMap<String, usize>, old: usize) -> Result {
        let (mut named, mut others) = (Vec::new(), Vec::new());
        for (place, item) in mem::take(items).into_iter().enumerate() {
            match wanted.get(&self.id(&item)?) {
                Some(rank) => named.push((*rank, place, item)),
                None => others.push((place, item)),
            }
        }
        named.sort_by_key(|(rank, ..)| *rank);
        let mut others = others.into_iter().peekable();
        for (_, place, item) in named {
            while let Some((_, other)) = others.next_if(|(other, _)| place < old && *other < place) {
                items.push(other);
            }
            items.push(item);
        }
        items.extend(others.map(|(_, item)| item));
        Ok(())
    }
}
