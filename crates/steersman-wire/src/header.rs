//! The metadata that caches and queues need.

use std::borrow::Cow;

pub(crate) type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

/// An object's identity, versions, labels and owners. Strings that the object lacks are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header<'a> {
    /// `metadata.name`.
    pub name: Cow<'a, str>,
    /// `metadata.namespace`; empty for a cluster-scoped object.
    pub namespace: Cow<'a, str>,
    /// `metadata.uid`.
    pub uid: Cow<'a, str>,
    /// `metadata.resourceVersion`.
    pub resource_version: Cow<'a, str>,
    /// `metadata.generation`, or 0.
    pub generation: i64,
    /// Whether `metadata.deletionTimestamp` is set.
    pub deleting: bool,
    /// `metadata.labels`, sorted by key.
    pub labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// `metadata.annotations`, sorted by key.
    pub annotations: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// `metadata.finalizers`.
    pub finalizers: Vec<Cow<'a, str>>,
    /// `metadata.ownerReferences`.
    pub owners: Vec<Owner<'a>>,
}

/// One owner reference.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner<'a> {
    /// The owner's group and version.
    pub api_version: Cow<'a, str>,
    /// The owner's kind.
    pub kind: Cow<'a, str>,
    /// The owner's name.
    pub name: Cow<'a, str>,
    /// The owner's UID.
    pub uid: Cow<'a, str>,
    /// Whether this owner is the object's controller.
    pub controller: bool,
}

impl Header<'_> {
    pub(crate) fn sorted(mut self) -> Self {
        for pairs in [&mut self.labels, &mut self.annotations] {
            if !pairs.is_sorted_by(|a, b| a.0 < b.0) {
                // The last value of a repeated key wins, as it does in a decoded map.
                pairs.reverse();
                pairs.sort_by(|a, b| a.0.cmp(&b.0));
                pairs.dedup_by(|a, b| a.0 == b.0);
            }
        }
        self
    }
}
