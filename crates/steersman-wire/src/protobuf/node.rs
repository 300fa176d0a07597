//! A protobuf message seen as a tree of JSON values, each read only when it is asked for.
//!
//! Nothing here is generic, so it is compiled once however many types are decoded. It expects fields as
//! Go writes them, and fails on any other order.

use std::borrow::Cow;
use std::mem;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::record::{Payload, Records, bytes_or_empty, int_or_zero, text_or_empty};
use super::time;
use crate::error::descend;
use crate::table::{Field, Form, OBJECT_META, Type};
use crate::text::go_string;
use crate::{DecodeError, DecodeOptions, Error, Schema, Shape};

const MANAGED_FIELDS: u32 = 17;

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Text(Text<'a>),
    Json(&'a [u8]),
    /// The records of a repeated field.
    List(Type, &'a [u8]),
    /// The records of a map, and the layout of one.
    Map(Schema, &'a [u8]),
    Struct(Schema, &'a [u8]),
    /// An `ObjectMeta`, less its managed fields.
    LeanMetadata(&'a [u8]),
    Root(&'a Root<'a>),
}

pub(super) struct Root<'a> {
    pub(super) schema: Schema,
    pub(super) bytes: &'a [u8],
    pub(super) options: &'a DecodeOptions<'a>,
}

/// Something that is a string in JSON.
#[derive(Clone, Copy)]
pub(super) enum Text<'a> {
    Plain(&'a [u8]),
    Base64(&'a [u8]),
    Time { seconds: i64, nanos: i32, digits: u8 },
}

impl<'a> Text<'a> {
    pub(super) fn render(self) -> Result<Cow<'a, str>, DecodeError> {
        Ok(match self {
            Self::Plain(bytes) => go_string(bytes),
            Self::Base64(bytes) => STANDARD.encode(bytes).into(),
            Self::Time { seconds, nanos, digits } => time::timestamp(seconds, nanos, digits)?.into(),
        })
    }
}

impl<'a> Node<'a> {
    /// One value of type `ty`, or its zero.
    #[inline(always)]
    fn single(ty: Type, payload: Option<Payload<'a>>) -> Result<Self, Error> {
        if let Some(schema) = ty.message() {
            let bytes = bytes_or_empty(payload)?;
            return match schema.form() {
                Form::Struct | Form::Kind => Ok(Self::Struct(schema, bytes)),
                _ => Self::custom(schema, bytes),
            };
        }
        Ok(match ty {
            Type::Bool => Self::Bool(int_or_zero(payload)? != 0),
            Type::Int32 => Self::Int((int_or_zero(payload)? as i32).into()),
            Type::Int64 => Self::Int(int_or_zero(payload)?),
            Type::Bytes => Self::Text(Text::Base64(bytes_or_empty(payload)?)),
            _ => Self::plain(bytes_or_empty(payload)?),
        })
    }

    /// A message that is not a struct in JSON.
    fn custom(schema: Schema, bytes: &'a [u8]) -> Result<Self, Error> {
        let [first, second, third] = known_fields(schema, bytes)?;
        let time = |nanos: i64, digits| {
            int_or_zero(first).map(|seconds| Self::Text(Text::Time { seconds, nanos: nanos as i32, digits }))
        };
        Ok(match schema.form() {
            Form::Time | Form::MicroTime if bytes.is_empty() => Self::Null,
            Form::Time => time(0, 0)?,
            Form::MicroTime => time(int_or_zero(second)?, 6)?,
            Form::Quantity => Self::plain(first.map_or(Ok(b"0".as_slice()), Payload::bytes)?),
            Form::IntOrString => match int_or_zero(first)? {
                0 => Self::Int((int_or_zero(second)? as i32).into()),
                1 => Self::plain(bytes_or_empty(third)?),
                _ => return Err(Error::Malformed("an IntOrString is neither")),
            },
            Form::Json => match bytes_or_empty(first)?.trim_ascii() {
                b"" | b"null" => Self::Null,
                text => Self::Json(text),
            },
            Form::Slice => Self::List(schema.numbered(1)?.ty, bytes),
            Form::Struct | Form::Kind | Form::Entry => Self::Struct(schema, bytes),
        })
    }

    /// The value of a single field that is on the wire, unless JSON leaves it out.
    #[inline(always)]
    fn present(field: &Field, payload: Payload<'a>) -> Result<Option<Self>, Error> {
        let node = Self::single(field.ty, Some(payload))?;
        Ok(match (payload, node) {
            (Payload::Varint(0) | Payload::Bytes([]), _) if field.drops_zero() => None,
            // Go reads an empty named slice back as nil.
            (_, Self::List(_, [])) => Some(Self::Null),
            _ => Some(node),
        })
    }

    fn absent(field: &Field) -> Result<Self, Error> {
        if field.shape != Shape::Single || field.is_pointer() || field.ty == Type::Bytes {
            return Ok(Self::Null);
        }
        Ok(match Self::single(field.ty, None)? {
            Self::List(..) => Self::Null,
            zero => zero,
        })
    }

    fn plain(bytes: &'a [u8]) -> Self {
        Self::Text(Text::Plain(bytes))
    }
}

/// The fields of a message of at most three, which must have no others.
#[inline(always)]
fn known_fields(schema: Schema, bytes: &[u8]) -> Result<[Option<Payload<'_>>; 3], Error> {
    let mut fields = [None; 3];
    let mut records = Records(bytes);
    while let Some((number, payload)) = records.read()? {
        schema.numbered(number)?;
        if let Some(slot) = fields.get_mut(number as usize - 1) {
            *slot = Some(payload);
        }
    }
    Ok(fields)
}

/// The items of a list.
pub(super) struct Items<'a> {
    ty: Type,
    records: Records<'a>,
    pub(super) depth: u8,
    pub(super) taken: usize,
}

impl<'a> Items<'a> {
    pub(super) fn new(ty: Type, bytes: &'a [u8], depth: u8) -> Result<Self, DecodeError> {
        Ok(Self { ty, records: Records(bytes), depth: descend(depth)?, taken: 0 })
    }

    pub(super) fn next(&mut self) -> Result<Option<Node<'a>>, DecodeError> {
        let Some((_, payload)) = self.records.read()? else { return Ok(None) };
        self.taken += 1;
        Node::single(self.ty, Some(payload)).map(Some).map_err(|error| self.locate(error.into()))
    }

    pub(super) fn remaining(&self) -> usize {
        let mut records = self.records;
        std::iter::from_fn(|| records.read().ok().flatten()).count()
    }

    pub(super) fn finish(&self) -> Result<(), DecodeError> {
        if self.records.0.is_empty() {
            return Ok(());
        }
        let length = self.taken + self.remaining();
        Err(DecodeError::new(format!("invalid length {length}, expected {} items", self.taken)))
    }

    #[cold]
    pub(super) fn locate(&self, error: DecodeError) -> DecodeError {
        error.under_index(self.taken - 1)
    }
}

/// The keys and values of a struct or map.
pub(super) struct Members<'a> {
    cursor: Cursor<'a>,
    /// The structs to return to after an inline one.
    outer: Vec<Cursor<'a>>,
    /// How many of `apiVersion` and `kind` are still to come.
    type_fields: u8,
    root: Option<&'a DecodeOptions<'a>>,
    /// The number of a field to leave out, or 0.
    hidden: u32,
    pub(super) depth: u8,
    pub(super) key: Cow<'a, str>,
    pub(super) value: Node<'a>,
}

/// A place in a message and in its list of fields, which advance together.
struct Cursor<'a> {
    schema: Schema,
    fields: &'static [Field],
    records: Records<'a>,
}

