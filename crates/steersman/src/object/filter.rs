use std::fmt;

use serde_json::Value;

use super::{Entry, Key, Selector, key::is_segment};

/// The part of a query that the server evaluates. It is also the scope of a watch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Filter {
    pub namespace: Option<String>,
    pub labels: Selector,
    fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Field {
    path: String,
    equal: bool,
    value: String,
}

impl Field {
    /// `None` for the fields that only the server knows how to select by.
    fn admits(&self, namespace: &str, name: &str) -> Option<bool> {
        match self.path.as_str() {
            "metadata.name" => Some((name == self.value) == self.equal),
            "metadata.namespace" => Some((namespace == self.value) == self.equal),
            _ => None,
        }
    }

    fn is_opaque(&self) -> bool {
        self.admits("", "").is_none()
    }

    /// Each kind has its own idea of an absent field, so only one that is present is certain.
    fn admits_json(&self, object: &Value) -> Option<bool> {
        match self.path.split('.').try_fold(object, |value, name| value.get(name))? {
            Value::String(text) => Some((*text == self.value) == self.equal),
            _ => None,
        }
    }
}

impl Filter {
    pub fn in_namespace(namespace: Option<String>) -> Self {
        Self { namespace, ..Self::default() }
    }

    pub fn add_field(&mut self, path: &str, equal: bool, value: &str) {
        let field = Field { path: path.to_owned(), equal, value: value.to_owned() };
        if let Err(at) = self.fields.binary_search(&field) {
            self.fields.insert(at, field);
        }
    }

    /// Adds the selectors of `other`, but not its namespace.
    pub fn extend(&mut self, other: &Filter) {
        self.labels.extend(other.labels.clone());
        other.fields.iter().for_each(|field| self.add_field(&field.path, field.equal, &field.value));
    }

    /// This, narrowed to one object.
    pub fn only(&self, key: &Key) -> Filter {
        let mut filter = Filter { namespace: key.namespace().map(str::to_owned), ..self.clone() };
        filter.add_field("metadata.name", true, key.name());
        filter
    }

    /// This without what an object can come to match or not.
    pub fn by_key_alone(&self) -> Filter {
        let fields = self.fields.iter().filter(|field| !field.is_opaque()).cloned().collect();
        Filter { fields, ..Self::in_namespace(self.namespace.clone()) }
    }

    /// How many requirements it has.
    /// The one name that it admits, if it selects by name.
    pub fn name(&self) -> Option<&str> {
        self.fields
            .iter()
            .find(|field| field.equal && field.path == "metadata.name")
            .map(|field| &*field.value)
    }

    pub fn len(&self) -> usize {
        self.labels.len() + self.fields.len()
    }

    /// False for a namespace that cannot exist, and so must stay out of URLs.
    pub fn has_valid_namespace(&self) -> bool {
        self.namespace.as_deref().is_none_or(is_segment)
    }

    /// Whether an object can leave this filter without being deleted.
    pub fn is_selective(&self) -> bool {
        self.labels.len() > 0 || self.opaque().next().is_some()
    }

    fn opaque(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.is_opaque())
    }

    pub fn admits_key(&self, namespace: &str, name: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
            && self.fields.iter().all(|field| field.admits(namespace, name) != Some(false))
    }

    /// Everything but the opaque fields, which the server has checked for the objects of a watch.
    pub fn admits_header(&self, entry: &Entry) -> bool {
        self.admits_key(entry.namespace(), entry.name()) && self.labels.matches(|key| entry.label(key))
    }

    /// Whether the server would select the object; `None` if only the server can tell.
    pub fn admits(&self, entry: &Entry) -> Option<bool> {
        if !self.admits_header(entry) {
            return Some(false);
        }
        if self.opaque().next().is_none() {
            return Some(true);
        }
        let object = entry.json(false).ok()?;
        let verdicts: Vec<_> = self.opaque().map(|field| field.admits_json(&object)).collect();
        if verdicts.contains(&Some(false)) {
            Some(false)
        } else {
            (!verdicts.contains(&None)).then_some(true)
        }
    }

    /// Whether the objects of a watch with this scope can be checked against `wanted` by their headers.
    pub fn can_check(&self, wanted: &Filter) -> bool {
        wanted.opaque().all(|field| self.fields.contains(field))
    }

    /// Whether a watch with this scope holds an object that it admits by key whenever `wanted` selects it.
    pub fn covers_selectors(&self, wanted: &Filter) -> bool {
        self.labels.covers(&wanted.labels) && wanted.can_check(self)
    }

    /// Whether a watch with this scope can answer `wanted` in full.
    pub fn covers(&self, wanted: &Filter) -> bool {
        (self.namespace.is_none() || self.namespace == wanted.namespace)
            && self.labels.covers(&wanted.labels)
            && self.fields.iter().all(|field| wanted.fields.contains(field))
            && self.can_check(wanted)
    }

    /// The query parameters; empty values are for the caller to leave out.
    pub fn params(&self) -> [(&'static str, String); 2] {
        let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let term = |field: &Field| {
            let operator = if field.equal { "=" } else { "!=" };
            format!("{}{operator}{}", escape(&field.path), escape(&field.value))
        };
        let fields: Vec<_> = self.fields.iter().map(term).collect();
        [("labelSelector", self.labels.to_string()), ("fieldSelector", fields.join(","))]
    }
}

/// The selectors alone.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set: Vec<_> = self.params().into_iter().map(|(_, text)| text).filter(|t| !t.is_empty()).collect();
        f.write_str(&set.join(","))
    }
}
