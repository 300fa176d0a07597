//! What becomes of a built-in object when the server reads it into its Go type and writes it again.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};
use steersman::Quantity;
use steersman_wire::{FieldInfo, Schema, Shape as Count, ValueType};

use super::value::{Object, Path, whole};

/// Drops unknown fields and returns their paths, leaves out what is empty, writes what Go always writes,
/// fills in declared defaults, and makes times and quantities canonical. Of a kind that is not in the table,
/// only the metadata changes.
///
/// Fails, in Go's words, on a value of the wrong type. The object is then partly rewritten.
pub(crate) fn normalize_built_in(
    api_version: &str,
    kind: &str,
    object: &mut Value,
) -> Result<Vec<String>, String> {
    // A Go type can tell an empty list, which clears the entries, from none.
    let clears = object["metadata"]["managedFields"] == json!([]);
    let unknown = match Schema::of(api_version, kind) {
        Some(schema) => normalize(schema, object, &Path::Root),
        None => normalize_metadata(object),
    }?;
    if clears {
        object["metadata"]["managedFields"] = json!([]);
    }
    Ok(unknown)
}

/// As [`normalize_built_in`], for only the `metadata` of any object.
pub(crate) fn normalize_metadata(object: &mut Value) -> Result<Vec<String>, String> {
    let Some(metadata) = object.get_mut("metadata") else { return Ok(Vec::new()) };
    normalize(Schema::OBJECT_META, metadata, &Path::Field(&Path::Root, "metadata"))
}

pub(super) fn normalize(schema: Schema, value: &mut Value, path: &Path) -> Result<Vec<String>, String> {
    let mut reader = Reader { unknown: Vec::new() };
    reader.value(ValueType::Struct(schema), value, schema, path)?;
    Ok(reader.unknown)
}

/// The JSON of a Go value that was never set.
pub(super) fn zero(of: ValueType) -> Value {
    match of {
        ValueType::Bool => false.into(),
        ValueType::Int32 | ValueType::Int64 | ValueType::IntOrString => 0.into(),
        ValueType::String => "".into(),
        ValueType::Quantity => "0".into(),
        ValueType::Bytes | ValueType::Time | ValueType::MicroTime | ValueType::Json => Value::Null,
        ValueType::Struct(schema) => {
            let mut fields = Object::new();
            fill(schema, &mut fields);
            fields.into()
        }
    }
}

fn fill(schema: Schema, fields: &mut Object) {
    schema.for_each_field(&mut |field| {
        if field.value == ValueType::String
            && !fields.contains_key(field.name)
            && let Some(default) = schema.declared_default(field.name).filter(|default| !default.is_empty())
        {
            fields.insert(field.name.into(), default.into());
        } else if field.always_written && !fields.contains_key(field.name) {
            let nil = field.pointer || field.shape != Count::Single;
            fields.insert(field.name.into(), if nil { Value::Null } else { zero(field.value) });
        }
    });
}

/// Whether the field reads the same as if it were not there. Storage keeps no empty list or map.
fn is_unset(field: &FieldInfo, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => field.shape == Count::List && items.is_empty(),
        Value::Object(entries) => field.shape == Count::Map && entries.is_empty(),
        _ => field.drops_zero && (value == "" || value == 0 || value == false),
    }
}

struct Reader {
    unknown: Vec<String>,
}

impl Reader {
    fn fields(&mut self, schema: Schema, fields: &mut Object, path: &Path) -> Result<(), String> {
        let mut dropped = Vec::new();
        for (name, value) in fields.iter_mut() {
            let path = Path::Field(path, name);
            if let Some(field) = schema.field(name) {
                self.field(&field, value, schema, &path)?;
                dropped.extend(is_unset(&field, value).then(|| name.clone()));
            } else if schema.is_kind() && matches!(name.as_str(), "apiVersion" | "kind") {
                self.value(ValueType::String, value, schema, &path)?;
            } else {
                self.unknown.push(path.to_string());
                dropped.push(name.clone());
            }
        }
        for name in dropped {
            fields.remove(&name);
        }
        fill(schema, fields);
        Ok(())
    }

    fn field(
        &mut self,
        field: &FieldInfo,
        value: &mut Value,
        owner: Schema,
        path: &Path,
    ) -> Result<(), String> {
        let mut element = *field;
        element.shape = if field.nested_list { Count::List } else { Count::Single };
        element.nested_list = false;
        let mut read = |value: &mut Value, path: &Path| match element.shape {
            Count::Single => self.value(field.value, value, owner, path),
            _ => self.field(&element, value, owner, path),
        };
        match (field.shape, value) {
            (_, Value::Null) => Ok(()),
            (Count::Single, value) => self.value(field.value, value, owner, path),
            (Count::List, Value::Array(items)) => items
                .iter_mut()
                .enumerate()
                .try_for_each(|(index, item)| read(item, &Path::Index(path, index))),
            (Count::Map, Value::Object(entries)) => {
                entries.iter_mut().try_for_each(|(key, value)| read(value, &Path::Key(path, key)))
            }
            (Count::List, value) => Err(mismatch(value, owner, path, &format!("[]{}", go_name(field.value)))),
            (Count::Map, value) => {
                Err(mismatch(value, owner, path, &format!("map[string]{}", go_name(field.value))))
            }
        }
    }