impl<'a> Cursor<'a> {
    fn new(schema: Schema, bytes: &'a [u8]) -> Self {
        Self { schema, fields: schema.fields(), records: Records(bytes) }
    }

    /// The next field that JSON has.
    #[inline(always)]
    fn next(&mut self) -> Result<Option<(&'static Field, Node<'a>)>, Error> {
        loop {
            let mut ahead = self.records;
            let record = ahead.read()?;
            let number = record.map_or(u32::MAX, |(number, _)| number);
            while let [field, rest @ ..] = self.fields
                && field.number < number
            {
                self.fields = rest;
                if field.fills() {
                    return Ok(Some((field, Node::absent(field)?)));
                }
            }
            let Some((_, payload)) = record else { return Ok(None) };
            let Some(field) = self.fields.split_off_first().filter(|field| field.number == number) else {
                self.schema.numbered(number)?;
                return Err(Error::Malformed("protobuf fields are out of order"));
            };
            let start = mem::replace(&mut self.records, ahead).0;
            if field.shape == Shape::Single {
                match Node::present(field, payload)? {
                    Some(node) => return Ok(Some((field, node))),
                    None => continue,
                }
            }
            while ahead.read()?.is_some_and(|(next, _)| next == number) {
                self.records = ahead;
            }
            let run = &start[..start.len() - self.records.0.len()];
            return Ok(Some(match (field.shape, field.message()) {
                (Shape::Map, Some(entry)) => (field, Node::Map(entry, run)),
                _ => (field, Node::List(field.ty, run)),
            }));
        }
    }
}

