//! A list in JSON, whose keys come in any order.

use super::list::NOT_A_LIST;
use super::pending::Pending;
use crate::json::Cursor;
use crate::{Error, ListMeta, Object};

#[derive(Default)]
pub(super) struct JsonList {
    expect: Expect,
    pending: Pending,
    meta: ListMeta,
    /// Guards against taking some other object, such as a `Status`, for an empty list.
    is_list: bool,
}

#[derive(Clone, Copy, Default)]
enum Expect {
    #[default]
    Start,
    Key,
    Colon(Key),
    Value(Key),
    AfterValue,
    FirstItem,
    Item,
    AfterItem,
    Nothing,
}

#[derive(Clone, Copy)]
enum Key {
    Items,
    Kind,
    Metadata,
    Other,
}

impl JsonList {
    pub(super) fn push(
        &mut self,
        mut chunk: &[u8],
        on_item: &mut dyn FnMut(Object<'_>),
    ) -> Result<(), Error> {
        while let Some(byte) = self.pending.peek_json(&mut chunk) {
            if self.pending.is_empty()
                && let Some(next) = self.punctuation(byte)
            {
                self.expect = next;
                chunk = &chunk[1..];
                continue;
            }
            let next = match self.expect {
                Expect::Key => self.pending.json(&mut chunk, |text| key(text).map(Expect::Colon))?,
                Expect::Value(key) => self.pending.json(&mut chunk, |text| {
                    match key {
                        Key::Items if text == b"null" => {}
                        Key::Items => return Err(NOT_A_LIST),
                        Key::Kind => self.is_list |= text.ends_with(b"List\""),
                        Key::Metadata => self.meta = metadata(text)?,
                        Key::Other => {}
                    }
                    Ok(Expect::AfterValue)
                })?,
                Expect::FirstItem | Expect::Item => self.pending.json(&mut chunk, |text| {
                    match text {
                        b"null" => {}
                        [b'{', ..] => on_item(Object::json(text)),
                        _ => return Err(Error::Malformed("an item of the list is not an object")),
                    }
                    Ok(Expect::AfterItem)
                })?,
                _ => return Err(Error::Malformed("the list is not a JSON object")),
            };
            self.expect = next.unwrap_or(self.expect);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<ListMeta, Error> {
        match self.expect {
            Expect::Nothing if self.is_list => Ok(self.meta),
            Expect::Nothing => Err(NOT_A_LIST),
            _ => Err(Error::Truncated),
        }
    }

    /// What follows `byte`, if it is punctuation that may come now.
    fn punctuation(&mut self, byte: u8) -> Option<Expect> {
        Some(match (self.expect, byte) {
            (Expect::Start, b'{') | (Expect::AfterValue, b',') => Expect::Key,
            (Expect::Colon(key), b':') => {
                self.is_list |= matches!(key, Key::Items);
                Expect::Value(key)
            }
            (Expect::Value(Key::Items), b'[') => Expect::FirstItem,
            (Expect::AfterItem, b',') => Expect::Item,
            (Expect::FirstItem | Expect::AfterItem, b']') => Expect::AfterValue,
            (Expect::AfterValue, b'}') => Expect::Nothing,
            _ => return None,
        })
    }
}

fn key(text: &[u8]) -> Result<Key, Error> {
    Ok(match &*Cursor::new(text).string()? {
        "items" => Key::Items,
        "kind" => Key::Kind,
        "metadata" => Key::Metadata,
        _ => Key::Other,
    })
}

fn metadata(text: &[u8]) -> Result<ListMeta, Error> {
    let mut meta = ListMeta::default();
    Cursor::new(text).members(|cursor, key| {
        match &*key {
            "resourceVersion" => meta.resource_version = cursor.string()?.into(),
            "continue" => meta.continue_token = Some(cursor.string()?.into()),
            "remainingItemCount" => meta.remaining = cursor.scalar()?,
            _ => _ = cursor.skip()?,
        }
        Ok(())
    })?;
    Ok(meta)
}
