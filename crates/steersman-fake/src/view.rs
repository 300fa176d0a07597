//! The forms that a client may ask for with `Accept`.

use serde_json::{Value, json};

use crate::{
    call::Call,
    json::Json,
    resource::Resource,
    status::{Failure, Result},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum View {
    Full,
    Metadata,
    /// For custom kinds only. kubectl prints the name and age of others by itself.
    Table {
        with_objects: bool,
    },
}

/// A list's `metadata` and items.
pub(crate) type Page = (Value, Vec<Value>);

impl View {
    pub(crate) fn negotiate(call: &Call) -> Result<Self> {
        let accept = call.header(http::header::ACCEPT);
        let view = accept.split(',').find_map(|choice| {
            let mut parts = choice.split(';').map(str::trim);
            parts.next().filter(|media| ["", "application/json", "application/*", "*/*"].contains(media))?;
            match parts.find_map(|part| part.strip_prefix("as=")) {
                None => Some(Self::Full),
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Some(Self::Metadata),
                Some("Table") if call.resource.custom.is_some() => {
                    Some(Self::Table { with_objects: call.param("includeObject") == "Object" })
                }
                Some(_) => None,
            }
        });
        view.ok_or_else(|| {
            Failure::unmodelled(format_args!("answers of type {accept}; accept application/json"))
        })
    }

    pub(crate) fn one(self, resource: &Resource, mut object: Value) -> Value {
        match self {
            _ if object["kind"] != *resource.kind => object,
            Self::Full => object,
            Self::Metadata => {
                let metadata = object.take_field("metadata");
                json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata})
            }
            Self::Table { .. } => {
                let metadata = json!({"resourceVersion": object.meta("resourceVersion")});
                self.list(resource, (metadata, vec![object]))
            }
        }
    }

    pub(crate) fn list(self, resource: &Resource, (metadata, mut items): Page) -> Value {
        let mut list = json!({"apiVersion": "meta.k8s.io/v1", "metadata": metadata});
        match self {
            Self::Full => {
                if resource.custom.is_some() {
                    list.fill(&["metadata", "continue"], "");
                } else {
                    for item in &mut items {
                        item.take_field("apiVersion");
                        item.take_field("kind");
                    }
                }
                list["apiVersion"] = resource.api_version.as_str().into();
                list["kind"] = resource.list_kind.as_str().into();
                list["items"] = items.into();
            }
            Self::Metadata => {
                list["kind"] = "PartialObjectMetadataList".into();
                list["items"] = items.into_iter().map(|item| self.one(resource, item)).collect();
            }
            Self::Table { with_objects } => {
                let columns = columns(resource);
                let inner = if with_objects { Self::Full } else { Self::Metadata };
                let row = |item: Value| {
                    let cells: Value = columns.iter().map(|column| cell(column, &item)).collect();
                    json!({"cells": cells, "object": inner.one(resource, item)})
                };
                list["kind"] = "Table".into();
                list["rows"] = items.into_iter().map(row).collect();
                list["columnDefinitions"] = columns.into();
            }
        }
        list
    }
}

fn columns(resource: &Resource) -> Vec<Value> {
    let mut columns =
        vec![json!({"name": "Name", "type": "string", "format": "name", "jsonPath": ".metadata.name"})];
    columns.extend(resource.custom.iter().flat_map(|custom| custom.columns.iter().cloned()));
    if columns.len() == 1 {
        columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    }
    columns
}

fn cell(column: &Value, object: &Value) -> Value {
    let value = follow(column["jsonPath"].text(), object).unwrap_or(&Value::Null);
    match (column["type"].text(), value.text().parse::<jiff::Timestamp>()) {
        ("date", Ok(time)) => match jiff::Timestamp::now().as_second() - time.as_second() {
            seconds @ ..120 => format!("{seconds}s").into(),
            seconds @ ..10_800 => format!("{}m", seconds / 60).into(),
            seconds @ ..172_800 => format!("{}h", seconds / 3600).into(),
            seconds => format!("{}d", seconds / 86_400).into(),
        },
        ("string", _) if !value.is_string() && !value.is_null() => value.to_string().into(),
        _ => value.clone(),
    }
}

/// The first match of a JSON path made of fields, indexes and tests for equality.
fn follow<'a>(mut path: &str, mut value: &'a Value) -> Option<&'a Value> {
    while !path.is_empty() {
        if let Some(rest) = path.strip_prefix('[') {
            let (inside, rest) = rest.split_once(']')?;
            value = match inside.strip_prefix("?(@").and_then(|test| test.strip_suffix(')')?.split_once("=="))
            {
                Some((field, wanted)) => {
                    let wanted = wanted.trim().trim_matches(['"', '\'']);
                    value
                        .items()
                        .iter()
                        .find(|item| follow(field.trim(), item).is_some_and(|found| found == wanted))?
                }
                None if inside == "*" => value.get(0)?,
                None => value.get(inside.parse::<usize>().ok()?)?,
            };
            path = rest;
        } else {
            let rest = path.strip_prefix('.')?;
            let (field, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (value, path) = (value.get(field)?, rest);
        }
    }
    Some(value)
}
