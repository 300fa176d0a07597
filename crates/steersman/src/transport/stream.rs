use std::{io::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::{Method, Response, header};
use http_body_util::BodyExt;
use steersman_wire::{EventType, Format, ListMeta, ListReader, Object, WatchReader};
use tokio::time::timeout;

use super::{
    Call, Lane, Transport,
    response::{self, ResponseBody},
};
use crate::{
    error::{Error, Reason, Result},
    object::{Detail, Filter, Resource},
};

/// The objects in one page of a list.
pub(crate) const PAGE: usize = 500;
/// HTTP/1.1 has no pings, so there this much silence counts as a dead connection.
const BULK_SILENCE: Duration = Duration::from_secs(12);
/// Beyond the server's own limit of 60 s on a request.
const SILENCE: Duration = Duration::from_secs(75);

/// Takes one object of a list. An error ends the list.
pub(crate) type OnItem<'a> = &'a mut (dyn FnMut(Object<'_>) -> Result<()> + Send);
/// Takes one event of a watch; never an `Error` event. An error ends the watch.
pub(crate) type OnEvent<'a> = &'a mut (dyn FnMut(EventType, Object<'_>) -> Result<()> + Send);

/// The objects that a list or a watch is about.
pub(crate) struct Collection<'a> {
    pub resource: &'a Arc<Resource>,
    pub filter: &'a Filter,
    pub detail: &'a Detail,
}

impl Collection<'_> {
    /// One consistent list. A `limit` of 0 asks for everything.
    pub fn list(&self, limit: usize, continue_token: Option<&str>) -> Call {
        Call::selecting(Method::GET, self.resource, self.filter)
            .param("limit", &if limit == 0 { String::new() } else { limit.to_string() })
            .param("continue", continue_token.unwrap_or_default())
            .accepting(self.detail, true)
    }

    /// A watch that the server ends after `lasting`. Without a version it starts with the existing objects.
    pub fn watch(&self, version: &str, lasting: Duration) -> Call {
        let mut call = Call::selecting(Method::GET, self.resource, self.filter)
            .param("watch", "true")
            .param("allowWatchBookmarks", "true")
            .param("resourceVersion", version)
            .param("timeoutSeconds", &lasting.as_secs().to_string())
            .accepting(self.detail, false);
        call.lane = Lane::Watch;
        call
    }
}

/// Refuses an object that cannot be read without loss, and moves its kind to JSON if that would help.
pub(crate) fn check(resource: Option<&Resource>, checked: Result<(), steersman_wire::Error>) -> Result<()> {
    checked.map_err(|error| {
        if let Some(resource) = resource.filter(|_| error.needs_json()) {
            resource.fall_back_to_json(&error);
        }
        error.into()
    })
}

async fn next_chunk(body: &mut ResponseBody, silence: Duration) -> Result<Option<Bytes>> {
    match timeout(silence, body.frame()).await.map_err(|_| super::silent(silence))? {
        Some(frame) => Ok(Some(frame.map_err(|e| response::broken(&*e))?.into_data().unwrap_or_default())),
        None => Ok(None),
    }
}

impl Transport {
    /// Streams one list, never holding more than an item of it. The caller [`check`]s the items that it keeps.
    ///
    /// With `bulk` it may use a connection of its own, and is not retried.
    pub async fn list(&self, mut call: Call, bulk: bool, on_item: OnItem<'_>) -> Result<ListMeta> {
        // Only a few at once; the rest share the connection for requests, so that none waits for another.
        let own_connection = bulk.then(|| self.shared.bulk.try_acquire().ok()).flatten();
        let (lane, silence) =
            if own_connection.is_some() { (Lane::Bulk, BULK_SILENCE) } else { (call.lane, SILENCE) };
        (call.lane, call.gzip) = (lane, self.shared.gzip);
        let response =
            if bulk { self.open(&call, silence).await? } else { self.retry(&call, async |r| Ok(r)).await? };

        let mut reader = ListReader::new(response::format(response.headers()));
        let mut push = |bytes: &[u8]| {
            let mut taken = Ok(());
            let framed = reader.push(bytes, &mut |object| {
                if taken.is_ok() {
                    taken = on_item(object);
                }
            });
            taken.and_then(|()| check(call.resource.as_deref(), framed))
        };
        let mut gzip = is_gzip(&response).then(|| MultiGzDecoder::new(Vec::new()));
        let mut body = response.into_body();
        while let Some(chunk) = next_chunk(&mut body, silence).await? {
            let Some(gzip) = &mut gzip else {
                push(&chunk)?;
                continue;
            };
            // In small pieces, since each may grow a thousandfold.
            for piece in chunk.chunks(4096) {
                gzip.write_all(piece)
                    .and_then(|()| gzip.flush())
                    .map_err(|error| response::broken(&error))?;
                push(gzip.get_ref())?;
                gzip.get_mut().clear();
            }
        }
        Ok(reader.finish()?)
    }

    /// Opens a watch that was made to last for `lasting`. It is not retried.
    pub async fn watch(&self, call: &Call, lasting: Duration) -> Result<Events> {
        let response = self.open(call, SILENCE).await?;
        Ok(Events::new(response::format(response.headers()), response.into_body(), call, lasting))
    }
}

fn is_gzip(response: &Response<ResponseBody>) -> bool {
    response.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip")
}

/// An open watch.
pub(crate) struct Events {
    body: ResponseBody,
    reader: Option<WatchReader>,
    resource: Option<Arc<Resource>>,
    silence: Duration,
}

impl Events {
    fn new(format: Format, body: ResponseBody, call: &Call, lasting: Duration) -> Self {
        let (reader, resource) = (Some(WatchReader::new(format)), call.resource.clone());
        Self { body, reader, resource, silence: lasting + BULK_SILENCE }
    }

    /// Hands over the next events. Returns false once the server has ended the watch.
    /// Cancelling it loses nothing.
    pub async fn read(&mut self, on_event: OnEvent<'_>) -> Result<bool> {
        let chunk = next_chunk(&mut self.body, self.silence).await?;
        let (Some(chunk), Some(reader)) = (chunk, &mut self.reader) else {
            self.reader
                .take()
                .map_or(Ok(()), WatchReader::finish)
                .map_err(|error| response::broken(&error))?;
            return Ok(false);
        };
        let resource = self.resource.as_deref();
        let mut taken = Ok(());
        let framed = reader.push(&chunk, &mut |kind, object| {
            if taken.is_ok() {
                taken = match kind {
                    EventType::Error => Err(match response::status(object) {
                        Some(status) => Error::from_status(status, None),
                        None => Error::new(Reason::Server, "the watch failed without a status"),
                    }),
                    _ => check(resource, object.check()).and_then(|()| on_event(kind, object)),
                };
            }
        });
        taken.and_then(|()| check(resource, framed)).map(|()| true)
    }
}
