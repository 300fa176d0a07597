use std::{any::TypeId, fmt, ops::Deref, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

use super::{AnyView, Detail, Entry, Gvk, Key, Metadata, Owner, View};
use crate::error::{Error, Result};

/// One version of an object as the server has it, seen as a `V`.
///
/// It dereferences to `V` and is cheap to clone. Whatever the view, it knows its kind, key and
/// labels, and still holds the fields that `V` lacks.
pub struct Obj<V> {
    pub(crate) entry: Arc<Entry>,
    value: Arc<V>,
}

impl<V: View> Obj<V> {
    pub(crate) fn decode(entry: Arc<Entry>, managed_fields: bool) -> Result<Self> {
        Ok(Self { value: Arc::new(entry.decode(managed_fields)?), entry })
    }

    pub(crate) fn from_any((entry, value): (Arc<Entry>, AnyView)) -> Self {
        Self { entry, value: value.downcast().expect("a Decoder returns the type that it was made for") }
    }
}

impl<V> Obj<V> {
    /// The same version of the object through another type, without `managedFields`.
    ///
    /// Fails if the object does not fit `W`, or if only a part of it was cached and `W` is not [`Metadata`].
    pub fn view<W: View>(&self) -> Result<Obj<W>> {
        if *self.entry.detail() != Detail::Full && TypeId::of::<W>() != TypeId::of::<Metadata>() {
            return Err(Error::usage(format!("only a part of {} was fetched; get it instead", self.entry)));
        }
        Obj::decode(self.entry.clone(), false)
    }

    /// The group, version and kind.
    pub fn gvk(&self) -> &Gvk {
        &self.entry.resource().gvk
    }

    /// The namespace and name.
    pub fn key(&self) -> Key {
        self.entry.key()
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.entry.name()
    }

    /// The namespace; empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.entry.namespace()
    }

    /// The UID, which tells this object from others that had or will have its name.
    pub fn uid(&self) -> &str {
        self.entry.uid()
    }

    /// The version that was read.
    pub fn resource_version(&self) -> &str {
        self.entry.resource_version()
    }

    /// The number that the server raises when the spec changes; 0 for kinds without one.
    pub fn generation(&self) -> i64 {
        self.entry.generation
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.entry.label(key)
    }

    /// All labels, by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entry.shape.labels()
    }

    /// The owners, by reference or by annotation.
    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        self.entry.shape.owners()
    }

    /// Whether `owner` is this object's managing owner.
    pub fn is_controlled_by<O>(&self, owner: &Obj<O>) -> bool {
        self.entry.is_controlled_by(&owner.entry)
    }

    /// Whether the object has been deleted and is waiting for finalizers or a grace period.
    pub fn is_deleting(&self) -> bool {
        self.entry.deleting
    }

    /// Whether the object carries this finalizer.
    pub fn has_finalizer(&self, name: &str) -> bool {
        self.entry.has_finalizer(name)
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Key {
        Key::new(self.namespace(), name)
    }

    /// Metadata for an object named `<name>-<suffix>` in the same namespace.
    pub fn child(&self, suffix: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(format!("{}-{suffix}", self.name())),
            namespace: Some(self.namespace().to_owned()).filter(|namespace| !namespace.is_empty()),
            ..ObjectMeta::default()
        }
    }
}

impl<V> Deref for Obj<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<V> Clone for Obj<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), value: self.value.clone() }
    }
}

/// Names the object and its version. The contents are left out, since they may be a Secret's.
impl<V> fmt::Debug for Obj<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entry.fmt(f)
    }
}

impl<V: Serialize> Serialize for Obj<V> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<V> From<&Obj<V>> for Key {
    fn from(object: &Obj<V>) -> Self {
        object.key()
    }
}

/// The objects that a list found, by namespace and then name. It dereferences to a slice.
///
/// An object that does not fit `V` does not fail the list: it is logged, and named in
/// [`undecodable`](Self::undecodable).
pub struct List<V> {
    pub(crate) items: Vec<Obj<V>>,
    pub(crate) undecodable: Vec<(Key, Error)>,
}

impl<V> List<V> {
    /// The objects that match but do not fit `V`. They exist, so do not take them for deleted.
    pub fn undecodable(&self) -> &[(Key, Error)] {
        &self.undecodable
    }
}

impl<V> Deref for List<V> {
    type Target = [Obj<V>];

    fn deref(&self) -> &[Obj<V>] {
        &self.items
    }
}

impl<V> IntoIterator for List<V> {
    type Item = Obj<V>;
    type IntoIter = std::vec::IntoIter<Obj<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<'a, V> IntoIterator for &'a List<V> {
    type Item = &'a Obj<V>;
    type IntoIter = std::slice::Iter<'a, Obj<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

impl<V> fmt::Debug for List<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.items).entries(&self.undecodable).finish()
    }
}
