use std::sync::Arc;

use steersman_wire::{Encoding, Header};

use super::{Gvk, Origin};

/// `<namespace>/<name>` of an owner that an owner reference cannot name. The names are operator-sdk's.
pub(crate) const OWNER_ANNOTATION: &str = "operator-sdk/primary-resource";
/// That owner's `<Kind>.<group>`.
pub(crate) const OWNER_TYPE_ANNOTATION: &str = "operator-sdk/primary-resource-type";

/// Ends each string. The server allows it in no label, name or finalizer.
const END: char = '\0';
/// Ends the labels, and then the owners.
const SECTION: char = '\x01';

/// The part of a header that siblings have in common, packed into one string so that they can share it.
pub(crate) struct Shape {
    pub origin: Arc<Origin>,
    pub encoding: Encoding,
    text: Box<str>,
    owners_at: u32,
    finalizers_at: u32,
}

/// One owner of an object, named by an owner reference or by annotations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner<'a> {
    /// The owner's API group.
    pub group: &'a str,
    /// The owner's kind.
    pub kind: &'a str,
    /// The owner's name.
    pub name: &'a str,
    /// The owner's UID, which annotations do not record.
    pub uid: Option<&'a str>,
    /// The owner's namespace, which only annotations record.
    pub namespace: Option<&'a str>,
    /// Whether this is the managing owner. An owner by annotation always is.
    pub controller: bool,
}

impl Owner<'_> {
    pub(crate) fn is_kind(&self, gvk: &Gvk) -> bool {
        self.kind == gvk.kind() && self.group == gvk.group()
    }
}

impl Shape {
    pub fn write_text(header: &Header<'_>, text: &mut String) {
        let push = |text: &mut String, parts: &[&str]| {
            // Only annotations can hold the separators, and no owner has such a name.
            if !parts.iter().any(|part| part.bytes().any(|byte| byte <= SECTION as u8)) {
                parts.iter().for_each(|part| text.extend([*part, "\0"]));
            }
        };
        header.labels.iter().for_each(|(key, value)| push(text, &[key, value]));
        text.push(SECTION);
        for owner in &header.owners {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            let role = if owner.controller { "c" } else { "o" };
            push(text, &[role, group, &owner.kind, &owner.name, &owner.uid]);
        }
        let annotation = |key| header.annotations.iter().find(|(k, _)| k == key).map(|(_, value)| &**value);
        if let (Some(path), Some(kind)) = (annotation(OWNER_ANNOTATION), annotation(OWNER_TYPE_ANNOTATION)) {
            let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
            let (namespace, name) = path.split_once('/').unwrap_or(("", path));
            push(text, &["a", group, kind, name, namespace]);
        }
        text.push(SECTION);
        header.finalizers.iter().for_each(|finalizer| push(text, &[finalizer]));
    }

    pub fn new(origin: Arc<Origin>, encoding: Encoding, text: &str) -> Self {
        let owners_at = text.find(SECTION).map_or(0, |at| at as u32 + 1);
        let finalizers_at = text.rfind(SECTION).map_or(0, |at| at as u32 + 1);
        Self { origin, encoding, text: text.into(), owners_at, finalizers_at }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The labels as one comparable string.
    pub fn label_text(&self) -> &str {
        self.text[..self.owners_at as usize].trim_end_matches(SECTION)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = strings(self.label_text());
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        let mut parts = strings(&self.text[self.owners_at as usize..self.finalizers_at as usize]);
        std::iter::from_fn(move || {
            let (role, group, kind) = (parts.next()?, parts.next()?, parts.next()?);
            let (name, last) = (parts.next()?, parts.next()?);
            let (uid, namespace) = if role == "a" { (None, Some(last)) } else { (Some(last), None) };
            Some(Owner { group, kind, name, uid, namespace, controller: role != "o" })
        })
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        strings(&self.text[self.finalizers_at as usize..])
    }
}

/// The strings are short, so a plain scan beats the searcher behind `str::split`.
fn strings(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (first, rest) = text.split_at(text.bytes().position(|byte| byte == END as u8)?);
        text = &rest[1..];
        Some(first)
    })
}
