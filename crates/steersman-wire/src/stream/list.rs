//! The reply to a list request.

use super::json_list::JsonList;
use super::protobuf_list::ProtobufList;
use crate::{Error, Format, Object};

/// What a list says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListMeta {
    /// The version to watch from.
    pub resource_version: String,
    /// The token for the next page, if there is one.
    pub continue_token: Option<String>,
    /// How many items the later pages hold, if the server says.
    pub remaining: Option<i64>,
}

/// Cuts a list into items as it arrives, in chunks split anywhere.
///
/// It holds at most one item, and does not copy an item that lies whole in a chunk. It does not look
/// inside items, so a bad one fails only its own [`Object::check`] or [`Object::decode`].
pub struct ListReader(Result<Reader, Error>);

enum Reader {
    Json(JsonList),
    Protobuf(ProtobufList),
}

impl ListReader {
    /// A reader for one response body.
    pub fn new(format: Format) -> Self {
        Self(Ok(match format {
            Format::Json => Reader::Json(JsonList::default()),
            Format::Protobuf => Reader::Protobuf(ProtobufList::default()),
        }))
    }

    /// Reads the next chunk, and calls `on_item` for each item that ends in it.
    ///
    /// # Errors
    ///
    /// If the list is malformed, an item is too large, or the list is protobuf of an unknown kind.
    /// Every later call returns the same error.
    pub fn push(&mut self, chunk: &[u8], on_item: &mut dyn FnMut(Object<'_>)) -> Result<(), Error> {
        let pushed = match &mut self.0 {
            Ok(Reader::Json(list)) => list.push(chunk, on_item),
            Ok(Reader::Protobuf(list)) => list.push(chunk, on_item),
            Err(error) => Err(error.clone()),
        };
        pushed.inspect_err(|error| self.0 = Err(error.clone()))
    }

    /// Ends the list.
    ///
    /// # Errors
    ///
    /// If the body was cut short or was not a list.
    pub fn finish(self) -> Result<ListMeta, Error> {
        let mut meta = match self.0? {
            Reader::Json(list) => list.finish(),
            Reader::Protobuf(list) => list.finish(),
        }?;
        meta.continue_token.take_if(|token| token.is_empty());
        Ok(meta)
    }
}

pub(super) const NOT_A_LIST: Error = Error::Malformed("the reply is not a list");