impl<'a> Members<'a> {
    pub(super) fn new(node: Node<'a>, depth: u8) -> Result<Self, DecodeError> {
        let (cursor, root, hidden) = match node {
            Node::Struct(schema, bytes) | Node::Map(schema, bytes) => (Cursor::new(schema, bytes), None, 0),
            Node::LeanMetadata(bytes) => (Cursor::new(OBJECT_META, bytes), None, MANAGED_FIELDS),
            Node::Root(root) => (Cursor::new(root.schema, root.bytes), Some(root.options), 0),
            _ => return Err(Error::Malformed("a value has no members").into()),
        };
        Ok(Self {
            type_fields: if root.is_some() && cursor.schema.form() == Form::Kind { 2 } else { 0 },
            cursor,
            outer: Vec::new(),
            root,
            hidden,
            depth: descend(depth)?,
            key: Cow::Borrowed(""),
            value: Node::Null,
        })
    }

    /// Moves `key` and `value` to the next member, if there is one.
    pub(super) fn advance(&mut self) -> Result<bool, DecodeError> {
        if let Some(options) = self.root
            && self.type_fields > 0
        {
            self.type_fields -= 1;
            let (key, value) =
                [("kind", options.kind), ("apiVersion", options.api_version)][usize::from(self.type_fields)];
            (self.key, self.value) = (key.into(), Node::plain(value.as_bytes()));
            return Ok(true);
        }
        if self.cursor.schema.form() == Form::Entry {
            return Ok(self.advance_in_map()?);
        }
        loop {
            match self.cursor.next()? {
                Some((field, Node::Struct(schema, bytes))) if field.is_inline() => {
                    self.outer.push(mem::replace(&mut self.cursor, Cursor::new(schema, bytes)));
                }
                Some((field, _)) if field.number == self.hidden => {}
                Some((field, node)) => {
                    self.key = field.name.into();
                    self.value = match (self.root, node) {
                        (Some(options), Node::Struct(OBJECT_META, bytes)) if !options.managed_fields => {
                            Node::LeanMetadata(bytes)
                        }
                        _ => node,
                    };
                    return Ok(true);
                }
                None => match self.outer.pop() {
                    Some(outer) => self.cursor = outer,
                    None => return Ok(false),
                },
            }
        }
    }

    fn advance_in_map(&mut self) -> Result<bool, Error> {
        let Some((_, entry)) = self.cursor.records.read()? else { return Ok(false) };
        let [key, value, _] = known_fields(self.cursor.schema, entry.bytes()?)?;
        self.key = text_or_empty(key)?;
        self.value = Node::single(self.cursor.schema.numbered(2)?.ty, value)?;
        Ok(true)
    }

    #[cold]
    pub(super) fn locate(&self, error: DecodeError) -> DecodeError {
        error.under(&self.key)
    }
}
