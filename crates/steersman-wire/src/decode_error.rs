//! Why an object does not fit a type, told without the object's values.

use std::fmt;

use crate::Error;

/// An object does not decode into the type asked for.
///
/// It never quotes a value, because the object may be a Secret. For that reason the text of an error
/// raised by a type's own `Deserialize` code is withheld.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    path: String,
    message: String,
}

impl DecodeError {
    /// Where decoding failed, such as `spec.containers[0].name`. Empty for the object as a whole.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// What was expected, and what type of value was found.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// `message` must be free of values.
    #[cold]
    pub(crate) fn new(message: String) -> Self {
        Self(Box::new(Details { path: String::new(), message }))
    }

    /// Puts a field or map key in front of the path.
    #[cold]
    pub(crate) fn under(mut self, step: &str) -> Self {
        let path = &mut self.0.path;
        let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
        *path = format!("{step}{dot}{path}");
        self
    }

    #[cold]
    pub(crate) fn under_index(self, index: usize) -> Self {
        self.under(&format!("[{index}]"))
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            "" => f.write_str(self.message()),
            path => write!(f, "{path}: {}", self.message()),
        }
    }
}

impl std::error::Error for DecodeError {}

impl From<Error> for DecodeError {
    #[cold]
    fn from(error: Error) -> Self {
        Self::new(error.to_string())
    }
}

impl serde::de::Error for DecodeError {
    #[cold]
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(redact(&message.to_string()))
    }
}

/// Keeps the parts of serde's standard messages that come from the type. It works on text because that
/// is all that `serde_json` keeps.
fn redact(message: &str) -> String {
    const ABOUT_THE_TYPE: [&str; 5] = [
        "missing field `",
        "duplicate field `",
        "unknown field `",
        "invalid length ",
        "data did not match any variant of untagged enum ",
    ];
    if ABOUT_THE_TYPE.iter().any(|start| message.starts_with(start)) {
        return message.to_owned();
    }
    // A value may itself contain the separator, so only the last one is trusted.
    if !message.ends_with("there are no variants")
        && let Some((found, expected)) = message.rsplit_once(", expected ")
    {
        if found.starts_with("unknown variant `") {
            return format!("unknown variant, expected {expected}");
        }
        if let Some((problem @ ("invalid type" | "invalid value"), found)) = found.split_once(": ") {
            return format!("{problem}: {}, expected {expected}", type_of(found));
        }
    }
    "the value is not valid for its type".to_owned()
}

fn type_of(found: &str) -> &'static str {
    const TYPES: [(&str, &str); 8] = [
        ("string", "string"),
        ("integer", "integer"),
        ("floating point", "floating point"),
        ("boolean", "boolean"),
        ("sequence", "sequence"),
        ("map", "map"),
        ("null", "null"),
        ("unit value", "null"),
    ];
    TYPES.iter().find(|(start, _)| found.starts_with(start)).map_or("value", |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn values_that_imitate_the_message_are_removed() {
        for (message, redacted) in [
            (r#"invalid type: string "a, expected b", expected u8"#, "invalid type: string, expected u8"),
            ("invalid value: integer `300`, expected u8", "invalid value: integer, expected u8"),
            ("invalid value: hunter2, expected a port", "invalid value: value, expected a port"),
            ("unknown variant `a`, expected b`, expected `On`", "unknown variant, expected `On`"),
            ("unknown variant `a, expected b`, there are no variants", "the value is not valid for its type"),
            ("cannot parse hunter2, expected a digit", "the value is not valid for its type"),
        ] {
            assert_eq!(redact(message), redacted);
        }
    }
}
