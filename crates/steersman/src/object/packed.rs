use std::{borrow::Cow, sync::Arc};

use lz4_flex::block;

use super::nibbles;

/// An object's bytes, either as they are or compressed against those of a similar object.
///
/// The entry's own text (its name, UID and version) extends the base, so that it is stored only once.
pub(crate) struct Packed {
    base: Option<Arc<Packed>>,
    /// Empty for an object that is its base. Else the bytes, and then the length before compression.
    data: Box<[u8]>,
}

const LENGTH: usize = size_of::<u32>();

impl Packed {
    fn new(base: Option<Arc<Packed>>, bytes: &[u8], len: usize) -> Self {
        // The wire crate's limit on the size of an object is far below 4 GiB.
        Self { base, data: [bytes, &(len as u32).to_le_bytes()].concat().into() }
    }

    pub fn plain(bytes: &[u8]) -> Self {
        Self::new(None, bytes, bytes.len())
    }

    /// Bytes that hardly shrink are kept plain, so they pin no base and cost nothing to read.
    /// One that is to be a base takes no `text`.
    pub fn compress(bytes: &[u8], base: Option<&Arc<Packed>>, text: &str) -> Self {
        let mut buffer = vec![0; block::get_maximum_output_size(bytes.len())];
        let written = block::compress_into_with_dict(bytes, &mut buffer, &dictionary(base, text));
        // Folding adds at most a byte in a hundred, so the result is never as long as plain bytes are.
        match written.ok().filter(|written| written + 8 < bytes.len() - bytes.len() / 8) {
            Some(written) => Self::new(base.cloned(), &nibbles::fold(&buffer[..written]), bytes.len()),
            None => Self::plain(bytes),
        }
    }

    /// Bases form no chain of references that add nothing.
    pub fn into_base(self) -> Arc<Packed> {
        self.base.clone().filter(|_| self.data.is_empty()).unwrap_or_else(|| Arc::new(self))
    }

    /// An object that is itself the base of others.
    pub fn same_as(base: &Arc<Packed>) -> Self {
        Self { base: Some(base.clone()), data: Box::default() }
    }

    /// The bytes that hold this object, with the text that they need.
    fn source<'a>(&self, text: &'a str) -> (&Self, &'a str) {
        self.base.as_deref().filter(|_| self.data.is_empty()).map_or((self, text), |base| (base, ""))
    }

    fn parts(&self) -> (&[u8], usize) {
        self.data
            .split_last_chunk::<LENGTH>()
            .map_or((&[], 0), |(bytes, len)| (bytes, u32::from_le_bytes(*len) as usize))
    }

    /// `text` is what it was compressed with.
    pub fn bytes(&self, text: &str) -> Cow<'_, [u8]> {
        let (source, text) = self.source(text);
        let (bytes, len) = source.parts();
        if bytes.len() == len {
            return Cow::Borrowed(bytes);
        }
        // With room for the text, should this be a base. These bytes came from `compress`, so this
        // cannot fail; if it did, decoding would say so.
        let mut whole = vec![0; len + 256];
        let written = block::decompress_into_with_dict(
            &nibbles::unfold(bytes),
            &mut whole,
            &dictionary(source.base.as_ref(), text),
        );
        whole.truncate(written.unwrap_or(0));
        Cow::Owned(whole)
    }

    /// The length before compression.
    pub fn len(&self) -> usize {
        self.source("").0.parts().1
    }

    /// The bytes held for this object. A base is counted with the object that it came from.
    pub fn stored_len(&self) -> usize {
        self.source("").0.data.len()
    }
}

fn dictionary<'a>(base: Option<&'a Arc<Packed>>, text: &str) -> Cow<'a, [u8]> {
    let mut dictionary = base.map(|base| base.bytes("")).unwrap_or_default();
    match &mut dictionary {
        _ if text.is_empty() => {}
        Cow::Borrowed(base) => dictionary = [*base, text.as_bytes()].concat().into(),
        Cow::Owned(base) => base.extend_from_slice(text.as_bytes()),
    }
    dictionary
}
