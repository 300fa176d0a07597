//! Collects rights, and writes them as the fewest rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Access, Catalogue};
use crate::object::{KindSpec, NamespaceSource};

/// Where a right holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Cluster,
    Namespace(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    place: Place,
    group: String,
    resource: String,
    /// `None` for every object.
    name: Option<String>,
    verb: String,
}

pub(crate) struct Rights {
    catalogue: Catalogue,
    /// The namespace that the operator is installed in.
    home: String,
    /// The namespaces of the kinds that have none of their own.
    scope: NamespaceSource,
    granted: BTreeSet<Right>,
}

impl Rights {
    pub fn new(catalogue: Catalogue, home: &str, scope: NamespaceSource) -> Self {
        Self { catalogue, home: home.to_owned(), scope, granted: BTreeSet::new() }
    }

    /// `names` is `None` for every object.
    pub fn add(
        &mut self,
        place: &Place,
        group: &str,
        resource: &str,
        names: Option<&[String]>,
        verbs: &[&str],
    ) {
        let names = names.map_or(vec![None], |names| names.iter().cloned().map(Some).collect());
        for name in names {
            self.granted.extend(verbs.iter().map(|&verb| Right {
                place: place.clone(),
                group: group.to_owned(),
                resource: resource.to_owned(),
                name: name.clone(),
                verb: verb.to_owned(),
            }));
        }
    }

    pub fn allow(&mut self, access: &Access, verbs: &[&str]) {
        let gvk = &access.kind.gvk;
        let mut resource = self.catalogue.plural(gvk);
        resource.extend(access.subresource.iter().flat_map(|name| ["/", name]));
        let places = match self.catalogue.is_namespaced(gvk) {
            false => vec![Place::Cluster],
            true if access.own_namespace => vec![Place::Namespace(self.home.clone())],
            true => self.places(Some(&access.kind)),
        };
        for place in places {
            self.add(&place, gvk.group(), &resource, access.names.as_deref(), verbs);
        }
    }

    /// Besides the watch, a get goes live after a write of unknown outcome, and one key is re-checked by a list.
    pub fn watch(&mut self, kind: &KindSpec) {
        self.allow(&Access::of(kind), &["get", "list", "watch"]);
        if self.catalogue.is_namespaced(&kind.gvk)
            && matches!(self.source(Some(kind)), NamespaceSource::Labelled(_))
        {
            self.add(&Place::Cluster, "", "namespaces", None, &["list", "watch"]);
        }
    }

    /// Events about the objects of a kind, or about anything in the operator's namespaces.
    pub fn record_events(&mut self, about: Option<&KindSpec>) {
        let places = match about {
            Some(kind) if !self.catalogue.is_namespaced(&kind.gvk) => {
                vec![Place::Namespace("default".into())]
            }
            _ => self.places(about),
        };
        for place in places {
            self.add(&place, "events.k8s.io", "events", None, &["create", "patch"]);
        }
    }

    fn source(&self, kind: Option<&KindSpec>) -> NamespaceSource {
        let own = kind.and_then(|kind| kind.options().namespaces.as_ref());
        own.map_or_else(|| self.scope.clone(), |own| own.source())
    }

    fn places(&self, kind: Option<&KindSpec>) -> Vec<Place> {
        match self.source(kind) {
            NamespaceSource::Named(names) => names.into_iter().map(Place::Namespace).collect(),
            // RBAC cannot follow a label.
            NamespaceSource::All | NamespaceSource::Labelled(_) => vec![Place::Cluster],
        }
    }

    fn is_implied(&self, right: &Right) -> bool {
        let wider = [
            Right { place: Place::Cluster, ..right.clone() },
            Right { name: None, ..right.clone() },
            Right { place: Place::Cluster, name: None, ..right.clone() },
        ];
        wider.iter().any(|wider| wider != right && self.granted.contains(wider))
    }

    /// The `rules` of each place's role, in an order that does not depend on that of the declarations.
    pub fn rules(&self) -> BTreeMap<Place, Vec<Value>> {
        let mut verbs = BTreeMap::<_, Vec<&str>>::new();
        for right in self.granted.iter().filter(|right| !self.is_implied(right)) {
            let Right { place, group, resource, name, verb } = right;
            verbs.entry((place, group, resource, name)).or_default().push(verb);
        }
        let mut names = BTreeMap::<_, Vec<&String>>::new();
        for ((place, group, resource, name), verbs) in verbs {
            names.entry((place, group, resource, name.is_some(), verbs)).or_default().extend(name);
        }
        let mut rules = BTreeMap::<Place, Vec<Value>>::new();
        for ((place, group, resource, named, verbs), names) in names {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            if named {
                rule["resourceNames"] = json!(names);
            }
            rules.entry(place.clone()).or_default().push(rule);
        }
        rules
    }
}
