//! The rights that declarations need, worked out offline.

mod access;
mod catalogue;
mod hint;
mod rules;

pub use self::access::Access;
pub(crate) use self::{
    access::Permit,
    catalogue::Catalogue,
    hint::{hint_for_call, hint_for_watch},
    rules::{Place, Rights},
};
