use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use smallvec::{SmallVec, smallvec};

use super::{Entry, View};
use crate::error::{Error, Result, describe_panic};

/// Seeded per process, so that nobody can prepare values that collide.
pub(crate) fn hash(value: &(impl Hash + ?Sized)) -> u64 {
    static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    SEED.hash_one(value)
}

/// A way to find objects by values computed from them. See [`Query::index`](super::Query::index).
///
/// There is nothing to register: the cache builds an index when it is first used and keeps it up
/// to date, and a live list gives the same answer. The function runs for every change of the kind,
/// so a small view `V` pays. Namespaces, labels and owners are indexed without one.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use steersman::{Index, Query};
///
/// const BY_NODE: Index<Pod> = Index::new("node", |pod| pod.spec.iter().flat_map(|s| s.node_name.clone()).collect());
/// let on_node = Query::all().index(BY_NODE, "node-1");
/// ```
pub struct Index<V> {
    name: &'static str,
    values: fn(&V) -> Vec<String>,
}

impl<V> Index<V> {
    /// An index that files each object under the values that the function returns. The name is for logs.
    pub const fn new(name: &'static str, values: fn(&V) -> Vec<String>) -> Self {
        Self { name, values }
    }
}

impl<V> Clone for Index<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Index<V> {}

type Values = dyn Fn(&Entry) -> Result<Vec<String>> + Send + Sync;

/// An [`Index`] without its view type.
#[derive(Clone)]
pub(crate) struct AnyIndex {
    /// The address keeps two functions of one name apart.
    id: (&'static str, std::any::TypeId, usize),
    values: Arc<Values>,
}

impl<V: View> From<Index<V>> for AnyIndex {
    fn from(Index { name, values }: Index<V>) -> Self {
        Self {
            id: (name, std::any::TypeId::of::<V>(), values as usize),
            values: Arc::new(move |entry| Ok(values(&entry.decode(false)?))),
        }
    }
}

impl AnyIndex {
    pub fn values(&self, entry: &Entry) -> Vec<String> {
        let values = catch_unwind(AssertUnwindSafe(|| (self.values)(entry))).unwrap_or_else(|panic| {
            Err(Error::usage(format!(
                "index {:?} panicked on {entry}: {}",
                self.id.0,
                describe_panic(&*panic)
            )))
        });
        values.inspect_err(|error| entry.report(error)).unwrap_or_default()
    }
}

impl PartialEq for AnyIndex {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for AnyIndex {}

impl Hash for AnyIndex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for AnyIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index({})", self.id.0)
    }
}

/// The hashes under which one object is filed in one index.
pub(crate) type Terms = SmallVec<[u64; 1]>;

/// An index as the cache and tracked reads use it: a function from an object to its terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lookup {
    /// The namespace is part of each term, so that a label used everywhere is still found quickly.
    pub(super) namespaced: bool,
    pub(super) by: By,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum By {
    Nothing,
    Key,
    Labels(Vec<String>),
    Owner,
    User(AnyIndex),
}

impl Lookup {
    pub const KEY: Lookup = Lookup { namespaced: false, by: By::Key };

    /// Whether every object has the same term, so that an index would be of no use.
    pub fn is_scan(&self) -> bool {
        !self.namespaced && self.by == By::Nothing
    }

    pub fn term<'a>(&self, namespace: &str, parts: impl IntoIterator<Item = &'a str>) -> u64 {
        let start = hash(if self.namespaced { namespace } else { "" });
        parts.into_iter().fold(start, |term, part| hash(&(term, part)))
    }

    pub fn terms(&self, entry: &Entry) -> Terms {
        let namespace = entry.namespace();
        match &self.by {
            By::Nothing => smallvec![self.term(namespace, [])],
            By::Key => smallvec![self.term(namespace, [entry.path()])],
            By::Labels(keys) => {
                let values: Option<SmallVec<[_; 4]>> = keys.iter().map(|key| entry.label(key)).collect();
                values.map(|values| self.term(namespace, values)).into_iter().collect()
            }
            By::Owner => {
                let owners = entry.shape.owners();
                owners.map(|owner| self.term(namespace, [owner.group, owner.kind, owner.name])).collect()
            }
            By::User(index) => {
                index.values(entry).iter().map(|value| self.term(namespace, [value.as_str()])).collect()
            }
        }
    }
}
