use serde_json::Value;

use crate::error::{Error, Result};

/// A stream of documents, with sorted keys.
pub(super) fn write<'a>(documents: impl IntoIterator<Item = &'a Value>) -> Result<String> {
    let write = |document: &Value| {
        let mut document = document.clone();
        // Another crate in the program may have made serde_json keep the order of insertion.
        document.sort_all_objects();
        // Quotes hold any text exactly, whatever becomes of the file's line ends and trailing spaces.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        let text = serde_saphyr::to_string_with_options(&document, options);
        text.map_err(|error| Error::usage(format!("cannot write YAML: {error}")))
    };
    Ok(documents.into_iter().map(write).collect::<Result<Vec<_>>>()?.join("---\n"))
}

/// The documents that are not empty.
pub(super) fn read(text: &str) -> Result<Vec<Value>, String> {
    // The schemas of real CRDs are deeper and larger than the parser's defaults allow.
    let budget = serde_saphyr::budget! { max_depth: 128, max_nodes: 4_000_000, max_events: 8_000_000 };
    let options = serde_saphyr::options! { with_snippet: false, budget: budget };
    let documents = serde_saphyr::from_multiple_with_options::<Value>(text, options);
    Ok(documents.map_err(|error| error.to_string())?.into_iter().filter(|one| !one.is_null()).collect())
}

/// Drops the fields that are null, which stand for what is not there.
pub(super) fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| *item = without_nulls(item.take()));
        }
        _ => {}
    }
    value
}
