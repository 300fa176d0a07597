//! What each protobuf message holds, and how Go writes it as JSON.

#[rustfmt::skip]
mod generated;
mod info;

use std::fmt;

pub(crate) use generated::{OBJECT_META, STATUS};
pub use info::{FieldInfo, ValueType};

use crate::Error;

/// The layout of one built-in type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Schema(u16);

/// How many values a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One value.
    Single,
    /// A list.
    List,
    /// A map with string keys.
    Map,
}

impl Schema {
    /// The layout of a built-in kind, or `None` if the kind has to travel as JSON, as custom resources
    /// and their definitions do.
    pub fn of(api_version: &str, kind: &str) -> Option<Schema> {
        let found = generated::KINDS.binary_search_by(|entry| (entry.0, entry.1).cmp(&(kind, api_version)));
        found.ok().map(|index| Schema(generated::KINDS[index].2))
    }

    #[inline]
    pub(crate) fn form(self) -> Form {
        self.message().form
    }

    /// In ascending order of number.
    #[inline]
    pub(crate) fn fields(self) -> &'static [Field] {
        self.message().fields
    }

    #[inline]
    pub(crate) fn numbered(self, number: u32) -> Result<&'static Field, Error> {
        let fields = self.fields();
        // Most messages number their fields from 1 without gaps.
        match fields.get((number as usize).wrapping_sub(1)) {
            Some(field) if field.number == number => Ok(field),
            _ => match fields.binary_search_by_key(&number, |field| field.number) {
                Ok(index) => Ok(&fields[index]),
                Err(_) => Err(Error::UnknownField { message: self.message().name, number }),
            },
        }
    }

    #[inline]
    fn message(self) -> &'static Message {
        &generated::MESSAGES[usize::from(self.0)]
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({})", self.message().name)
    }
}

struct Message {
    name: &'static str,
    form: Form,
    fields: &'static [Field],
}

/// What a message becomes in JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Struct,
    /// A struct that has `apiVersion` and `kind` when it stands alone.
    Kind,
    /// A key and a value of a map.
    Entry,
    /// A named Go slice, wrapped in a message of one repeated field.
    Slice,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// JSON text in a field of bytes.
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    Bool,
    Int32,
    Int64,
    Str,
    Bytes,
    Msg(u16),
}

impl Type {
    #[inline]
    pub(crate) fn is_varint(self) -> bool {
        matches!(self, Self::Bool | Self::Int32 | Self::Int64)
    }

    #[inline]
    pub(crate) fn message(self) -> Option<Schema> {
        if let Self::Msg(index) = self { Some(Schema(index)) } else { None }
    }
}

pub(crate) struct Field {
    pub(crate) number: u32,
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    /// For a map, the type of its entries.
    pub(crate) ty: Type,
    flags: u8,
    list_keys: &'static [&'static str],
}

impl Field {
    const OMIT_EMPTY: u8 = 1;
    const POINTER: u8 = 2;
    const DROP_ZERO: u8 = 4;
    const FILL: u8 = 8;
    const GRANULAR: u8 = 16;
    const ATOMIC_VALUE: u8 = 32;
    const PATCH_MERGE: u8 = 64;
    const PATCH_REPLACE: u8 = 128;

    #[inline]
    pub(crate) fn message(&self) -> Option<Schema> {
        self.ty.message()
    }

    /// Whether JSON has the fields of this struct in place of the struct.
    #[inline]
    pub(crate) fn is_inline(&self) -> bool {
        self.name.is_empty()
    }

    #[inline]
    pub(crate) fn is_pointer(&self) -> bool {
        self.flags & Self::POINTER != 0
    }

    /// Whether JSON leaves out a zero that the wire has.
    #[inline]
    pub(crate) fn drops_zero(&self) -> bool {
        self.flags & Self::DROP_ZERO != 0
    }

    /// Whether JSON has a zero or null where the wire has nothing.
    #[inline]
    pub(crate) fn fills(&self) -> bool {
        self.flags & Self::FILL != 0
    }

    const fn keyed(self, list_keys: &'static [&'static str]) -> Self {
        Self { list_keys, ..self }
    }
}

// The generated table calls these two thousands of times, hence the short names.

const fn m(name: &'static str, form: Form, fields: &'static [Field]) -> Message {
    Message { name, form, fields }
}

const fn f(number: u32, name: &'static str, shape: Shape, ty: Type, flags: u8) -> Field {
    Field { number, name, shape, ty, flags, list_keys: &[] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_the_order_that_searches_rely_on() {
        assert!(generated::KINDS.is_sorted_by(|a, b| (a.0, a.1) < (b.0, b.1)));
        for message in &generated::MESSAGES {
            assert!(message.fields.is_sorted_by(|a, b| a.number < b.number), "{}", message.name);
        }
    }
}
