//! Joins the pieces of a value that spans chunks.

use crate::Error;
use crate::error::within_limit;
use crate::json::Scanner;

/// A larger buffer is freed after use, so that one big object does not cost memory for a whole watch.
const KEPT_CAPACITY: usize = 64 << 10;

/// The start of a value whose end has not arrived.
#[derive(Default)]
pub(super) struct Pending {
    buffer: Vec<u8>,
    scanner: Scanner,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Takes a value of `length` bytes from `chunk`, and calls `read` if it is now whole.
    pub(super) fn sized<T>(
        &mut self,
        chunk: &mut &[u8],
        length: u64,
        read: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let missing = within_limit(length)? - self.buffer.len();
        self.take(chunk, (missing <= chunk.len()).then_some(missing), read)
    }

    /// Takes a JSON value from `chunk`, and calls `read` if it is now whole.
    pub(super) fn json<T>(
        &mut self,
        chunk: &mut &[u8],
        read: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let end = self.scanner.feed(chunk);
        if end == Some(0) && self.is_empty() {
            return Err(Error::Malformed("a JSON value is missing"));
        }
        self.take(chunk, end, read)
    }

    fn take<T>(
        &mut self,
        chunk: &mut &[u8],
        end: Option<usize>,
        read: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let (piece, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
        *chunk = rest;
        within_limit((self.buffer.len() + piece.len()) as u64)?;
        if end.is_none() || !self.is_empty() {
            self.buffer.extend_from_slice(piece);
        }
        if end.is_none() {
            return Ok(None);
        }
        let value = read(if self.is_empty() { piece } else { &self.buffer });
        self.scanner = Scanner::default();
        self.buffer.clear();
        if self.buffer.capacity() > KEPT_CAPACITY {
            self.buffer = Vec::new();
        }
        value.map(Some)
    }

    /// Skips white space between JSON values, and returns the next byte of `chunk`.
    pub(super) fn peek_json(&self, chunk: &mut &[u8]) -> Option<u8> {
        if self.is_empty() {
            *chunk = chunk.trim_ascii_start();
        }
        chunk.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_buffer_is_given_back() {
        let piece = vec![7; KEPT_CAPACITY];
        let mut pending = Pending::default();
        let mut push = || pending.sized(&mut &piece[..], 2 * KEPT_CAPACITY as u64, |value| Ok(value.len()));
        assert_eq!([push(), push()], [Ok(None), Ok(Some(2 * KEPT_CAPACITY))]);
        assert_eq!(pending.buffer.capacity(), 0);
    }
}
