//! Turns the server's bytes into compact entries.
//!
//! Bases form two levels. A *root* is a recent object of the kind, kept plain. A *head* is the
//! first of a family (the objects with one owner), compressed against a root, and its siblings
//! are compressed against it. So a family of one costs no more than an object without an owner.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use steersman_wire::{Encoding, Header, Object};

use crate::{
    error::{Error, Reason, Result},
    object::{Detail, Entry, Origin, Packed, Shape, hash},
};

/// LZ4 looks back 64 KiB, so a base is of little use to a larger object and costly to keep.
const LARGEST_WITH_BASE: usize = 32 << 10;
/// A base is replaced once its users take this many times what a new one would. That bounds the
/// cost of bases, and lets them follow objects that change over time.
const ROOT_USES: usize = 64;
const HEAD_USES: usize = 24;
/// The tables only find things to share, so they can be emptied when they grow past this.
const MOST_REMEMBERED: usize = 8192;

pub(super) struct Packer {
    pub origin: Arc<Origin>,
    shapes: HashMap<u64, Weak<Shape>>,
    /// By encoding and family; a root has no family.
    bases: HashMap<(bool, Option<u64>), Base>,
    text: String,
}

struct Base {
    packed: Weak<Packed>,
    spent: usize,
}

impl Packer {
    pub fn new(origin: Arc<Origin>) -> Self {
        Self { origin, shapes: HashMap::new(), bases: HashMap::new(), text: String::new() }
    }

    /// `whole` says that the object may have more than this watch keeps.
    pub fn pack(&mut self, object: Object<'_>, header: &Header<'_>, whole: bool) -> Result<Arc<Entry>> {
        let reduced;
        let object = if whole && self.origin.detail != Detail::Full {
            let mut value = self.origin.decode(object, true).map_err(|error| {
                Error::new(Reason::Undecodable, format!("{} does not decode: {error}", header.name))
            })?;
            self.origin.detail.reduce(&mut value);
            reduced = value.to_string();
            Object { encoding: Encoding::Json, bytes: reduced.as_bytes() }
        } else {
            object
        };
        Ok(Entry::new(header, self.shape(header, object.encoding), |text| {
            self.compress(object, header, text)
        }))
    }

    fn shape(&mut self, header: &Header<'_>, encoding: Encoding) -> Arc<Shape> {
        self.text.clear();
        Shape::write_text(header, &mut self.text);
        if self.shapes.len() > MOST_REMEMBERED {
            self.shapes.clear();
        }
        let remembered = self.shapes.entry(hash(&(&self.text, encoding == Encoding::Json))).or_default();
        remembered
            .upgrade()
            .filter(|shape| shape.text() == self.text && shape.encoding == encoding)
            .unwrap_or_else(|| {
                let shape = Arc::new(Shape::new(self.origin.clone(), encoding, &self.text));
                *remembered = Arc::downgrade(&shape);
                shape
            })
    }

    fn compress(&mut self, object: Object<'_>, header: &Header<'_>, text: &str) -> Packed {
        let Object { bytes, encoding } = object;
        // A Secret's bytes must go when it does, and so can be no other object's base.
        if bytes.len() > LARGEST_WITH_BASE || self.origin.resource.is_secret() {
            return Packed::compress(bytes, None, text);
        }
        if self.bases.len() > MOST_REMEMBERED {
            self.bases.clear();
        }
        let json = encoding == Encoding::Json;
        let owner = header.owners.iter().max_by_key(|owner| owner.controller);
        let family = (json, owner.map(|owner| hash(&owner.uid)));
        if let Some(packed) = owner.and_then(|_| self.against(family, bytes, text, HEAD_USES)) {
            return packed;
        }
        let root = (json, None);
        let packed = self
            .against(root, bytes, if owner.is_some() { "" } else { text }, ROOT_USES)
            .unwrap_or_else(|| self.promote(root, Packed::plain(bytes)));
        if owner.is_some() { self.promote(family, packed) } else { packed }
    }

    fn against(&mut self, id: (bool, Option<u64>), bytes: &[u8], text: &str, uses: usize) -> Option<Packed> {
        let base = self.bases.get_mut(&id)?;
        let packed = base.packed.upgrade().filter(|packed| base.spent < uses * packed.stored_len())?;
        let packed = Packed::compress(bytes, Some(&packed), text);
        base.spent += packed.stored_len();
        Some(packed)
    }

    fn promote(&mut self, id: (bool, Option<u64>), packed: Packed) -> Packed {
        let packed = packed.into_base();
        self.bases.insert(id, Base { packed: Arc::downgrade(&packed), spent: 0 });
        Packed::same_as(&packed)
    }
}
