//! Reads a header from `ObjectMeta`, whose field numbers never change.

use super::record::{Payload, Records, int_or_zero, text_or_empty};
use crate::header::Pair;
use crate::table::OBJECT_META;
use crate::{Error, Header, Owner, Schema};

pub(crate) fn header(schema: Schema, bytes: &[u8]) -> Result<Header<'_>, Error> {
    let metadata = schema.fields().iter().find(|field| field.message() == Some(OBJECT_META));
    let mut header = Header::default();
    let mut records = Records(bytes);
    while let Some((number, payload)) = records.read()? {
        if metadata.is_some_and(|field| field.number == number) {
            read_metadata(Records(payload.bytes()?), &mut header)?;
        }
    }
    Ok(header)
}

fn read_metadata<'a>(mut records: Records<'a>, header: &mut Header<'a>) -> Result<(), Error> {
    while let Some((number, payload)) = records.read()? {
        match number {
            1 => header.name = payload.text()?,
            3 => header.namespace = payload.text()?,
            5 => header.uid = payload.text()?,
            6 => header.resource_version = payload.text()?,
            7 => header.generation = payload.varint()?.cast_signed(),
            9 => header.deleting = !payload.bytes()?.is_empty(),
            11 => header.labels.push(pair(payload)?),
            12 => header.annotations.push(pair(payload)?),
            13 => header.owners.push(owner(payload)?),
            14 => header.finalizers.push(payload.text()?),
            _ => {}
        }
    }
    Ok(())
}

fn pair(entry: Payload<'_>) -> Result<Pair<'_>, Error> {
    let [key, value] = Records(entry.bytes()?).first_fields()?;
    Ok((text_or_empty(key)?, text_or_empty(value)?))
}

fn owner(reference: Payload<'_>) -> Result<Owner<'_>, Error> {
    let [kind, _, name, uid, api_version, controller] = Records(reference.bytes()?).first_fields()?;
    Ok(Owner {
        api_version: text_or_empty(api_version)?,
        kind: text_or_empty(kind)?,
        name: text_or_empty(name)?,
        uid: text_or_empty(uid)?,
        controller: int_or_zero(controller)? != 0,
    })
}
