//! The patch types other than apply. After an error, the target may be partly patched.

mod strategic;

use serde::Deserialize;
use serde_json::Value;
pub(crate) use strategic::strategic;

/// The real server's limit.
const MAX_OPERATIONS: usize = 10_000;
/// How much a JSON patch may copy, as on the real server. Each copy can double the object.
const MAX_COPIED_BYTES: usize = 3 * 1024 * 1024;
/// Paths can nest an object deeper than any parser would let a body be.
const MAX_DEPTH: usize = 128;

/// Why a patch was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct PatchError {
    /// The status that the real server answers with.
    pub(crate) code: u16,
    pub(crate) message: String,
}

impl PatchError {
    fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The real server does not say why a JSON patch did not apply.
    fn rejected() -> Self {
        Self::new(422, "the server rejected our request due to an error in our request")
    }
}

/// RFC 7386.
pub(crate) fn merge(target: &mut Value, patch: &Value) -> Result<(), PatchError> {
    if !patch.is_object() {
        return Err(PatchError::new(400, "Invalid JSON Patch"));
    }
    json_patch::merge(target, patch);
    Ok(())
}

/// RFC 6902, but for two liberties that the server takes: `replace` adds a missing key, and a missing key
/// passes a `test` for null.
pub(crate) fn json(target: &mut Value, patch: &Value) -> Result<(), PatchError> {
    let Some(operations) = patch.as_array().filter(|operations| operations.iter().all(Value::is_object))
    else {
        return Err(PatchError::new(400, "error decoding patch: a JSON patch is a list of operations"));
    };
    if operations.len() > MAX_OPERATIONS {
        let count = operations.len();
        let message = format!(
            "Request entity too large: The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {count}"
        );
        return Err(PatchError::new(413, message));
    }
    let mut copied = 0;
    for operation in operations {
        let mut operation = operation.clone();
        let path = operation["path"].as_str().unwrap_or_default().to_owned();
        let parent = path.rsplit_once('/').and_then(|(parent, _)| target.pointer(parent));
        if parent.is_some_and(Value::is_object) && target.pointer(&path).is_none() {
            if operation["op"] == "replace" {
                operation["op"] = "add".into();
            } else if operation["op"] == "test" && operation["value"].is_null() {
                continue;
            }
        }
        let source = operation["from"].as_str().and_then(|from| target.pointer(from));
        if operation["op"] == "copy" {
            copied += source.map_or(0, |source| source.to_string().len());
        }
        let depth = path.matches('/').count() + source.map_or(0, depth).max(depth(&operation["value"]));
        if copied > MAX_COPIED_BYTES || depth > MAX_DEPTH {
            return Err(PatchError::rejected());
        }
        let operation =
            json_patch::PatchOperation::deserialize(operation).map_err(|_| PatchError::rejected())?;
        json_patch::patch(target, &[operation]).map_err(|_| PatchError::rejected())?;
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
