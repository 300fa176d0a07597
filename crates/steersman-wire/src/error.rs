//! Why bytes are refused, and the limits on them.

/// The largest object, list item or watch frame that is accepted. etcd stores 1.5 MiB by default, and
/// escaping can make JSON six times as long.
pub const MAX_OBJECT_BYTES: usize = 64 << 20;

/// The deepest nesting of maps and lists that is decoded. It is `serde_json`'s limit.
///
/// Deeper JSON is still framed and still has a header, and a type that skips the deep part decodes.
pub const MAX_DEPTH: usize = 127;

/// Bytes that cannot be framed or read. It never quotes an object's contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The protobuf has a field that the table lacks, as a newer server's may.
    #[error("protobuf field {number} of {message} is unknown")]
    UnknownField {
        /// The message that has the field, such as `core.v1.PodSpec`.
        message: &'static str,
        /// The field's number.
        number: u32,
    },
    /// The protobuf is of a kind that the table lacks.
    #[error("the protobuf form of {kind} in {api_version} is unknown")]
    UnknownKind {
        /// The group and version in the envelope.
        api_version: String,
        /// The kind in the envelope.
        kind: String,
    },
    /// The bytes end too early.
    #[error("the data is truncated")]
    Truncated,
    /// The bytes break the rules of their format.
    #[error("the data is malformed: {0}")]
    Malformed(&'static str),
    /// An object or frame is longer than [`MAX_OBJECT_BYTES`].
    #[error("an object is larger than {} MiB", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
    /// An object is nested more deeply than [`MAX_DEPTH`].
    #[error("an object is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

impl Error {
    /// Whether asking the server for JSON instead would succeed.
    pub fn needs_json(&self) -> bool {
        matches!(self, Self::UnknownField { .. } | Self::UnknownKind { .. })
    }
}

pub(crate) fn within_limit(length: u64) -> Result<usize, Error> {
    usize::try_from(length).ok().filter(|&length| length <= MAX_OBJECT_BYTES).ok_or(Error::TooLarge)
}

/// The depth of what is inside a map or list at `depth`.
pub(crate) fn descend(depth: u8) -> Result<u8, Error> {
    if usize::from(depth) < MAX_DEPTH { Ok(depth + 1) } else { Err(Error::TooDeep) }
}
