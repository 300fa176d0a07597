//! One object's bytes, and what can be read from them.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::error::within_limit;
use crate::table::STATUS;
use crate::{DecodeError, Error, Header, Schema, json, protobuf};

/// The content type of a response body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `application/json`.
    Json,
    /// `application/vnd.kubernetes.protobuf`.
    Protobuf,
}

/// How to read an object's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// JSON text.
    Json,
    /// A bare protobuf message, without the `k8s\0` envelope.
    Protobuf(Schema),
}

/// One object, as the server wrote it. Its `Debug` output leaves the bytes out.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    /// How to read the bytes.
    pub encoding: Encoding,
    /// The bytes.
    pub bytes: &'a [u8],
}

/// What [`Object::decode`] adds and leaves out.
#[derive(Clone, Copy, Debug)]
pub struct DecodeOptions<'a> {
    /// The `apiVersion` of an object that has none, or that is a `PartialObjectMetadata`.
    pub api_version: &'a str,
    /// The `kind` of an object that has none, or that is a `PartialObjectMetadata`.
    pub kind: &'a str,
    /// Whether to keep the object's `metadata.managedFields`.
    pub managed_fields: bool,
}

impl<'a> Object<'a> {
    /// Reads `T` as if from the server's JSON. Fields that `T` ignores are skipped unread.
    ///
    /// Protobuf has no `apiVersion` or `kind` below the top level. The server's JSON has them in a
    /// StatefulSet's `volumeClaimTemplates`, where they are constants.
    ///
    /// # Errors
    ///
    /// If the object does not fit `T`, or a part that `T` reads would fail [`check`](Self::check).
    pub fn decode<T: DeserializeOwned>(self, options: &DecodeOptions<'_>) -> Result<T, DecodeError> {
        let bytes = self.limited()?;
        match self.encoding {
            Encoding::Json => {
                let text = json::prepare(bytes, options);
                serde_json::from_slice(&text).map_err(|error| json::explain(&error, &text))
            }
            Encoding::Protobuf(schema) => protobuf::decode(schema, bytes, options),
        }
    }

    /// Reads the metadata and nothing else.
    ///
    /// # Errors
    ///
    /// If the metadata is malformed or cannot be reached.
    pub fn header(self) -> Result<Header<'a>, Error> {
        let header = match self.encoding {
            Encoding::Json => json::header(self.limited()?),
            Encoding::Protobuf(schema) => protobuf::header(schema, self.limited()?),
        };
        header.map(Header::sorted)
    }

    /// Walks the whole of a protobuf object to see that the table covers it. JSON always passes.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownField`] if any field number is missing from the table; another error if the
    /// message is malformed.
    pub fn check(self) -> Result<(), Error> {
        match self.encoding {
            Encoding::Json => Ok(()),
            Encoding::Protobuf(schema) => protobuf::check(schema, self.limited()?),
        }
    }

    fn limited(self) -> Result<&'a [u8], Error> {
        within_limit(self.bytes.len() as u64).map(|_| self.bytes)
    }

    pub(crate) fn json(bytes: &'a [u8]) -> Self {
        Self { encoding: Encoding::Json, bytes }
    }

    pub(crate) fn enveloped(body: &'a [u8]) -> Result<Self, Error> {
        let (schema, bytes) = protobuf::envelope::open(body)?;
        Ok(Self { encoding: Encoding::Protobuf(schema), bytes })
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({:?}, {} bytes)", self.encoding, self.bytes.len())
    }
}

/// The answer to a request for one object.
#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    /// What the server sent.
    pub object: Object<'a>,
    /// Whether that is a `v1` `Status`, as it is for failures and some deletions.
    pub is_status: bool,
}

/// Reads a whole response body that holds one object.
///
/// # Errors
///
/// If the body is truncated, too large or not an object, or is protobuf of an unknown kind.
pub fn reply(format: Format, body: &[u8]) -> Result<Reply<'_>, Error> {
    within_limit(body.len() as u64)?;
    match format {
        Format::Json => Ok(Reply { object: Object::json(body), is_status: json::is_status(body)? }),
        Format::Protobuf => {
            let object = Object::enveloped(body)?;
            Ok(Reply { object, is_status: object.encoding == Encoding::Protobuf(STATUS) })
        }
    }
}
