//! Go's strings, which need not be UTF-8.

use std::borrow::Cow;

/// Reads `bytes` as Go's JSON encoder does. It replaces every invalid byte, where
/// `String::from_utf8_lossy` replaces every invalid sequence.
#[inline]
pub(crate) fn go_string(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| Cow::Owned(replace_invalid(bytes)), Cow::Borrowed)
}

#[cold]
fn replace_invalid(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}
