use std::{borrow::Cow, sync::Arc};

use lz4_flex::block;

/// An object's bytes, either as they are or compressed against those of a similar object.
pub(crate) struct Packed {
    base: Option<Arc<Packed>>,
    data: Box<[u8]>,
    /// Before compression. Equal to the length of `data` exactly when there was none.
    len: usize,
}

impl Packed {
    pub fn plain(bytes: &[u8]) -> Self {
        Self { base: None, data: bytes.into(), len: bytes.len() }
    }

    /// Bytes that hardly shrink are kept plain, so they pin no base and cost nothing to read.
    pub fn compress(bytes: &[u8], base: Option<&Arc<Packed>>) -> Self {
        let mut buffer = vec![0; block::get_maximum_output_size(bytes.len())];
        let written = match base {
            Some(base) => block::compress_into_with_dict(bytes, &mut buffer, &base.bytes()),
            None => block::compress_into(bytes, &mut buffer),
        };
        match written {
            Ok(written) if written < bytes.len() - bytes.len() / 8 => {
                Self { base: base.cloned(), data: buffer[..written].into(), len: bytes.len() }
            }
            _ => Self::plain(bytes),
        }
    }

    /// An object that is itself the base of others.
    pub fn same_as(base: &Arc<Packed>) -> Self {
        Self { base: Some(base.clone()), data: Box::default(), len: base.len }
    }

    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let base = self.base.as_deref().map(Packed::bytes).unwrap_or_default();
        if self.data.is_empty() {
            return base;
        }
        if self.data.len() == self.len {
            return Cow::Borrowed(&self.data);
        }
        // These bytes came from `compress`, so this cannot fail; if it did, decoding would say so.
        Cow::Owned(block::decompress_with_dict(&self.data, self.len, &base).unwrap_or_default())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes held for this object. A base is counted with the object that it came from.
    pub fn stored_len(&self) -> usize {
        match &self.base {
            Some(base) if self.data.is_empty() => base.stored_len(),
            _ => self.data.len(),
        }
    }
}
