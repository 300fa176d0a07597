use std::{any::TypeId, borrow::Cow, fmt, marker::PhantomData, str::FromStr, sync::Arc, sync::LazyLock};

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};

use super::{Detail, Dynamic, Filter, Metadata, Namespaces, Selector, Typed, View};
use crate::error::{Error, Result};

/// A group, version and kind. It prints, and parses, as `Kind.version.group`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Gvk {
    pub(crate) group: Cow<'static, str>,
    pub(crate) version: Cow<'static, str>,
    pub(crate) kind: Cow<'static, str>,
}

impl Gvk {
    /// From the `apiVersion` and `kind` of a manifest.
    pub fn new(api_version: &str, kind: &str) -> Result<Self> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self::checked(group, version, kind).map_err(|problem| {
            Error::usage(format!("apiVersion {api_version:?} with kind {kind:?} is not valid: {problem}"))
        })
    }

    fn checked(group: &str, version: &str, kind: &str) -> Result<Self, &'static str> {
        let lower = |text: &str| {
            !text.is_empty() && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let starts_with_letter = |text: &str| text.starts_with(|c: char| c.is_ascii_alphabetic());
        if !starts_with_letter(kind) || !lower(&kind.to_ascii_lowercase()) {
            return Err("the kind must be a name such as Job");
        }
        if !starts_with_letter(version) || !lower(version) {
            return Err("the version must be a name such as v1 or v1beta1");
        }
        if !group.is_empty() && !group.split('.').all(lower) {
            return Err("the group must be a lower-case domain name");
        }
        let own = |text: &str| Cow::Owned(text.to_owned());
        Ok(Self { group: own(group), version: own(version), kind: own(kind) })
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The version within the group.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The kind, such as `Deployment`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The `apiVersion` of a manifest, such as `apps/v1`.
    pub fn api_version(&self) -> String {
        match self.group() {
            "" => self.version().to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Whether both name the same stored objects, in whichever version.
    pub(crate) fn same_kind(&self, other: &Gvk) -> bool {
        self.kind == other.kind && self.group == other.group
    }

    pub(crate) fn is_core(&self, kind: &str) -> bool {
        self.group.is_empty() && self.kind == kind
    }
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}.{}{dot}{}", self.kind, self.version, self.group)
    }
}

impl FromStr for Gvk {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.trim().splitn(3, '.');
        let mut next = || parts.next().unwrap_or_default();
        let (kind, version, group) = (next(), next(), next());
        // Without this, `Job.batch` would wait for ever for version `batch` of the core group.
        let numbered = version.strip_prefix('v').is_some_and(|n| n.starts_with(|c: char| c.is_ascii_digit()));
        let version = if numbered { version } else { "" };
        Self::checked(group, version, kind).map_err(|problem| {
            Error::usage(format!(
                "{text:?} is not Kind.version.group, as in Job.v1.batch or Pod.v1: {problem}"
            ))
        })
    }
}

/// How a watch fetches its objects before it follows their changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Listing {
    /// [`Whole`](Self::Whole) from servers that stream their lists (1.33 and later),
    /// [`WatchList`](Self::WatchList) from older ones.
    #[default]
    Auto,
    /// One unpaged list, which is the fastest. Falls back to `WatchList` if it takes the server too long.
    Whole,
    /// A watch that starts with the existing objects. Falls back to `Paged` where the server refuses it.
    WatchList,
    /// Pages of 500. Falls back to `Whole` if the pages expire before the last is read.
    Paged,
}

/// What most kinds leave unset, kept apart so that `kind::<K>()` allocates nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub filter: Filter,
    pub namespaces: Option<Namespaces>,
    pub dropped: Detail,
    pub managed_fields: bool,
    pub keep_decoded: bool,
    pub listing: Listing,
}

/// A [`Kind`] without its view type.
#[derive(Clone, Debug)]
pub(crate) struct KindSpec {
    pub gvk: Gvk,
    /// Known from the Rust type; discovery has the last word.
    pub plural: Option<Cow<'static, str>>,
    pub namespaced: Option<bool>,
    metadata_only: bool,
    options: Option<Arc<Options>>,
}

impl KindSpec {
    pub fn options(&self) -> &Options {
        static DEFAULT: LazyLock<Options> = LazyLock::new(Options::default);
        self.options.as_deref().unwrap_or(&DEFAULT)
    }

    fn options_mut(&mut self) -> &mut Options {
        Arc::make_mut(self.options.get_or_insert_default())
    }

    /// The parts of an object that this kind's view needs.
    pub fn detail(&self) -> &Detail {
        if self.metadata_only { &Detail::Metadata } else { &self.options().dropped }
    }
}

/// A kind of object, the Rust type `V` through which it is seen, and which of its objects are meant.
///
/// Get one from a type with [`kind`], or at run time by parsing `Kind.version.group`:
///
/// ```
/// use k8s_openapi::api::core::v1::Secret;
/// use steersman::prelude::*;
///
/// let ours = kind::<Secret>().labels("app=shop".parse()?).view::<Metadata>();
/// let jobs: Kind<Dynamic> = "TFJob.v1.kubeflow.org".parse()?;
/// # Ok::<(), steersman::Error>(())
/// ```
///
/// Selectors hold for every use of the value: a watch receives only the objects that match,
/// and a read through [`Client::of`](crate::Client::of) finds no others.
pub struct Kind<V = Dynamic> {
    pub(crate) spec: KindSpec,
    view: PhantomData<fn() -> V>,
}

