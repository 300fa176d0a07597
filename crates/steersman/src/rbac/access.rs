use crate::{
    error::{Error, Result},
    object::{Kind, KindSpec},
};

const VERBS: &str = "get list watch create update patch delete deletecollection approve attest bind escalate impersonate sign use";

/// What `permits` grants verbs on, where that is less than a whole [`Kind`].
///
/// ```
/// use k8s_openapi::api::core::v1::{Pod, Secret};
/// use steersman::{Access, prelude::*};
///
/// let operator = Operator::new("drainer")
///     .permits(kind::<Pod>(), ["delete"])
///     .permits(Access::to(kind::<Pod>()).subresource("eviction"), ["create"])
///     .permits(Access::to(kind::<Secret>()).names(["licence"]).in_own_namespace(), ["get"]);
/// ```
///
/// It holds in the kind's [`namespaces`](Kind::namespaces), or else in the operator's.
#[derive(Clone, Debug)]
#[must_use]
pub struct Access {
    pub(crate) kind: KindSpec,
    pub(super) subresource: Option<String>,
    /// `None` for every object.
    pub(super) names: Option<Vec<String>>,
    pub(super) own_namespace: bool,
}

impl Access {
    /// The objects of a kind. RBAC knows no selectors but one on `metadata.name`, so others are ignored.
    pub fn to<V>(kind: Kind<V>) -> Self {
        Self::of(&kind.spec)
    }

    pub(crate) fn of(kind: &KindSpec) -> Self {
        let names = kind.options().filter.name().map(|name| vec![name.to_owned()]);
        Self { kind: kind.clone(), subresource: None, names, own_namespace: false }
    }

    /// A subresource such as `status`, `scale` or `eviction`, in place of the objects themselves.
    pub fn subresource(mut self, name: &str) -> Self {
        self.subresource = Some(name.to_owned());
        self
    }

    /// Only the objects with these names. No names means no objects.
    ///
    /// RBAC sees no name in a plain `create`, so such an object can be created only by an apply.
    /// A list or watch must select by `metadata.name`.
    pub fn names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.names = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Only in the namespace that the operator is installed in. Ignored for a cluster-scoped kind.
    pub fn in_own_namespace(mut self) -> Self {
        self.own_namespace = true;
        self
    }

    pub(crate) fn any_name(mut self) -> Self {
        self.names = None;
        self
    }
}

impl<V> From<Kind<V>> for Access {
    fn from(kind: Kind<V>) -> Self {
        Self::to(kind)
    }
}

/// One call of `permits`.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    pub access: Access,
    pub verbs: Vec<String>,
}

impl Permit {
    pub fn new(access: Access, verbs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { access, verbs: verbs.into_iter().map(Into::into).collect() }
    }

    /// The server takes any word as a verb, so a slip would show only as a 403 in production.
    pub fn check(&self) -> Result<()> {
        let plain = |text: &str| !text.is_empty() && !text.contains(['*', '/', ' ', ',']);
        let is_verb = |verb: &str| {
            VERBS.split(' ').any(|known| known == verb) || (plain(verb) && verb.contains([':', '-']))
        };
        let Access { kind, subresource, names, .. } = &self.access;
        let mut parts = subresource.iter().chain(names.iter().flatten());
        let problem = if let Some(verb) = self.verbs.iter().find(|verb| !is_verb(verb)) {
            format!("{verb:?} is not a verb; use one of {}", VERBS.replace(' ', ", "))
        } else if let Some(part) = parts.find(|part| part.is_empty() || *part == "*") {
            format!("{part:?} is not a name")
        } else if let Some(name) = subresource.as_ref().filter(|name| !plain(name)) {
            format!("{name:?} is not a subresource such as status")
        } else {
            return Ok(());
        };
        Err(Error::usage(format!("`permits` on {}: {problem}", kind.gvk)))
    }
}
