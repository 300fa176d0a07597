//! Reads what identifies a JSON object.

use super::Cursor;
use crate::header::Pair;
use crate::{Error, Header, Owner};

pub(crate) fn header(text: &[u8]) -> Result<Header<'_>, Error> {
    let mut cursor = Cursor::new(text);
    cursor.enter(b'{')?;
    while let Some(key) = cursor.next_key()? {
        if key == "metadata" {
            return metadata(&mut cursor);
        }
        cursor.skip()?;
    }
    Ok(Header::default())
}

/// Also confirms that `text` is one whole map.
pub(crate) fn is_status(text: &[u8]) -> Result<bool, Error> {
    let (mut core, mut status) = (false, false);
    let mut cursor = Cursor::new(text);
    cursor.enter(b'{')?;
    while let Some(key) = cursor.next_key()? {
        match &*key {
            "apiVersion" => core = cursor.string()? == "v1",
            "kind" => status = cursor.string()? == "Status",
            _ => _ = cursor.skip()?,
        }
    }
    cursor.end()?;
    Ok(core && status)
}

fn metadata<'a>(cursor: &mut Cursor<'a>) -> Result<Header<'a>, Error> {
    let mut header = Header::default();
    cursor.members(|cursor, key| {
        match &*key {
            "name" => header.name = cursor.string()?,
            "namespace" => header.namespace = cursor.string()?,
            "uid" => header.uid = cursor.string()?,
            "resourceVersion" => header.resource_version = cursor.string()?,
            "generation" => header.generation = cursor.scalar()?.unwrap_or(0),
            "deletionTimestamp" => header.deleting = !cursor.string()?.is_empty(),
            "labels" => header.labels = pairs(cursor)?,
            "annotations" => header.annotations = pairs(cursor)?,
            "finalizers" => header.finalizers = cursor.list(Cursor::string)?,
            "ownerReferences" => header.owners = cursor.list(owner)?,
            _ => _ = cursor.skip()?,
        }
        Ok(())
    })?;
    Ok(header)
}

fn pairs<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Pair<'a>>, Error> {
    let mut pairs = Vec::new();
    cursor.members(|cursor, key| cursor.string().map(|value| pairs.push((key, value))))?;
    Ok(pairs)
}

fn owner<'a>(cursor: &mut Cursor<'a>) -> Result<Owner<'a>, Error> {
    let mut owner = Owner::default();
    cursor.members(|cursor, key| {
        match &*key {
            "apiVersion" => owner.api_version = cursor.string()?,
            "kind" => owner.kind = cursor.string()?,
            "name" => owner.name = cursor.string()?,
            "uid" => owner.uid = cursor.string()?,
            "controller" => owner.controller = cursor.scalar()?.unwrap_or(false),
            _ => _ = cursor.skip()?,
        }
        Ok(())
    })?;
    Ok(owner)
}
