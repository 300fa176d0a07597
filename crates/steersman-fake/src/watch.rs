//! Watches. Each reads the store's history at its client's pace, so it needs no task or queue.

use std::{collections::VecDeque, time::Duration};

use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    Body,
    call::Call,
    json::Json,
    schema::Cause,
    selector::Selector,
    server::reply,
    status::{Failure, Result},
    store::{Change, key},
    view::View,
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT_SECONDS: u32 = 1800;

struct Watch {
    call: Call,
    view: View,
    selector: Selector,
    /// Every change up to this revision has been dealt with.
    cursor: u64,
    changed: watch::Receiver<u64>,
    ready: VecDeque<(&'static str, Value)>,
    next_bookmark: Instant,
    deadline: Instant,
    ended: bool,
}

impl Call {
    pub(crate) async fn watch(&self, view: View) -> Result<Response<Body>> {
        let initial = self.query.contains_key("sendInitialEvents").then(|| self.flag("sendInitialEvents"));
        let problem = match (initial, self.param("resourceVersionMatch")) {
            (None, "") | (Some(_), "NotOlderThan") => None,
            (None, _) => {
                Some("resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided")
            }
            (Some(_), _) => Some("sendInitialEvents requires setting resourceVersionMatch to NotOlderThan"),
        };
        if let Some(why) = problem {
            return Err(Failure::invalid_options(
                "ListOptions",
                Cause::forbidden("resourceVersionMatch", why),
            ));
        }
        let version = self.number("resourceVersion")?.unwrap_or(0);
        let seconds = self.number::<u32>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let mut watch = Watch {
            call: self.clone(),
            view,
            selector: self.selector()?,
            cursor: version,
            changed: self.server.state.lock().store.subscribe(),
            ready: VecDeque::new(),
            next_bookmark: Instant::now() + BOOKMARK_PERIOD,
            deadline: Instant::now() + Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into()),
            ended: false,
        };
        if version == 0 || initial == Some(true) {
            watch.cursor = self.require_revision(version)?;
        }
        if initial.unwrap_or(version == 0) {
            let objects = self.snapshot(watch.cursor, "").await?.into_iter();
            watch.ready = objects
                .filter(|object| watch.selector.matches(object))
                .map(|object| ("ADDED", object))
                .collect();
        }
        if initial == Some(true) {
            watch.bookmark(json!({"k8s.io/initial-events-end": "true"}));
        }
        let frames = futures::stream::unfold(watch, |mut watch| async move {
            let (kind, object) = watch.next().await?;
            let object = watch.view.one(&watch.call.resource, object);
            let line = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
            Some((Ok(Frame::data(line.into())), watch))
        });
        Ok(reply(200, "application/json", StreamBody::new(futures::StreamExt::fuse(frames)).boxed_unsync()))
    }
}

impl Watch {
    async fn next(&mut self) -> Option<(&'static str, Value)> {
        while self.ready.is_empty() && !self.ended {
            if let Err(failure) = self.advance().await {
                self.ready.push_back(("ERROR", failure.into_status()));
                self.ended = true;
            }
        }
        self.ready.pop_front()
    }

    async fn advance(&mut self) -> Result<()> {
        let now = Instant::now();
        if now >= self.deadline.min(self.next_bookmark) {
            self.bookmark(Value::Null);
            self.next_bookmark = now + BOOKMARK_PERIOD;
            self.ended = now >= self.deadline;
        } else if let Some(change) = self.next_change()? {
            self.report(change).await?;
        } else if !self.ended {
            let _ = timeout_at(self.deadline.min(self.next_bookmark), self.changed.changed()).await;
        }
        Ok(())
    }

    fn next_change(&mut self) -> Result<Option<Change>> {
        let (state, resource) = (self.call.server.state.lock(), &self.call.resource);
        self.changed.mark_unchanged();
        let current = state.store.revision();
        let expired =
            || Failure::expired(format_args!("too old resource version: {} ({current})", self.cursor));
        let prefix = key(&self.call.namespace, "");
        let mut changes = state.store.since(self.cursor).ok_or_else(expired)?;
        let change = changes.find(|change| change.table == resource.table && change.key.starts_with(&prefix));
        self.cursor = change.map_or(current.max(self.cursor), |change| change.revision);
        if change.is_none() && resource.custom.is_some() {
            // As on the real server, a watch ends when its definition changes or goes.
            let served = state.resource(&resource.api_version, &resource.plural);
            self.ended = !served.is_some_and(|served| std::sync::Arc::ptr_eq(&served, resource));
        }
        Ok(change.cloned())
    }

    async fn report(&mut self, change: Change) -> Result<()> {
        let new = self.selected(change.new.as_deref()).await?;
        let event = match new {
            Some(new) if change.old.is_some() && self.selector.is_empty() => Some(("MODIFIED", new)),
            new => match (self.selected(change.old.as_deref()).await?, new) {
                (None, new) => new.map(|new| ("ADDED", new)),
                (Some(_), Some(new)) => Some(("MODIFIED", new)),
                (Some(mut old), None) => {
                    old.put_meta("resourceVersion", change.revision.to_string());
                    Some(("DELETED", old))
                }
            },
        };
        self.ready.extend(event);
        Ok(())
    }

    async fn selected(&self, stored: Option<&Value>) -> Result<Option<Value>> {
        let Some(stored) = stored else { return Ok(None) };
        Ok(Some(self.call.present(stored).await?).filter(|object| self.selector.matches(object)))
    }

    fn bookmark(&mut self, annotations: Value) {
        if self.call.flag("allowWatchBookmarks") {
            let resource = &self.call.resource;
            let mut object = json!({"apiVersion": resource.api_version, "kind": resource.kind});
            object.put_meta("resourceVersion", self.cursor.to_string());
            object.put_meta("annotations", annotations);
            self.ready.push_back(("BOOKMARK", object));
        }
    }
}
