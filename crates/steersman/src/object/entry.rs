use std::{
    any::TypeId,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use serde_json::Value;
use steersman_wire::{DecodeError, DecodeOptions, Header, Object};

use super::{AnyView, Detail, Key, Owner, Packed, Resource, Shape, View, hash};
use crate::{
    error::{Error, Reason, Result},
    metrics,
};

/// What the entries of one watch or reply have in common.
#[derive(Debug)]
pub(crate) struct Origin {
    pub resource: Arc<Resource>,
    pub detail: Detail,
}

impl Origin {
    pub fn new(resource: &Arc<Resource>, detail: Detail) -> Arc<Self> {
        Arc::new(Self { resource: resource.clone(), detail })
    }

    pub fn decode<V: View>(&self, object: Object<'_>, managed_fields: bool) -> Result<V, DecodeError> {
        let (api_version, kind) = (&self.resource.api_version, self.resource.gvk.kind());
        object.decode(&DecodeOptions { api_version, kind, managed_fields })
    }
}

/// A view type, and whether it includes `managedFields`.
pub(crate) type ViewId = (TypeId, bool);

/// One version of one object: the server's own bytes, and a header that spares most users decoding them.
///
/// There may be millions, so every field counts: at 104 bytes, one fits an allocation of 128.
pub(crate) struct Entry {
    /// `namespace/name`, the UID and the resource version, in one allocation that its keys share.
    text: Arc<str>,
    name_at: u32,
    uid_at: u32,
    version_at: u32,
    pub shape: Arc<Shape>,
    packed: Packed,
    /// The resource version as a number; 0 where it is not one.
    pub version: u64,
    pub generation: i64,
    /// A hash, which is enough to tell whether they changed.
    pub annotations: u32,
    pub deleting: bool,
    /// Nearly always `None`.
    pub notes: Mutex<Option<Box<Notes>>>,
    /// The memo's clock when this was last read.
    pub last_read: AtomicU32,
    reported: AtomicBool,
}

/// What has been worked out about an entry.
#[derive(Default)]
pub(crate) struct Notes {
    /// The views that the memo keeps.
    pub views: Vec<(ViewId, AnyView)>,
    /// A hash of the apply that is known to leave this version as it is.
    pub applied: Option<u64>,
}

impl Entry {
    /// `pack` is given the entry's text.
    pub fn new(header: &Header<'_>, shape: Arc<Shape>, pack: impl FnOnce(&str) -> Packed) -> Arc<Self> {
        let Header { namespace, name, uid, resource_version, .. } = header;
        let text = Arc::from([namespace, "/", name, uid, resource_version].concat());
        // The wire crate's limit on the size of an object keeps these far below 4 GiB.
        let name_at = namespace.len() as u32 + 1;
        let uid_at = name_at + name.len() as u32;
        Arc::new(Self {
            packed: pack(&text),
            text,
            name_at,
            uid_at,
            version_at: uid_at + uid.len() as u32,
            shape,
            version: resource_version.parse().unwrap_or(0),
            generation: header.generation,
            annotations: hash(&header.annotations) as u32,
            deleting: header.deleting,
            notes: Mutex::new(None),
            last_read: AtomicU32::new(0),
            reported: AtomicBool::new(false),
        })
    }

    /// An entry that shares nothing and is not compressed, for an object that is not being cached.
    pub fn plain(origin: &Arc<Origin>, object: Object<'_>) -> Result<Arc<Self>> {
        let header = object.header()?;
        let mut text = String::new();
        Shape::write_text(&header, &mut text);
        let shape = Arc::new(Shape::new(origin.clone(), object.encoding, &text));
        Ok(Self::new(&header, shape, |_| Packed::plain(object.bytes)))
    }

    pub fn is_result_of(&self, apply: u64) -> bool {
        self.notes.lock().as_ref().is_some_and(|notes| notes.applied == Some(apply))
    }

    pub fn note_result_of(&self, apply: u64) {
        self.notes.lock().get_or_insert_default().applied = Some(apply);
    }

    /// The same text as [`Key::path`].
    pub fn path(&self) -> &str {
        &self.text[..self.uid_at as usize]
    }

    pub fn key(&self) -> Key {
        Key::prefix_of(&self.text, self.uid_at as usize)
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.text[..self.name_at as usize - 1]
    }

    pub fn name(&self) -> &str {
        &self.text[self.name_at as usize..self.uid_at as usize]
    }

    pub fn uid(&self) -> &str {
        &self.text[self.uid_at as usize..self.version_at as usize]
    }

    pub fn resource_version(&self) -> &str {
        &self.text[self.version_at as usize..]
    }

    pub fn resource(&self) -> &Arc<Resource> {
        &self.shape.origin.resource
    }

    pub fn detail(&self) -> &Detail {
        &self.shape.origin.detail
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.shape.labels().find(|(k, _)| *k == key).map(|(_, value)| value)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.shape.finalizers().any(|finalizer| finalizer == name)
    }

    /// Whether `owner`, one of some object's owners, names this object.
    pub fn is(&self, owner: &Owner<'_>) -> bool {
        owner.is_kind(&self.resource().gvk)
            && owner.name == self.name()
            && owner.uid.is_none_or(|uid| uid == self.uid())
            && owner.namespace.is_none_or(|namespace| namespace == self.namespace())
    }

    pub fn is_controlled_by(&self, controller: &Entry) -> bool {
        self.shape.owners().any(|owner| owner.controller && controller.is(&owner))
    }

    pub fn is_same_version(&self, other: &Entry) -> bool {
        self.text == other.text
    }

    /// Identifies the write that produced this version.
    pub fn stamp(&self) -> u64 {
        hash(&self.text)
    }

    /// Identifies the deletion of the object with this UID.
    pub fn deletion_stamp(uid: &str) -> u64 {
        hash(&uid)
    }

    pub fn len(&self) -> usize {
        self.packed.len()
    }

    /// About how much memory the entry takes.
    pub fn stored_len(&self) -> usize {
        size_of::<Self>() + self.text.len() + self.packed.stored_len()
    }

    pub fn read<T>(&self, reader: impl FnOnce(Object<'_>) -> T) -> T {
        reader(Object { encoding: self.shape.encoding, bytes: &self.packed.bytes(&self.text) })
    }

    pub fn decode<V: View>(&self, managed_fields: bool) -> Result<V> {
        let decoded = self.read(|object| self.shape.origin.decode(object, managed_fields));
        decoded.map_err(|error| self.undecodable(std::any::type_name::<V>(), &error))
    }

    pub fn json(&self, managed_fields: bool) -> Result<Value> {
        self.decode(managed_fields)
    }

    pub fn undecodable(&self, view: &str, error: &DecodeError) -> Error {
        let view = view.rsplit("::").next().unwrap_or(view);
        Error::new(Reason::Undecodable, format!("{self} does not decode as {view}: {error}"))
    }

    /// For an error that no caller will see. Each version is logged and counted once.
    pub fn report(&self, error: &Error) {
        if self.count_undecodable() {
            tracing::warn!(%error, "skipping an object");
        }
    }

    /// Returns whether this is the first time.
    pub fn count_undecodable(&self) -> bool {
        let first = !self.reported.swap(true, Relaxed);
        metrics::undecodable(&self.resource().gvk).inc_by(first.into());
        first
    }
}

const _: () = assert!(size_of::<Entry>() <= 104);

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource().gvk.kind(), self.key())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {}", self.resource_version())
    }
}
