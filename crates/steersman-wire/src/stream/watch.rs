//! The reply to a watch request.

use super::pending::Pending;
use crate::json::Cursor;
use crate::protobuf::record::{Records, bytes_or_empty};
use crate::{Error, Format, Object};

/// What a watch event reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// The object was created, or came to match the watch.
    Added,
    /// The object changed.
    Modified,
    /// The object was deleted, or ceased to match the watch.
    Deleted,
    /// The watch has reached the object's resource version. Only its metadata means anything.
    Bookmark,
    /// The watch failed. The object is a `Status`.
    Error,
}

impl EventType {
    fn parse(name: &[u8]) -> Result<Self, Error> {
        Ok(match name {
            b"ADDED" => Self::Added,
            b"MODIFIED" => Self::Modified,
            b"DELETED" => Self::Deleted,
            b"BOOKMARK" => Self::Bookmark,
            b"ERROR" => Self::Error,
            _ => return Err(Error::Malformed("a watch event has an unknown type")),
        })
    }
}

/// Cuts a watch into events as it arrives, in chunks split anywhere.
///
/// It holds at most one event, and does not copy an event that lies whole in a chunk.
pub struct WatchReader(Result<Frames, Error>);

struct Frames {
    format: Format,
    pending: Pending,
    /// The length of the protobuf frame that is arriving.
    length: Option<u64>,
}

impl WatchReader {
    /// A reader for one response body.
    pub fn new(format: Format) -> Self {
        Self(Ok(Frames { format, pending: Pending::default(), length: None }))
    }

    /// Reads the next chunk, and calls `on_event` for each event that ends in it.
    ///
    /// # Errors
    ///
    /// If a frame is malformed or too large, or holds protobuf of an unknown kind. Every later call
    /// returns the same error.
    pub fn push(
        &mut self,
        chunk: &[u8],
        on_event: &mut dyn FnMut(EventType, Object<'_>),
    ) -> Result<(), Error> {
        let frames = self.0.as_mut().map_err(|error| error.clone())?;
        frames.push(chunk, on_event).inspect_err(|error| self.0 = Err(error.clone()))
    }

    /// Ends the watch.
    ///
    /// # Errors
    ///
    /// If the body ended inside a frame.
    pub fn finish(self) -> Result<(), Error> {
        let frames = self.0?;
        if frames.pending.is_empty() && frames.length.is_none() { Ok(()) } else { Err(Error::Truncated) }
    }
}

impl Frames {
    fn push(
        &mut self,
        mut chunk: &[u8],
        on_event: &mut dyn FnMut(EventType, Object<'_>),
    ) -> Result<(), Error> {
        if self.format == Format::Json {
            while self.pending.peek_json(&mut chunk).is_some() {
                self.pending
                    .json(&mut chunk, |frame| json_event(frame).map(|(ty, object)| on_event(ty, object)))?;
            }
            return Ok(());
        }
        loop {
            if self.length.is_none() {
                let big_endian =
                    |bytes: &[u8]| Ok(bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)));
                self.length = self.pending.sized(&mut chunk, 4, big_endian)?;
            }
            let Some(length) = self.length else { return Ok(()) };
            let emit = |frame: &[u8]| protobuf_event(frame).map(|(ty, object)| on_event(ty, object));
            if self.pending.sized(&mut chunk, length, emit)?.is_none() {
                return Ok(());
            }
            self.length = None;
        }
    }
}

fn json_event(frame: &[u8]) -> Result<(EventType, Object<'_>), Error> {
    let (mut event_type, mut object) = (None, None);
    Cursor::new(frame).members(|cursor, key| {
        match &*key {
            "type" => event_type = Some(EventType::parse(cursor.string()?.as_bytes())?),
            "object" => object = Some(cursor.skip()?),
            _ => _ = cursor.skip()?,
        }
        Ok(())
    })?;
    match (event_type, object) {
        (Some(event_type), Some(text @ [b'{', ..])) => Ok((event_type, Object::json(text))),
        _ => Err(Error::Malformed("a watch event lacks its type or object")),
    }
}

/// The event has no envelope, but the object inside its `RawExtension` has one.
fn protobuf_event(frame: &[u8]) -> Result<(EventType, Object<'_>), Error> {
    let [event_type, extension] = Records(frame).first_fields()?;
    let [object] = Records(bytes_or_empty(extension)?).first_fields()?;
    Ok((EventType::parse(bytes_or_empty(event_type)?)?, Object::enveloped(bytes_or_empty(object)?)?))
}
