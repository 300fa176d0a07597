//! Shows a [`Node`] to serde as `serde_json` would show the same value.
//!
//! This code is compiled again for every type that is decoded, so it only dispatches.

use std::iter;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, StrDeserializer};
use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};
use serde::forward_to_deserialize_any;
use serde_json::de::SliceRead;

use super::node::{Items, Members, Node, Root};
use super::walk::normalize;
use crate::{DecodeError, DecodeOptions, Schema, json};

/// The name under which `serde_json::value::RawValue` asks for JSON text.
const RAW_VALUE: &str = "$serde_json::private::RawValue";

pub(crate) fn decode<T: DeserializeOwned>(
    schema: Schema,
    bytes: &[u8],
    options: &DecodeOptions<'_>,
) -> Result<T, DecodeError> {
    let attempt = |bytes: &[u8]| {
        T::deserialize(Value { node: &Node::Root(&Root { schema, bytes, options }), depth: 0 })
    };
    // Protobuf allows any order of fields, and packing. Go uses neither, so they cost a second attempt
    // here and nothing in the first.
    attempt(bytes).or_else(|error| match normalize(schema, bytes, 0) {
        Ok(normal) if normal != bytes => attempt(&normal),
        _ => Err(error),
    })
}

#[derive(Clone, Copy)]
struct Value<'n, 'de> {
    node: &'n Node<'de>,
    depth: u8,
}

impl Value<'_, '_> {
    fn to_json(self) -> Result<String, DecodeError> {
        serde_json::Value::deserialize(self).map(|value| value.to_string())
    }
}

/// Hands embedded JSON to `serde_json`.
fn embedded<'de, T>(
    text: &'de [u8],
    read: impl FnOnce(&mut serde_json::Deserializer<SliceRead<'de>>) -> serde_json::Result<T>,
) -> Result<T, DecodeError> {
    let mut reader = serde_json::Deserializer::from_slice(text);
    match read(&mut reader) {
        Ok(value) => match reader.end() {
            Ok(()) => Ok(value),
            Err(error) => Err(json::explain(&error, text)),
        },
        Err(error) => Err(json::explain(&error, text)),
    }
}

/// Defines methods whose hint matters only to embedded JSON. Passing it on reuses the code that
/// `serde_json` already has for the type.
macro_rules! hinted {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, DecodeError> {
            match *self.node {
                Node::Json(text) => embedded(text, |reader| reader.$method($($argument,)* visitor)),
                _ => self.visit(visitor),
            }
        }
    )*};
}

impl<'de> Value<'_, 'de> {
    fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match *self.node {
            Node::Null => visitor.visit_unit(),
            Node::Bool(value) => visitor.visit_bool(value),
            Node::Int(value @ 0..) => visitor.visit_u64(value.cast_unsigned()),
            Node::Int(value) => visitor.visit_i64(value),
            Node::Text(text) => visitor.visit_str(&text.render()?),
            Node::List(ty, bytes) => {
                let mut items = Items::new(ty, bytes, self.depth)?;
                let value = visitor.visit_seq(&mut items)?;
                items.finish()?;
                Ok(value)
            }
            node => visitor.visit_map(&mut Members::new(node, self.depth)?),
        }
    }
}

impl<'de> Deserializer<'de> for Value<'_, 'de> {
    type Error = DecodeError;

    hinted! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_unit() deserialize_identifier()
        deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.node {
            Node::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_unit()
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match *self.node {
            Node::Json(text) => embedded(text, |reader| reader.deserialize_bytes(visitor)),
            Node::Text(text) => visitor.visit_bytes(text.render()?.as_bytes()),
            _ => self.visit(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        if name == RAW_VALUE {
            return visitor.visit_map(MapDeserializer::new(iter::once((RAW_VALUE, self.to_json()?))));
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        match *self.node {
            Node::Json(text) => embedded(text, |reader| reader.deserialize_enum(name, variants, visitor)),
            Node::Text(text) => visitor.visit_enum(StrDeserializer::new(&text.render()?)),
            Node::Null | Node::Bool(_) | Node::Int(_) | Node::List(..) => self.visit(visitor),
            node => {
                let mut members = Members::new(node, self.depth)?;
                let value = visitor.visit_enum(MapAccessDeserializer::new(&mut members))?;
                if members.advance()? {
                    return Err(DecodeError::new("expected a map with a single key".to_owned()));
                }
                Ok(value)
            }
        }
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = DecodeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, DecodeError> {
        let Some(node) = &self.next()? else { return Ok(None) };
        match seed.deserialize(Value { node, depth: self.depth }) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(self.locate(error)),
        }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining())
    }
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = DecodeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, DecodeError> {
        if !self.advance()? {
            return Ok(None);
        }
        match seed.deserialize(Key(&self.key)) {
            Ok(key) => Ok(Some(key)),
            Err(error) => Err(self.locate(error)),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, DecodeError> {
        match seed.deserialize(Value { node: &self.value, depth: self.depth }) {
            Ok(value) => Ok(value),
            Err(error) => Err(self.locate(error)),
        }
    }
}

/// A key, which `serde_json` lets a type read as a number or a boolean too.
struct Key<'k>(&'k str);

macro_rules! parsed {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
            match self.0.parse() {
                Ok(value) => visitor.$visit(value),
                Err(_) => visitor.visit_str(self.0),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_str(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_enum(StrDeserializer::new(self.0))
    }

    parsed! {
        deserialize_bool visit_bool deserialize_f32 visit_f64 deserialize_f64 visit_f64
        deserialize_i8 visit_i64 deserialize_i16 visit_i64 deserialize_i32 visit_i64
        deserialize_i64 visit_i64 deserialize_i128 visit_i128
        deserialize_u8 visit_u64 deserialize_u16 visit_u64 deserialize_u32 visit_u64
        deserialize_u64 visit_u64 deserialize_u128 visit_u128
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