    fn value(&mut self, of: ValueType, value: &mut Value, owner: Schema, path: &Path) -> Result<(), String> {
        let fits = |value: &Value| value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
        match (of, &mut *value) {
            (ValueType::Bytes, Value::Null) => *value = "".into(),
            (_, Value::Null) => *value = zero(of),
            (ValueType::Struct(schema), Value::Object(fields)) => self.fields(schema, fields, path)?,
            (ValueType::Json, _)
            | (ValueType::Bool, Value::Bool(_))
            | (ValueType::String | ValueType::IntOrString, Value::String(_)) => {}
            (ValueType::Int32 | ValueType::IntOrString, number) if fits(number) => {}
            (ValueType::Int64, Value::Number(number)) if number.is_i64() => {}
            (ValueType::Bytes, Value::String(text)) => *text = canonical_base64(text)?,
            (ValueType::Time | ValueType::MicroTime, Value::String(text)) => {
                *value = canonical_time(of, text)?
            }
            (ValueType::Quantity, _) => *value = canonical_quantity(value)?,
            _ => return Err(mismatch(value, owner, path, &go_name(of))),
        }
        Ok(())
    }
}

fn canonical_base64(text: &str) -> Result<String, String> {
    use base64::{
        DecodeError, alphabet,
        engine::{GeneralPurpose, GeneralPurposeConfig},
    };
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );

    let text = text.replace(['\r', '\n'], "");
    LENIENT.decode(&text).map(|bytes| STANDARD.encode(bytes)).map_err(|error| {
        let foreign = text.find(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
        let offset = match error {
            DecodeError::InvalidByte(offset, _) => offset,
            _ => text.len() / 4 * 4,
        };
        format!("illegal base64 data at input byte {}", foreign.unwrap_or(offset))
    })
}

fn canonical_time(of: ValueType, text: &str) -> Result<Value, String> {
    let micro = of == ValueType::MicroTime;
    let fraction =
        text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    let shaped = text.get(10..11) == Some("T") && text.get(16..17) == Some(":") && (!micro || fraction == 6);
    match text.parse::<Timestamp>() {
        Ok(_) if text.starts_with("0001-01-01T00:00:00") => Ok(Value::Null),
        Ok(time) if shaped && micro => Ok(json!(format!("{time:.6}"))),
        Ok(time) if shaped => Ok(json!(format!("{time:.0}"))),
        _ => {
            let layout = if micro { "2006-01-02T15:04:05.000000Z07:00" } else { "2006-01-02T15:04:05Z07:00" };
            let (rest, part) = match text.get(19..) {
                Some(rest) if micro && fraction != 6 => (rest, ".000000"),
                _ => (text, "2006"),
            };
            Err(format!("parsing time {text:?} as {layout:?}: cannot parse {rest:?} as {part:?}"))
        }
    }
}

fn canonical_quantity(value: &Value) -> Result<Value, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    text.parse::<Quantity>().map(|quantity| quantity.to_string().into()).map_err(|_| {
        "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'".into()
    })
}

fn go_name(of: ValueType) -> String {
    match of {
        ValueType::Bool => "bool",
        ValueType::Int32 | ValueType::IntOrString => "int32",
        ValueType::Int64 => "int64",
        ValueType::Bytes => "[]uint8",
        ValueType::Struct(schema) => schema.name().split_once('.').map_or("", |(_group, name)| name),
        _ => "string",
    }
    .into()
}

fn mismatch(value: &Value, owner: Schema, path: &Path, expected: &str) -> String {
    let found = match value {
        Value::Bool(_) => "bool".into(),
        Value::Number(_) if expected.starts_with("int") => {
            format!("number {}", whole(value).map_or_else(|| value.clone(), Value::from))
        }
        Value::Number(_) => "number".into(),
        Value::Array(_) => "array".into(),
        Value::Object(_) => "object".into(),
        _ => String::from("string"),
    };
    // Go names the innermost struct, and then the path without its indexes and keys.
    let (mut names, mut at) = (Vec::new(), path);
    while let Path::Field(parent, _) | Path::Key(parent, _) | Path::Index(parent, _) = at {
        if let Path::Field(_, name) = at {
            names.push(*name);
        }
        at = parent;
    }
    names.extend(owner.name().rsplit('.').next());
    names.reverse();
    let place = if names.len() > 1 { format!("struct field {}", names.join(".")) } else { "value".into() };
    format!("json: cannot unmarshal {found} into Go {place} of type {expected}")
}
