use std::{fmt, sync::Arc};

/// The namespace and name of one object. Cheap to clone; keys sort as the server lists them.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    /// The key of an object in a namespace. For a cluster-scoped kind the namespace is ignored.
    pub fn new(namespace: impl AsRef<str>, name: impl AsRef<str>) -> Self {
        Self([namespace.as_ref(), "/", name.as_ref()].concat().into())
    }

    /// A key without a namespace: for a cluster-scoped object, or a [namespaced](crate::Client::namespaced) client.
    pub fn named(name: impl AsRef<str>) -> Self {
        Self::new("", name)
    }

    /// The namespace, if there is one.
    pub fn namespace(&self) -> Option<&str> {
        Some(split(&self.0).0).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(&self) -> &str {
        split(&self.0).1
    }

    /// `namespace/name`, with the slash also where there is no namespace.
    pub(crate) fn path(&self) -> &str {
        &self.0
    }

    pub(crate) fn from_path(path: &str) -> Self {
        Self(path.into())
    }

    /// Whether the server could hold an object under this key. Any other text must stay out of URLs.
    pub(crate) fn is_valid(&self) -> bool {
        let (namespace, name) = split(&self.0);
        is_segment(name) && (namespace.is_empty() || is_segment(namespace))
    }
}

/// The API server's own rule for every name.
pub(super) fn is_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.bytes().any(|byte| matches!(byte, b'/' | b'%'))
}

fn split(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or(("", path))
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

/// A name alone. A slash in it is part of the name, never a namespace.
impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

impl From<&String> for Key {
    fn from(name: &String) -> Self {
        Self::named(name)
    }
}

impl From<String> for Key {
    fn from(name: String) -> Self {
        Self::named(name)
    }
}

impl<N: AsRef<str>, M: AsRef<str>> From<(N, M)> for Key {
    fn from((namespace, name): (N, M)) -> Self {
        Self::new(namespace, name)
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}
