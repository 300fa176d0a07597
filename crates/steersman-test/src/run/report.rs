//! What a failed wait shows.

use std::time::Duration;

use k8s_openapi::api::events::v1::Event;
use serde_json::Value;
use steersman::{Dynamic, Gvk, Key, Kind, Manager, Obj};

use super::Run;
use crate::error::Error;

const MOST_LINES: usize = 10;
const LOOK_UP: Duration = Duration::from_secs(10);

fn section(title: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let lines: String = lines.into_iter().map(|line| format!("\n  {}", line.as_ref())).collect();
    format!("\n\n{title}:{}", if lines.is_empty() { " none" } else { &lines })
}

fn last(mut lines: Vec<String>) -> Vec<String> {
    lines.split_off(lines.len().saturating_sub(MOST_LINES))
}

fn describe_event(event: &Obj<Event>) -> String {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    format!("{} {}: {}", text(&event.type_), text(&event.reason), text(&event.note))
}

fn describe_object(object: &Obj<Dynamic>) -> String {
    let mut shown = Value::clone(object);
    if object.gvk().kind() == "Secret" {
        // kubectl keeps a copy of the data in an annotation.
        for path in ["/data", "/metadata/annotations"] {
            let fields = shown.pointer_mut(path).and_then(Value::as_object_mut).into_iter().flatten();
            fields.for_each(|(_, value)| *value = "(hidden)".into());
        }
    }
    serde_saphyr::to_string(&shown).unwrap_or_else(|_| format!("{shown:#}"))
}

impl Run {
    /// The error of a wait for one object.
    pub(super) async fn unmet(&self, gvk: &Gvk, key: &Key, what: &str) -> Error {
        let look_up = async {
            match self.0.admin.of(Kind::from(gvk.clone())).get_opt(key).await {
                Ok(Some(object)) => {
                    let events = match self.events(&object).await {
                        Ok(events) => last(events.iter().map(describe_event).collect()),
                        Err(error) => vec![error.to_string()],
                    };
                    section("the object", describe_object(&object).lines()) + &section("its events", events)
                }
                Ok(None) => "\n\nthe object does not exist".to_owned(),
                Err(error) => format!("\n\n{error}"),
            }
        };
        let state = tokio::time::timeout(LOOK_UP, look_up).await.unwrap_or_default();
        let headline = format!("waited {:?} for {} {key} {what}{state}", self.cluster().patience, gvk.kind());
        let controllers = self.manager().iter().flat_map(Manager::controllers).collect::<Vec<_>>();
        let own = controllers.iter().flat_map(|controller| {
            last(controller.history(key.clone()))
                .into_iter()
                .map(|line| format!("{}: {line}", controller.name()))
        });
        match own.collect::<Vec<_>>() {
            // A child has no reconciles of its own, but its owner's tell why it is not as it should be.
            own if own.is_empty() => self.trouble(headline),
            own => Error::Unmet(headline + &section("its last reconciles", own) + &self.problems()),
        }
    }

    /// An error about the operator as a whole.
    pub(super) fn trouble(&self, headline: String) -> Error {
        let controllers = self.manager().iter().flat_map(Manager::controllers).collect::<Vec<_>>();
        let latest = controllers.iter().flat_map(|controller| {
            let keys = controller.latest().into_iter().take(MOST_LINES);
            keys.map(|(key, line)| format!("{} {key}: {line}", controller.name()))
        });
        Error::Unmet(headline + &section("each key's last reconcile", latest) + &self.problems())
    }

    fn problems(&self) -> String {
        let stopped = || vec!["it is not running".to_owned()];
        section("the operator's problems", self.manager().map_or_else(stopped, |manager| manager.problems()))
    }
}
