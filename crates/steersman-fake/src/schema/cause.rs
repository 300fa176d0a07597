//! One reason why an object was refused, in the API server's words.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use super::value::go_json;

/// An item of a Status's `details.causes`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Cause {
    pub(crate) reason: &'static str,
    pub(crate) field: String,
    pub(crate) message: String,
}

impl Cause {
    /// `detail` may be empty.
    pub(super) fn of(reason: &'static str, field: impl Display, summary: impl Display, detail: &str) -> Self {
        let field = Some(field.to_string()).filter(|field| !field.is_empty());
        let separator = if detail.is_empty() { "" } else { ": " };
        let message = format!("{summary}{separator}{detail}");
        Self { reason, field: field.unwrap_or_else(|| "<nil>".into()), message }
    }

    pub(crate) fn invalid(field: impl Display, value: &Value, detail: &str) -> Self {
        Self::of("FieldValueInvalid", field, format_args!("Invalid value: {}", shown(value)), detail)
    }

    pub(crate) fn required(field: impl Display, detail: &str) -> Self {
        Self::of("FieldValueRequired", field, "Required value", detail)
    }

    pub(crate) fn forbidden(field: impl Display, detail: &str) -> Self {
        Self::of("FieldValueForbidden", field, "Forbidden", detail)
    }

    pub(crate) fn duplicate(field: impl Display, value: &Value) -> Self {
        Self::of("FieldValueDuplicate", field, "Duplicate value", &shown(value))
    }

    pub(crate) fn unsupported(field: impl Display, value: &Value, supported: &[Value]) -> Self {
        let quote =
            |value: &Value| format!("{:?}", value.as_str().map_or_else(|| go_json(value), Into::into));
        let detail =
            format!("supported values: {}", supported.iter().map(quote).collect::<Vec<_>>().join(", "));
        Self::of(
            "FieldValueNotSupported",
            field,
            format_args!("Unsupported value: {}", shown(value)),
            &detail,
        )
    }

    pub(crate) fn too_long(field: impl Display, limit: usize) -> Self {
        let detail = format!("may not be more than {limit} byte{}", plural(limit));
        Self::of("FieldValueTooLong", field, "Too long", &detail)
    }

    pub(crate) fn too_many(field: impl Display, count: usize, limit: usize) -> Self {
        let detail = format!("must have at most {limit} item{}", plural(limit));
        Self::of("FieldValueTooMany", field, format_args!("Too many: {count}"), &detail)
    }
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| go_json(value), |text| format!("{text:?}"))
}
