//! The wire format: varints, tags and lengths.

use std::borrow::Cow;

use crate::Error;
use crate::text::go_string;

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;
pub(crate) const WRONG_WIRE_TYPE: Error = Error::Malformed("a protobuf field has the wrong wire type");

/// One value of one field.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// No field in the table is 32 or 64 bits wide, but a newer one may be.
    Fixed,
}

impl<'a> Payload<'a> {
    #[inline]
    pub(crate) fn varint(self) -> Result<u64, Error> {
        if let Self::Varint(value) = self { Ok(value) } else { Err(WRONG_WIRE_TYPE) }
    }

    #[inline]
    pub(crate) fn bytes(self) -> Result<&'a [u8], Error> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WRONG_WIRE_TYPE) }
    }

    #[inline]
    pub(crate) fn text(self) -> Result<Cow<'a, str>, Error> {
        self.bytes().map(go_string)
    }

    pub(crate) fn write(self, number: u32, out: &mut Vec<u8>) -> Result<(), Error> {
        let tag = u64::from(number) << 3;
        match self {
            Self::Varint(value) => {
                write_varint(tag | VARINT, out);
                write_varint(value, out);
            }
            Self::Bytes(bytes) => {
                write_varint(tag | DELIMITED, out);
                write_varint(bytes.len() as u64, out);
                out.extend_from_slice(bytes);
            }
            Self::Fixed => return Err(WRONG_WIRE_TYPE),
        }
        Ok(())
    }
}

/// The unread part of a message.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a>(pub(crate) &'a [u8]);

impl<'a> Records<'a> {
    /// Reads a field number and its value.
    #[inline(always)]
    pub(crate) fn read(&mut self) -> Result<Option<(u32, Payload<'a>)>, Error> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = self.tag()?;
        let payload = match wire_type {
            VARINT => Payload::Varint(self.varint()?),
            DELIMITED => {
                let length = self.varint()?;
                Payload::Bytes(self.take(length)?)
            }
            1 => self.take(8).map(|_| Payload::Fixed)?,
            5 => self.take(4).map(|_| Payload::Fixed)?,
            _ => return Err(WRONG_WIRE_TYPE),
        };
        Ok(Some((number, payload)))
    }

    /// Reads a field number and the length of its value, which may not have arrived. A varint is read
    /// whole, and has no length.
    pub(crate) fn read_prefix(&mut self) -> Result<(u32, Option<u64>), Error> {
        match self.tag()? {
            (number, DELIMITED) => Ok((number, Some(self.varint()?))),
            (number, VARINT) => self.varint().map(|_| (number, None)),
            _ => Err(WRONG_WIRE_TYPE),
        }
    }

    /// The last value of each of the fields 1 to `N`.
    #[inline]
    pub(crate) fn first_fields<const N: usize>(mut self) -> Result<[Option<Payload<'a>>; N], Error> {
        let mut fields = [None; N];
        while let Some((number, payload)) = self.read()? {
            if let Some(slot) = fields.get_mut(number as usize - 1) {
                *slot = Some(payload);
            }
        }
        Ok(fields)
    }

    #[inline(always)]
    fn tag(&mut self) -> Result<(u32, u64), Error> {
        let tag = self.varint()?;
        match u32::try_from(tag) {
            Ok(short @ 8..) => Ok((short >> 3, tag & 7)),
            _ => Err(Error::Malformed("a protobuf field number is out of range")),
        }
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Result<u64, Error> {
        let (value, rest) = match self.0 {
            [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
            [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
            bytes => long_varint(bytes)?,
        };
        self.0 = rest;
        Ok(value)
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<&'a [u8], Error> {
        let split = usize::try_from(length).ok().and_then(|length| self.0.split_at_checked(length));
        let Some((taken, rest)) = split else { return Err(Error::Truncated) };
        self.0 = rest;
        Ok(taken)
    }
}

fn long_varint(bytes: &[u8]) -> Result<(u64, &[u8]), Error> {
    let mut value = 0;
    for index in 0..10 {
        let Some(&byte) = bytes.get(index) else { return Err(Error::Truncated) };
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((value, &bytes[index + 1..]));
        }
    }
    Err(Error::Malformed("a protobuf varint is too long"))
}

fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(crate) fn bytes_or_empty(payload: Option<Payload<'_>>) -> Result<&[u8], Error> {
    payload.map_or(Ok(&[]), Payload::bytes)
}

#[inline]
pub(crate) fn text_or_empty(payload: Option<Payload<'_>>) -> Result<Cow<'_, str>, Error> {
    bytes_or_empty(payload).map(go_string)
}

#[inline]
pub(crate) fn int_or_zero(payload: Option<Payload<'_>>) -> Result<i64, Error> {
    payload.map_or(Ok(0), Payload::varint).map(u64::cast_signed)
}
