//! Objects and the names for them: keys, kinds, views, selectors and stored entries.

mod detail;
mod entry;
mod filter;
mod index;
mod key;
mod kind;
mod namespaces;
mod nibbles;
mod obj;
mod packed;
mod query;
mod resource;
mod selector;
mod shape;
mod view;

pub(crate) use self::{
    detail::Detail,
    entry::{Entry, Origin, ViewId},
    filter::Filter,
    index::{Lookup, Terms, hash},
    kind::KindSpec,
    namespaces::NamespaceSource,
    packed::Packed,
    resource::Resource,
    shape::{OWNER_ANNOTATION, OWNER_TYPE_ANNOTATION, Shape},
    view::{AnyView, Decoder},
};
pub use self::{
    index::Index,
    key::Key,
    kind::{Gvk, Kind, Listing, kind},
    namespaces::Namespaces,
    obj::{List, Obj},
    query::Query,
    selector::Selector,
    shape::Owner,
    view::{Dynamic, HasStatus, Metadata, Typed, View},
};
