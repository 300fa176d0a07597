//! How a type merges, for built-in kinds and custom resources alike.

use std::sync::Arc;

use serde_json::{Value, json};
use steersman_wire::{FieldInfo, Schema, Shape as Count, ValueType};

use super::{
    built_in,
    node::{Kind, ListType, Node},
};

/// How a kind's objects merge. Cloning is cheap.
#[derive(Clone, Debug)]
pub(crate) struct Shape(Source);

#[derive(Clone, Debug)]
enum Source {
    BuiltIn(Schema),
    Custom(Arc<Node>),
}

impl Shape {
    /// `None` for a kind that is not in the table, as CustomResourceDefinition is not.
    pub(crate) fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        Schema::of(api_version, kind).map(|schema| Self(Source::BuiltIn(schema)))
    }

    pub(crate) fn of_crd(open_api_v3_schema: &Value) -> Self {
        Self(Source::Custom(Arc::new(Node::root(open_api_v3_schema))))
    }

    pub(crate) fn root(&self) -> Type<'_> {
        match &self.0 {
            Source::BuiltIn(schema) => Type::Struct { schema: *schema, atomic: false },
            Source::Custom(node) => Type::Custom(node),
        }
    }

    /// What a create starts from. The structs that Go always writes are there already, so nobody owns them.
    pub(crate) fn blank(&self) -> Value {
        match &self.0 {
            Source::BuiltIn(schema) => built_in::zero(ValueType::Struct(*schema)),
            Source::Custom(_) => json!({}),
        }
    }
}

/// The type at one place in an object.
#[derive(Clone, Copy)]
pub(crate) enum Type<'a> {
    Scalar(Scalar),
    Struct {
        schema: Schema,
        atomic: bool,
    },
    /// A list or map of a built-in type.
    Collection(FieldInfo),
    Custom(&'a Node),
    /// Anything. Maps merge by key, and lists are replaced.
    Deduced,
    /// Anything, always replaced.
    Opaque,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scalar {
    Any,
    String,
    Number,
    Boolean,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Scalar(Scalar),
    List { atomic: bool },
    Map { atomic: bool },
}

const METADATA: Type<'_> = Type::Struct { schema: Schema::OBJECT_META, atomic: false };

impl<'a> Type<'a> {
    /// Where the type allows several forms, the value picks one.
    pub(crate) fn form(self, value: &Value) -> Form {
        let deduce = |atomic_list, atomic_map| match value {
            Value::Array(_) => Form::List { atomic: atomic_list },
            Value::Object(_) | Value::Null => Form::Map { atomic: atomic_map },
            _ => Form::Scalar(Scalar::Any),
        };
        match self {
            Self::Scalar(scalar) => Form::Scalar(scalar),
            Self::Struct { atomic, .. } => Form::Map { atomic },
            Self::Collection(field) if field.shape == Count::List => Form::List { atomic: !field.granular },
            Self::Collection(field) => Form::Map { atomic: !field.granular },
            Self::Deduced => deduce(true, false),
            Self::Opaque => deduce(true, true),
            Self::Custom(node) => match node.kind {
                Kind::Any => deduce(node.list_type == ListType::Atomic, node.atomic_map),
                Kind::Object => Form::Map { atomic: node.atomic_map },
                Kind::Array => Form::List { atomic: node.list_type == ListType::Atomic },
                Kind::String if matches!(&*node.format, "" | "byte") => Form::Scalar(Scalar::String),
                Kind::String => Form::Scalar(Scalar::Any),
                Kind::Integer | Kind::Number => Form::Scalar(Scalar::Number),
                Kind::Boolean => Form::Scalar(Scalar::Boolean),
            },
        }
    }

    /// The type of a field that the schema names.
    pub(crate) fn named(self, key: &str) -> Option<Self> {
        let type_meta = matches!(key, "apiVersion" | "kind");
        match self {
            Self::Struct { schema, .. } if type_meta && schema.is_kind() => {
                Some(Self::Scalar(Scalar::String))
            }
            Self::Struct { schema, .. } => schema.field(key).map(|field| match field.shape {
                Count::Single => Self::element(field),
                Count::List | Count::Map => Self::Collection(field),
            }),
            Self::Custom(node) if node.is_implied(key) => {
                Some(if type_meta { Self::Scalar(Scalar::String) } else { METADATA })
            }
            Self::Custom(node) => node.properties.get(key).map(Self::Custom),
            _ => None,
        }
    }

    /// The type under any key of a struct or map, or `None` if the key is not allowed.
    pub(crate) fn declared(self, key: &str) -> Option<Self> {
        self.named(key).or_else(|| match self {
            Self::Scalar(_) | Self::Struct { .. } => None,
            Self::Collection(_) => Some(self.item()),
            Self::Custom(node) => match &node.additional {
                Some(values) => Some(Self::Custom(values)),
                None => (node.open || node.properties.is_empty() && !node.resource).then_some(Self::Deduced),
            },
            Self::Deduced | Self::Opaque => Some(self),
        })
    }

    /// As [`declared`](Self::declared), for an object that has been accepted.
    pub(crate) fn child(self, key: &str) -> Self {
        self.declared(key).unwrap_or(Self::Deduced)
    }

    /// The type of a list's items.
    pub(crate) fn item(self) -> Self {
        match self {
            Self::Collection(field) if field.nested_list => Self::Opaque,
            Self::Collection(field) => Self::element(field),
            Self::Custom(node) => node.items.as_deref().map_or(Self::Opaque, Self::Custom),
            _ => Self::Opaque,
        }
    }

    fn element(field: FieldInfo) -> Self {
        match field.value {
            ValueType::Struct(schema) => Self::Struct { schema, atomic: field.atomic_value },
            ValueType::Json => Self::Opaque,
            ValueType::Bool => Self::Scalar(Scalar::Boolean),
            ValueType::Int32 | ValueType::Int64 => Self::Scalar(Scalar::Number),
            ValueType::String | ValueType::Bytes => Self::Scalar(Scalar::String),
            _ => Self::Scalar(Scalar::Any),
        }
    }

    /// The fields that identify a list's items. None for a set.
    pub(crate) fn list_keys(self) -> Vec<&'a str> {
        match self {
            Self::Collection(field) => field.list_keys.to_vec(),
            Self::Custom(node) => node.list_keys.iter().map(String::as_str).collect(),
            _ => Vec::new(),
        }
    }

    /// What stands for a key field that an item of this type leaves out.
    pub(crate) fn key_default(self, key: &str) -> Option<Value> {
        match self {
            Self::Struct { schema, .. } => schema.declared_default(key).map(Into::into).or_else(|| {
                let field = schema.field(key).filter(|field| !field.omit_empty && !field.pointer)?;
                Some(built_in::zero(field.value))
            }),
            Self::Custom(node) => node.properties.get(key)?.default.clone(),
            _ => None,
        }
    }

    /// The Go field under this key, whose tags guide a strategic merge patch.
    pub(crate) fn go_field(self, key: &str) -> Option<FieldInfo> {
        if let Self::Struct { schema, .. } = self { schema.field(key) } else { None }
    }
}
