use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{
    Entry, Filter, Index, Lookup, Obj, Selector, View,
    index::{AnyIndex, By},
};

/// Which objects a list asks for. Every part must match, and means the same cached or live.
///
/// ```
/// use steersman::Query;
///
/// let web = Query::namespace("shop").label("tier", "web");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Query {
    pub(crate) filter: Filter,
    owner: Option<OwnedBy>,
    index: Option<(AnyIndex, String)>,
    pub(crate) limit: Option<usize>,
}

#[derive(Clone, Debug)]
struct OwnedBy(Arc<Entry>);

impl PartialEq for OwnedBy {
    fn eq(&self, other: &Self) -> bool {
        self.0.uid() == other.0.uid()
    }
}

impl Eq for OwnedBy {}

impl Hash for OwnedBy {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.uid().hash(state);
    }
}

impl Query {
    /// Every object, in every namespace.
    pub fn all() -> Self {
        Self::default()
    }

    /// Every object in one namespace. An empty name means all, and a cluster-scoped kind ignores it.
    pub fn namespace(namespace: &str) -> Self {
        let mut query = Self::default();
        query.filter.namespace = Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty());
        query
    }

    /// The objects in `owner`'s namespace (all, if it is cluster-scoped) that name it as an owner.
    pub fn children<O>(owner: &Obj<O>) -> Self {
        Self::namespace(owner.namespace()).owned_by(owner)
    }

    /// Only the objects that name `owner` as an owner, by reference or by annotation.
    pub fn owned_by<O>(self, owner: &Obj<O>) -> Self {
        self.owned_by_entry(owner.entry.clone())
    }

    pub(crate) fn owned_by_entry(mut self, owner: Arc<Entry>) -> Self {
        self.owner = Some(OwnedBy(owner));
        self
    }

    /// Only the objects with this label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.labels(Selector::default().eq(key, value))
    }

    /// Only the objects whose labels match.
    pub fn labels(mut self, selector: Selector) -> Self {
        self.filter.labels.extend(selector);
        self
    }

    /// Only the objects in which a field that the server can select by has this value.
    ///
    /// Beyond `metadata.name` and `metadata.namespace` the list goes to the server, unless the
    /// watch selects the same. To stay in the cache, use an [`Index`].
    pub fn field(mut self, path: &str, value: &str) -> Self {
        self.filter.add_field(path, true, value);
        self
    }

    /// The opposite of [`field`](Self::field).
    pub fn field_not(mut self, path: &str, value: &str) -> Self {
        self.filter.add_field(path, false, value);
        self
    }

    /// Only the objects that `index` files under `value`. A query has one index; the last call wins.
    pub fn index<V: View>(mut self, index: Index<V>, value: &str) -> Self {
        self.index = Some((index.into(), value.to_owned()));
        self
    }

    /// Only the first `limit` objects, by namespace and then name.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Whether the server cannot evaluate all of it.
    pub(crate) fn has_local_parts(&self) -> bool {
        self.owner.is_some() || self.index.is_some()
    }

    /// An index reads its own view, which may need any field.
    pub(crate) fn needs_whole_objects(&self) -> bool {
        self.index.is_some()
    }

    /// The index that narrows this query most, and the term under which all its matches are filed.
    pub(crate) fn lookup(&self) -> (Lookup, u64) {
        let (by, parts) = if let Some((index, value)) = &self.index {
            (By::User(index.clone()), vec![value.as_str()])
        } else if let Some(OwnedBy(owner)) = &self.owner {
            let gvk = &owner.resource().gvk;
            (By::Owner, vec![gvk.group(), gvk.kind(), owner.name()])
        } else {
            let equalities = self.filter.labels.equalities();
            let (keys, values): (Vec<_>, Vec<_>) = equalities.map(|(k, v)| (k.to_owned(), v)).unzip();
            (if keys.is_empty() { By::Nothing } else { By::Labels(keys) }, values)
        };
        let namespace = self.filter.namespace.as_deref();
        let lookup = Lookup { namespaced: namespace.is_some(), by };
        let term = lookup.term(namespace.unwrap_or_default(), parts);
        (lookup, term)
    }

    /// Whether an object that was found through [`lookup`](Self::lookup) matches.
    pub(crate) fn admits_candidate(&self, entry: &Entry) -> bool {
        let owned = |OwnedBy(owner): &OwnedBy| entry.shape.owners().any(|named| owner.is(&named));
        self.filter.admits_header(entry) && self.owner.as_ref().is_none_or(owned)
    }

    /// Whether an object that the server selected matches.
    pub(crate) fn admits(&self, entry: &Entry) -> bool {
        self.admits_candidate(entry)
            && self.index.as_ref().is_none_or(|(index, value)| index.values(entry).contains(value))
    }
}

impl From<Selector> for Query {
    fn from(selector: Selector) -> Self {
        Self::all().labels(selector)
    }
}

impl From<Filter> for Query {
    fn from(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }
}

impl From<&Query> for Query {
    fn from(query: &Query) -> Self {
        query.clone()
    }
}
