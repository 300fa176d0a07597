//! Steps through JSON text, reading some values and skipping the rest.

use std::borrow::Cow;

use serde::Deserialize;

use super::Scanner;
use crate::Error;
use crate::text::go_string;

const INVALID: Error = Error::Malformed("the JSON is invalid");
const WRONG_TYPE: Error = Error::Malformed("a JSON value has the wrong type");

/// A place in JSON text. As in Go, `null` reads as the zero of any type.
pub(crate) struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
    /// Whether nothing has been read from the map or list that was last entered.
    fresh: bool,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, fresh: false }
    }

    pub(crate) fn offset(&self) -> usize {
        self.at
    }

    /// Moves to the next byte that is not white space, and returns it.
    #[inline]
    pub(crate) fn peek(&mut self) -> Result<u8, Error> {
        loop {
            match self.text.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => return Err(Error::Truncated),
            }
        }
    }

    /// Steps into the map or list that starts with `bracket`.
    pub(crate) fn enter(&mut self, bracket: u8) -> Result<(), Error> {
        self.fresh = true;
        if self.eat(bracket)? { Ok(()) } else { Err(WRONG_TYPE) }
    }

    /// Moves to the next value of a map and returns its key, or steps out of the map.
    pub(crate) fn next_key(&mut self) -> Result<Option<Cow<'a, str>>, Error> {
        if !self.next_before(b'}')? {
            return Ok(None);
        }
        if self.peek()? != b'"' {
            return Err(INVALID);
        }
        let key = self.string()?;
        if self.eat(b':')? { Ok(Some(key)) } else { Err(INVALID) }
    }

    /// Moves to the next item of a list, or steps out of the list and returns false.
    pub(crate) fn next_item(&mut self) -> Result<bool, Error> {
        self.next_before(b']')
    }

    /// Calls `read` with each key of a map. It must read or skip the value.
    pub(crate) fn members(
        &mut self,
        mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.null()? {
            self.enter(b'{')?;
            while let Some(key) = self.next_key()? {
                read(self, key)?;
            }
        }
        Ok(())
    }

    pub(crate) fn list<T>(&mut self, read: impl Fn(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        if !self.null()? {
            self.enter(b'[')?;
            while self.next_item()? {
                items.push(read(self)?);
            }
        }
        Ok(items)
    }

    /// Steps over a value and returns its text.
    #[inline]
    pub(crate) fn skip(&mut self) -> Result<&'a [u8], Error> {
        self.peek()?;
        let rest = &self.text[self.at..];
        match Scanner::default().feed(rest) {
            None => Err(Error::Truncated),
            Some(0) => Err(INVALID),
            Some(length) => {
                self.at += length;
                Ok(&rest[..length])
            }
        }
    }

    pub(crate) fn string(&mut self) -> Result<Cow<'a, str>, Error> {
        match self.skip()? {
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Ok(go_string(plain)),
            text => parse::<String>(text).map(|string| string.unwrap_or_default().into()),
        }
    }

    pub(crate) fn scalar<T: Deserialize<'a>>(&mut self) -> Result<Option<T>, Error> {
        parse(self.skip()?)
    }

    /// Confirms that only white space is left.
    pub(crate) fn end(&mut self) -> Result<(), Error> {
        if self.peek().is_ok() { Err(INVALID) } else { Ok(()) }
    }

    fn null(&mut self) -> Result<bool, Error> {
        self.peek()?;
        let null = self.text[self.at..].starts_with(b"null");
        self.at += if null { 4 } else { 0 };
        Ok(null)
    }

    #[inline]
    fn next_before(&mut self, close: u8) -> Result<bool, Error> {
        let fresh = std::mem::take(&mut self.fresh);
        if self.eat(close)? {
            Ok(false)
        } else if fresh || self.eat(b',')? {
            Ok(true)
        } else {
            Err(INVALID)
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> Result<bool, Error> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<Option<T>, Error> {
    serde_json::from_slice(text).map_err(|error| if error.is_data() { WRONG_TYPE } else { INVALID })
}
