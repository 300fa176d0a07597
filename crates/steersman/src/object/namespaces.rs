use std::collections::BTreeSet;

use tokio::sync::watch;

use super::Selector;

/// The namespaces that a watch covers. The default is all of them.
///
/// A named or labelled set opens one watch per namespace, so a Role in each is enough. When a
/// namespace leaves the set, its objects leave the cache without being taken for deleted.
#[derive(Clone, Debug, Default)]
pub struct Namespaces(pub(crate) watch::Sender<NamespaceSource>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum NamespaceSource {
    #[default]
    All,
    Named(BTreeSet<String>),
    Labelled(Selector),
}

impl Namespaces {
    /// Every namespace, through one cluster-wide watch.
    pub fn all() -> Self {
        Self::default()
    }

    /// These namespaces, which need not exist yet. No names means no objects.
    pub fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        // To the server, an empty name would mean every namespace.
        let names = names.into_iter().map(Into::into).filter(|name| !name.is_empty());
        Self(watch::Sender::new(NamespaceSource::Named(names.collect())))
    }

    /// The namespaces whose labels match, as they come and go. Needs the right to watch Namespaces.
    pub fn labelled(selector: Selector) -> Self {
        Self(watch::Sender::new(NamespaceSource::Labelled(selector)))
    }

    /// Changes the set for every clone of this value, also while their watches are running.
    pub fn replace(&self, with: Namespaces) {
        self.0.send_replace(with.source());
    }

    pub(crate) fn source(&self) -> NamespaceSource {
        self.0.borrow().clone()
    }
}
