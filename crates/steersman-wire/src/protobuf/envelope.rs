//! The wrapper that names the kind of a protobuf object: a prefix, then a `runtime.Unknown`.

use super::record::{Records, bytes_or_empty, text_or_empty};
use crate::{Error, Schema};

pub(crate) const MAGIC: &[u8] = b"k8s\0";
pub(crate) const NO_MAGIC: Error = Error::Malformed("the protobuf lacks its \"k8s\" prefix");

/// Returns the object inside an envelope.
pub(crate) fn open(body: &[u8]) -> Result<(Schema, &[u8]), Error> {
    let [type_meta, object, encoding] = Records(body.strip_prefix(MAGIC).ok_or(NO_MAGIC)?).first_fields()?;
    let (Some(type_meta), Some(object)) = (type_meta, object) else { return Err(Error::Truncated) };
    if !bytes_or_empty(encoding)?.is_empty() {
        return Err(Error::Malformed("the protobuf envelope has a content encoding"));
    }
    Ok((schema(type_meta.bytes()?)?, object.bytes()?))
}

/// Looks up the kind that an envelope's first field names.
pub(crate) fn schema(type_meta: &[u8]) -> Result<Schema, Error> {
    let [api_version, kind] = Records(type_meta).first_fields()?;
    let (api_version, kind) = (text_or_empty(api_version)?, text_or_empty(kind)?);
    // `WatchEvent` is the one type that has no fields to hold its kind, so its envelope names none.
    let unnamed = api_version.is_empty() && kind.is_empty();
    if unnamed { Schema::of("v1", "WatchEvent") } else { Schema::of(&api_version, &kind) }
        .ok_or_else(|| Error::UnknownKind { api_version: api_version.into(), kind: kind.into() })
}
