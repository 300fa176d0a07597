use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// The namespace and name of one object. Cheap to clone; keys sort as the server lists them.
#[derive(Clone)]
pub struct Key {
    /// `namespace/name`, and whatever follows it in the entry that shares this text.
    text: Arc<str>,
    len: usize,
}

impl Key {
    /// The key of an object in a namespace. For a cluster-scoped kind the namespace is ignored.
    pub fn new(namespace: impl AsRef<str>, name: impl AsRef<str>) -> Self {
        let path = [namespace.as_ref(), "/", name.as_ref()].concat();
        Self { len: path.len(), text: path.into() }
    }

    /// A key without a namespace: for a cluster-scoped object, or a [namespaced](crate::Client::namespaced) client.
    pub fn named(name: impl AsRef<str>) -> Self {
        Self::new("", name)
    }

    /// The namespace, if there is one.
    pub fn namespace(&self) -> Option<&str> {
        Some(split(self.path()).0).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(&self) -> &str {
        split(self.path()).1
    }

    /// `namespace/name`, with the slash also where there is no namespace.
    pub(crate) fn path(&self) -> &str {
        &self.text[..self.len]
    }

    pub(super) fn prefix_of(text: &Arc<str>, len: usize) -> Self {
        Self { text: text.clone(), len }
    }

    /// Whether the server could hold an object under this key. Any other text must stay out of URLs.
    pub(crate) fn is_valid(&self) -> bool {
        let (namespace, name) = split(self.path());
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

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path().hash(state);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.path().cmp(other.path())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path().strip_prefix('/').unwrap_or(self.path()))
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
