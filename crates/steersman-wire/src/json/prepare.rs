//! Applies [`DecodeOptions`] by editing the text. Wrapping the deserializer instead would compile every
//! type once more.

use std::borrow::Cow;
use std::ops::Range;

use super::Cursor;
use crate::{DecodeOptions, Error};

/// Malformed text is returned as it is, for `serde_json` to say what is wrong.
pub(crate) fn prepare<'a>(text: &'a [u8], options: &DecodeOptions<'_>) -> Cow<'a, [u8]> {
    match edits(text, options) {
        Ok(edits) if !edits.is_empty() => apply(text, edits).into(),
        _ => text.into(),
    }
}

struct Edit {
    range: Range<usize>,
    replacement: String,
}

fn edits(text: &[u8], options: &DecodeOptions<'_>) -> Result<Vec<Edit>, Error> {
    let mut edits = Vec::new();
    let mut cursor = Cursor::new(text);
    cursor.enter(b'{')?;
    let start = cursor.offset();
    let mut has_members = cursor.peek()? != b'}';

    let (mut api_version, mut kind) = (None, None);
    let mut metadata_done = options.managed_fields;
    while !(metadata_done && api_version.is_some() && kind.is_some())
        && let Some(key) = cursor.next_key()?
    {
        let from = cursor.offset();
        match &*key {
            "apiVersion" => api_version = Some((cursor.string()?, from..cursor.offset())),
            "kind" => kind = Some((cursor.string()?, from..cursor.offset())),
            "metadata" if !metadata_done && cursor.peek()? == b'{' => {
                edits.extend(
                    managed_fields(&mut cursor)?.map(|range| Edit { range, replacement: String::new() }),
                );
                metadata_done = true;
            }
            _ => _ = cursor.skip()?,
        }
    }

    let partial = matches!((&api_version, &kind), (Some((version, _)), Some((kind, _)))
        if kind == "PartialObjectMetadata" && version.starts_with("meta.k8s.io/"));
    // Each insertion goes in front of the one before.
    for (key, found, wanted) in
        [("kind", kind, options.kind), ("apiVersion", api_version, options.api_version)]
    {
        let quoted = || serde_json::Value::from(wanted).to_string();
        match found {
            Some((value, range)) if partial || value.is_empty() => {
                edits.push(Edit { range, replacement: quoted() })
            }
            Some(_) => {}
            None => {
                let comma = if has_members { "," } else { "" };
                edits.insert(
                    0,
                    Edit { range: start..start, replacement: format!("\"{key}\":{}{comma}", quoted()) },
                );
                has_members = true;
            }
        }
    }
    Ok(edits)
}

/// Steps over the metadata, and returns the place of its managed fields with one adjoining comma.
fn managed_fields(cursor: &mut Cursor<'_>) -> Result<Option<Range<usize>>, Error> {
    cursor.enter(b'{')?;
    let first = cursor.offset();
    let (mut from, mut found) = (first, None);
    while let Some(key) = cursor.next_key()? {
        cursor.skip()?;
        if key == "managedFields" {
            let comma_follows = from == first && cursor.peek()? == b',';
            found = Some(from..cursor.offset() + usize::from(comma_follows));
        }
        from = cursor.offset();
    }
    Ok(found)
}

fn apply(text: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
    edits.sort_by_key(|edit| edit.range.start);
    let mut out =
        Vec::with_capacity(text.len() + edits.iter().map(|edit| edit.replacement.len()).sum::<usize>());
    let mut copied = 0;
    for Edit { range, replacement } in edits {
        out.extend_from_slice(&text[copied..range.start]);
        out.extend_from_slice(replacement.as_bytes());
        copied = range.end;
    }
    out.extend_from_slice(&text[copied..]);
    out
}
