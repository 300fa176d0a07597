//! Walks over a whole message.

use std::collections::BTreeMap;

use super::record::{Payload, Records, WRONG_WIRE_TYPE};
use crate::error::descend;
use crate::table::Field;
use crate::{Error, Schema, Shape};

/// Confirms that every field, at any depth, is in the table and has the right wire type.
pub(crate) fn check(schema: Schema, bytes: &[u8]) -> Result<(), Error> {
    check_at(schema, bytes, 0)
}

fn check_at(schema: Schema, bytes: &[u8], depth: u8) -> Result<(), Error> {
    let depth = descend(depth)?;
    each_value(schema, bytes, |field, payload| match (field.message(), payload) {
        (Some(inner), Payload::Bytes(bytes @ [_, ..])) => check_at(inner, bytes, depth),
        _ => Ok(()),
    })
}

/// Rewrites a message as Go writes it: fields in ascending order, a single field once, and no packing.
pub(super) fn normalize(schema: Schema, bytes: &[u8], depth: u8) -> Result<Vec<u8>, Error> {
    let depth = descend(depth)?;
    // One buffer per field, so that memory follows the size of the message and not its count of values.
    let mut fields = BTreeMap::<u32, (&Field, Vec<u8>)>::new();
    each_value(schema, bytes, |field, payload| {
        let (_, out) = fields.entry(field.number).or_insert((field, Vec::new()));
        match (field.shape, field.message()) {
            // The parts of a single message merge, which concatenation does.
            (Shape::Single, Some(_)) => payload.bytes().map(|part| out.extend_from_slice(part)),
            (Shape::Single, None) => {
                out.clear();
                payload.write(field.number, out)
            }
            (_, Some(inner)) => {
                Payload::Bytes(&normalize(inner, payload.bytes()?, depth)?).write(field.number, out)
            }
            (_, None) => payload.write(field.number, out),
        }
    })?;
    let mut out = Vec::with_capacity(bytes.len());
    for (number, (field, bytes)) in fields {
        match (field.shape, field.message()) {
            (Shape::Single, Some(inner)) => {
                Payload::Bytes(&normalize(inner, &bytes, depth)?).write(number, &mut out)?
            }
            _ => out.extend(bytes),
        }
    }
    Ok(out)
}

/// Visits the values of one message, unpacking packed ones.
#[inline(always)]
fn each_value<'a>(
    schema: Schema,
    bytes: &'a [u8],
    mut visit: impl FnMut(&'static Field, Payload<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut records = Records(bytes);
    while let Some((number, payload)) = records.read()? {
        let field = schema.numbered(number)?;
        match (payload, field.ty.is_varint()) {
            (Payload::Varint(_), true) | (Payload::Bytes(_), false) => visit(field, payload)?,
            (Payload::Bytes(packed), true) if field.shape == Shape::List => {
                let mut packed = Records(packed);
                while !packed.0.is_empty() {
                    visit(field, Payload::Varint(packed.varint()?))?;
                }
            }
            _ => return Err(WRONG_WIRE_TYPE),
        }
    }
    Ok(())
}
