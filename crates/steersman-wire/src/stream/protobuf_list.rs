//! A list in protobuf: an envelope around one message of metadata and items.

use super::list::NOT_A_LIST;
use super::pending::Pending;
use crate::protobuf::envelope::{self, MAGIC, NO_MAGIC};
use crate::protobuf::record::{Payload, Records, WRONG_WIRE_TYPE, text_or_empty};
use crate::{Encoding, Error, ListMeta, Object, Schema, Shape};

const TYPE_META: u32 = 1;
const BODY: u32 = 2;

#[derive(Default)]
pub(super) struct ProtobufList {
    expect: Expect,
    pending: Pending,
    /// The part of a tag and length that has arrived.
    prefix: Vec<u8>,
    /// The layout of the list.
    schema: Option<Schema>,
    /// How much of the list no prefix has accounted for. `None` until the list starts.
    unclaimed: Option<u64>,
    meta: ListMeta,
}

#[derive(Clone, Copy, Default)]
enum Expect {
    #[default]
    Magic,
    Prefix,
    Value(Part, u64),
}

#[derive(Clone, Copy)]
enum Part {
    TypeMeta,
    Metadata,
    Item(Schema),
    Other,
}

impl ProtobufList {
    pub(super) fn push(
        &mut self,
        mut chunk: &[u8],
        on_item: &mut dyn FnMut(Object<'_>),
    ) -> Result<(), Error> {
        loop {
            let next = match self.expect {
                Expect::Magic => self.pending.sized(&mut chunk, MAGIC.len() as u64, |bytes| {
                    if bytes == MAGIC { Ok(Expect::Prefix) } else { Err(NO_MAGIC) }
                })?,
                Expect::Prefix => self.read_prefix(&mut chunk)?,
                Expect::Value(part, length) => self.pending.sized(&mut chunk, length, |bytes| {
                    match part {
                        Part::TypeMeta => self.schema = Some(list_schema(bytes)?),
                        Part::Metadata => self.meta = metadata(bytes)?,
                        Part::Item(schema) => on_item(Object { encoding: Encoding::Protobuf(schema), bytes }),
                        Part::Other => {}
                    }
                    Ok(Expect::Prefix)
                })?,
            };
            let Some(next) = next else { return Ok(()) };
            self.expect = next;
        }
    }

    pub(super) fn finish(self) -> Result<ListMeta, Error> {
        match (self.expect, self.unclaimed) {
            (Expect::Prefix, Some(0)) if self.prefix.is_empty() => Ok(self.meta),
            _ => Err(Error::Truncated),
        }
    }

    fn read_prefix(&mut self, chunk: &mut &[u8]) -> Result<Option<Expect>, Error> {
        while let Some(&byte) = chunk.split_off_first() {
            self.prefix.push(byte);
            match Records(&self.prefix).read_prefix() {
                Err(Error::Truncated) => {}
                prefix => {
                    let (number, length) = prefix?;
                    let next = self.after_prefix(number, length);
                    self.prefix.clear();
                    return next.map(Some);
                }
            }
        }
        Ok(None)
    }

    fn after_prefix(&mut self, number: u32, length: Option<u64>) -> Result<Expect, Error> {
        if let (Some(schema), Some(unclaimed @ 1..)) = (self.schema, self.unclaimed) {
            let field = schema.numbered(number)?;
            let length = length.ok_or(WRONG_WIRE_TYPE)?;
            let left = unclaimed.checked_sub(length.saturating_add(self.prefix.len() as u64));
            self.unclaimed = Some(left.ok_or(Error::Malformed("an item runs past the end of its list"))?);
            let part = match (field.name, field.message()) {
                ("items", Some(item)) => Part::Item(item),
                ("metadata", _) => Part::Metadata,
                _ => Part::Other,
            };
            return Ok(Expect::Value(part, length));
        }
        match (number, length) {
            (TYPE_META, Some(length)) => Ok(Expect::Value(Part::TypeMeta, length)),
            (BODY, Some(_)) if self.schema.is_some() && self.unclaimed.is_none() => {
                self.unclaimed = length;
                Ok(Expect::Prefix)
            }
            (TYPE_META | BODY, _) => Err(Error::Malformed("the protobuf envelope is not a kind and a list")),
            _ => Ok(Expect::Value(Part::Other, length.unwrap_or(0))),
        }
    }
}

fn list_schema(type_meta: &[u8]) -> Result<Schema, Error> {
    let schema = envelope::schema(type_meta)?;
    if schema.field("items").is_some_and(|items| items.shape == Shape::List) {
        Ok(schema)
    } else {
        Err(NOT_A_LIST)
    }
}

fn metadata(bytes: &[u8]) -> Result<ListMeta, Error> {
    let [_, resource_version, token, remaining] = Records(bytes).first_fields()?;
    Ok(ListMeta {
        resource_version: text_or_empty(resource_version)?.into(),
        continue_token: Some(text_or_empty(token)?.into()),
        remaining: remaining.map(Payload::varint).transpose()?.map(u64::cast_signed),
    })
}
