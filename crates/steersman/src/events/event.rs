//! An event, and how any text is made to pass the server's validation.

use std::sync::Arc;

use serde::Serialize;

use crate::object::{Entry, Obj};

const NOTE_BYTES: usize = 1024;
/// The limit on the reason, the action and the reporting instance.
pub(super) const WORD_BYTES: usize = 128;

/// Something that happened to an object, as `kubectl describe` shows it. See [`Ctx::event`](crate::Ctx::event).
///
/// Text past the server's limits (128 bytes for the reason and the action, 1,024 for the note) is cut short.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[must_use = "an event does nothing until it is recorded"]
pub struct Event {
    #[serde(rename = "type")]
    type_: &'static str,
    pub(super) reason: String,
    action: String,
    note: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    related: Option<Arc<Reference>>,
}

impl Event {
    /// Things went as they should. `reason` is a fixed word in `UpperCamelCase`, and `note` is for people.
    pub fn normal(reason: &str, note: impl Into<String>) -> Self {
        Self::new("Normal", reason, note.into())
    }

    /// Something may need attention.
    pub fn warning(reason: &str, note: impl Into<String>) -> Self {
        Self::new("Warning", reason, note.into())
    }

    fn new(type_: &'static str, reason: &str, note: String) -> Self {
        let (reason, note) = (word(reason), shorten(note, NOTE_BYTES));
        Self { type_, reason, action: "Reconcile".to_owned(), note, related: None }
    }

    /// What the controller did or failed to do, such as `Upgrade`. The default is `Reconcile`.
    pub fn action(self, action: &str) -> Self {
        Self { action: word(action), ..self }
    }

    /// A second object that is involved, such as the child that was created.
    pub fn related<V>(self, object: &Obj<V>) -> Self {
        Self { related: Some(Arc::new(Reference::to(&object.entry))), ..self }
    }
}

/// Names an object but not its version, so that a repeat is recognised after the object has changed.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reference {
    api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    uid: String,
}

impl Reference {
    pub fn to(entry: &Entry) -> Self {
        Self {
            api_version: entry.resource().api_version.clone(),
            kind: entry.resource().gvk.kind().to_owned(),
            namespace: entry.namespace().to_owned(),
            name: entry.name().to_owned(),
            uid: entry.uid().to_owned(),
        }
    }
}

/// For the fields that may be neither empty nor long.
pub(super) fn word(text: &str) -> String {
    shorten(if text.is_empty() { "Unknown" } else { text }.to_owned(), WORD_BYTES)
}

/// At most `bytes` of the text, ending in an ellipsis if there was more.
pub(crate) fn shorten(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes - '…'.len_utf8()));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

/// The nearest DNS subdomain of at most `bytes`. Objects such as `system:node` have names that are none.
pub(super) fn subdomain(text: &str, bytes: usize) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let text: String = text.chars().map(allowed).take(bytes).collect();
    let labels: Vec<_> = text.split('.').map(|l| l.trim_matches('-')).filter(|l| !l.is_empty()).collect();
    if labels.is_empty() { "unnamed".to_owned() } else { labels.join(".") }
}

/// The nearest qualified name: `name` or `prefix/name`, as for the key of a label.
pub(super) fn qualified(text: &str) -> String {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let allowed = |c: char| if c.is_ascii_alphanumeric() || matches!(c, '.' | '_') { c } else { '-' };
    let name: String = name.chars().map(allowed).take(63).collect();
    let name = Some(name.trim_matches(['-', '.', '_'])).filter(|name| !name.is_empty()).unwrap_or("unnamed");
    prefix.map_or(name.to_owned(), |prefix| format!("{}/{name}", subdomain(prefix, 253)))
}