/// The kind of a Rust type: one from `k8s-openapi`, or one that derives `CustomResource` or `Resource`.
pub fn kind<K: Typed>() -> Kind<K> {
    let scope = TypeId::of::<K::Scope>();
    let scopes = [TypeId::of::<ClusterResourceScope>(), TypeId::of::<NamespaceResourceScope>()];
    Kind::from_spec(KindSpec {
        gvk: Gvk { group: K::group(&()), version: K::version(&()), kind: K::kind(&()) },
        plural: Some(K::plural(&())),
        namespaced: scopes.contains(&scope).then_some(scope == scopes[1]),
        metadata_only: K::metadata_api(),
        options: None,
    })
}

impl Kind<Dynamic> {
    /// The kind with a manifest's `apiVersion` and `kind`. The server need not serve it yet.
    pub fn new(api_version: &str, kind: &str) -> Result<Self> {
        Gvk::new(api_version, kind).map(Self::from)
    }
}

impl<V> Kind<V> {
    pub(crate) fn from_spec(spec: KindSpec) -> Self {
        Self { spec, view: PhantomData }
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(self.spec.options_mut());
        self
    }

    /// The group, version and kind.
    pub fn gvk(&self) -> &Gvk {
        &self.spec.gvk
    }

    /// The same objects through another type: a struct with only the fields that you need,
    /// [`Metadata`] or [`Dynamic`]. All views of a kind share one watch.
    pub fn view<W: View>(mut self) -> Kind<W> {
        self.spec.metadata_only = TypeId::of::<W>() == TypeId::of::<Metadata>();
        Kind::from_spec(self.spec)
    }

    /// The resource of a kind that was named at run time, such as `cacti`, for the printed roles and webhooks.
    ///
    /// Without it, roles use that of a declared CRD or a built-in kind, or else the usual English plural.
    pub fn plural(mut self, plural: &str) -> Self {
        self.spec.plural = Some(plural.to_owned().into());
        self
    }

    /// Says that a custom kind which was named at run time has no namespace, so that its rights go into the ClusterRole.
    pub fn cluster_scoped(mut self) -> Self {
        self.spec.namespaced = Some(false);
        self
    }

    /// Only the objects whose labels match. Repeated calls must all match.
    pub fn labels(self, selector: Selector) -> Self {
        self.with(|options| options.filter.labels.extend(selector))
    }

    /// Only the objects in which a field that the server can select by has this value.
    pub fn field(self, path: &str, value: &str) -> Self {
        self.with(|options| options.filter.add_field(path, true, value))
    }

    /// Only the objects in which a field that the server can select by has another value.
    pub fn field_not(self, path: &str, value: &str) -> Self {
        self.with(|options| options.filter.add_field(path, false, value))
    }

    /// Only the objects in these namespaces, in place of the manager's. Ignored for a cluster-scoped kind.
    pub fn namespaces(self, namespaces: Namespaces) -> Self {
        self.with(|options| options.namespaces = Some(namespaces))
    }

    /// Drops fields, such as `data` or `status.images`, before an object is cached.
    ///
    /// A path goes through objects, not lists, and `metadata` always stays. A field is dropped only
    /// if every user of the watch drops it, and a read that needs it goes to the server.
    pub fn without<'a>(self, paths: impl IntoIterator<Item = &'a str>) -> Self {
        self.with(|options| options.dropped = options.dropped.without(paths))
    }

    /// Includes `metadata.managedFields` in the view, which about doubles the cost of decoding.
    pub fn managed_fields(self) -> Self {
        self.with(|options| options.managed_fields = true)
    }

    /// Keeps every cached object decoded once it has been read, trading memory for faster scans.
    pub fn keep_decoded(self) -> Self {
        self.with(|options| options.keep_decoded = true)
    }

    /// How the watch lists. The first declaration of a shared watch decides.
    pub fn listing(self, listing: Listing) -> Self {
        self.with(|options| options.listing = listing)
    }
}

impl From<Gvk> for Kind<Dynamic> {
    fn from(gvk: Gvk) -> Self {
        Self::from_spec(KindSpec { gvk, plural: None, namespaced: None, metadata_only: false, options: None })
    }
}

impl FromStr for Kind<Dynamic> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Gvk>().map(Self::from)
    }
}

impl<V> From<&Kind<V>> for Kind<V> {
    fn from(kind: &Kind<V>) -> Self {
        kind.clone()
    }
}

impl<V> Clone for Kind<V> {
    fn clone(&self) -> Self {
        Self::from_spec(self.spec.clone())
    }
}

impl<V> fmt::Display for Kind<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.gvk.fmt(f)
    }
}

impl<V> fmt::Debug for Kind<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kind({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_kind_version_group() {
        for (text, api_version, kind) in [
            ("TFJob.v1.kubeflow.org", "kubeflow.org/v1", "TFJob"),
            (" Job.v1.batch\n", "batch/v1", "Job"),
            ("Pod.v1", "v1", "Pod"),
            ("Pod.v1.", "v1", "Pod"),
        ] {
            assert_eq!(text.parse::<Gvk>().unwrap(), Gvk::new(api_version, kind).unwrap());
        }
    }

    #[test]
    fn refuses_what_is_no_kind() {
        for text in ["", "Pod", "Job.batch", "TFJob.kubeflow.org", ".v1", "Job.v1.Batch", "Job.v1.a/../b"] {
            let error = text.parse::<Gvk>().unwrap_err().to_string();
            assert!(error.contains("Kind.version.group"), "{text}: {error}");
        }
        assert!(Gvk::new("a/b/c", "Job").is_err());
        assert!(Gvk::new("batch/", "Job").is_err());
    }
}
