//! The table as seen from JSON, for code that merges or checks objects. The decoder uses none of it.

use super::{Field, Form, Schema, Shape, Type, generated};

/// One field of a built-in type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldInfo {
    /// The name in JSON.
    pub name: &'static str,
    /// Whether the field holds one value, a list or a map.
    pub shape: Shape,
    /// Whether each list item or map value is itself a list of [`value`](Self::value)s.
    pub nested_list: bool,
    /// The type of the value, list item or map value.
    pub value: ValueType,
    /// The layout of the value, list item or map value, if that is a struct in JSON. `None` for
    /// scalars, times, quantities and free-form JSON.
    pub message: Option<Schema>,
    /// The fields that identify a list's items: its `listMapKey`s, else its `patchMergeKey`. The
    /// `patchMergeKey`, if there is one, comes first.
    pub list_keys: &'static [&'static str],
    /// Whether Go tags the field `omitempty`.
    pub omit_empty: bool,
    /// Whether the field is a pointer in Go, so that zero and unset differ.
    pub pointer: bool,
    /// Whether JSON leaves out a single value that is zero.
    pub drops_zero: bool,
    /// Whether JSON has a zero or null when the field is not set.
    pub always_written: bool,
    /// Whether server-side apply merges this list or map item by item.
    pub granular: bool,
    /// Whether server-side apply treats the struct, or each one in the list or map, as one value.
    pub atomic_value: bool,
    /// Whether a strategic merge patch merges this list, rather than replace it.
    pub patch_merge: bool,
    /// Whether a strategic merge patch replaces this struct or map, rather than merge it.
    pub patch_replace: bool,
}

/// The Go type of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// A boolean.
    Bool,
    /// A 32-bit integer.
    Int32,
    /// A 64-bit integer.
    Int64,
    /// A string.
    String,
    /// Bytes, in base64.
    Bytes,
    /// An RFC 3339 time in seconds.
    Time,
    /// An RFC 3339 time in microseconds.
    MicroTime,
    /// A quantity such as `100m`.
    Quantity,
    /// A 32-bit integer or a string.
    IntOrString,
    /// Any JSON.
    Json,
    /// A struct.
    Struct(Schema),
}

impl Schema {
    /// The layout of every object's `metadata`.
    pub const OBJECT_META: Schema = generated::OBJECT_META;

    /// The Go type's group, version and name, such as `core.v1.PodSpec`.
    pub fn name(self) -> &'static str {
        self.message().name
    }

    /// Whether the type has `apiVersion` and `kind`, which are not among its fields.
    pub fn is_kind(self) -> bool {
        self.form() == Form::Kind
    }

    /// The field with this name in JSON, including those of inline structs.
    pub fn field(self, json_name: &str) -> Option<FieldInfo> {
        self.fields().iter().find_map(|field| match field.message() {
            Some(inline) if field.is_inline() => inline.field(json_name),
            _ => (field.name == json_name).then(|| field.info()),
        })
    }

    /// Visits every field, including those of inline structs.
    pub fn for_each_field(self, visit: &mut dyn FnMut(FieldInfo)) {
        for field in self.fields() {
            match field.message() {
                Some(inline) if field.is_inline() => inline.for_each_field(visit),
                _ => visit(field.info()),
            }
        }
    }

    /// The default that the API declares for a string field, such as `TCP` for a port's `protocol`.
    /// Most defaults are set in the server's code, and are not declared.
    pub fn declared_default(self, json_name: &str) -> Option<&'static str> {
        let own = generated::DEFAULTS.iter().find(|entry| entry.0 == self.0 && entry.1 == json_name);
        own.map(|entry| entry.2).or_else(|| {
            let inline = self.fields().iter().filter(|field| field.is_inline());
            inline.filter_map(Field::message).find_map(|schema| schema.declared_default(json_name))
        })
    }
}

impl Field {
    fn info(&self) -> FieldInfo {
        let (mut shape, mut ty, mut nested_list) = (self.shape, self.ty, false);
        let value = loop {
            let schema = match ty {
                Type::Bool => break ValueType::Bool,
                Type::Int32 => break ValueType::Int32,
                Type::Int64 => break ValueType::Int64,
                Type::Str => break ValueType::String,
                Type::Bytes => break ValueType::Bytes,
                Type::Msg(index) => Schema(index),
            };
            match schema.form() {
                Form::Struct | Form::Kind => break ValueType::Struct(schema),
                Form::Time => break ValueType::Time,
                Form::MicroTime => break ValueType::MicroTime,
                Form::Quantity => break ValueType::Quantity,
                Form::IntOrString => break ValueType::IntOrString,
                Form::Json => break ValueType::Json,
                Form::Slice if shape == Shape::Single => shape = Shape::List,
                Form::Slice => nested_list = true,
                Form::Entry => {}
            }
            ty = schema.fields().last().map_or(Type::Str, |inner| inner.ty);
        };
        let has = |flag| self.flags & flag != 0;
        FieldInfo {
            name: self.name,
            shape,
            nested_list,
            value,
            message: if let ValueType::Struct(schema) = value { Some(schema) } else { None },
            list_keys: self.list_keys,
            omit_empty: has(Self::OMIT_EMPTY),
            pointer: self.is_pointer(),
            drops_zero: self.drops_zero(),
            always_written: self.fills(),
            granular: has(Self::GRANULAR),
            atomic_value: has(Self::ATOMIC_VALUE),
            patch_merge: has(Self::PATCH_MERGE),
            patch_replace: has(Self::PATCH_REPLACE),
        }
    }
}
