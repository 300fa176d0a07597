//! The standard list of conditions in a status.

use std::{borrow::Cow, cell::Cell, ops::Deref};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The most that the API server accepts.
const LONGEST_MESSAGE: usize = 32_768;

thread_local! {
    /// The generation and the time of the edit whose closure is running on this thread.
    static EDIT: Cell<Option<(i64, Timestamp)>> = const { Cell::new(None) };
}

/// Runs an edit's closure so that the conditions it sets know what they describe.
pub(crate) fn during_edit<T>(generation: i64, now: Timestamp, edit: impl FnOnce() -> T) -> T {
    struct Restore(Option<(i64, Timestamp)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            EDIT.set(self.0);
        }
    }
    let _restore = Restore(EDIT.replace(Some((generation, now))));
    edit()
}

/// A status's `conditions`: one per type, in the order in which they were first set.
///
/// Its schema keys the list by `type`, so that several controllers can apply their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

/// Why a condition has its status: a `CamelCase` reason, or a `(reason, message)` pair.
pub struct Why {
    reason: String,
    message: String,
}

impl From<&str> for Why {
    fn from(reason: &str) -> Self {
        (reason, "").into()
    }
}

impl From<String> for Why {
    fn from(reason: String) -> Self {
        (reason, "").into()
    }
}

impl<R: Into<String>, M: Into<String>> From<(R, M)> for Why {
    fn from((reason, message): (R, M)) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { reason: reason.into(), message }
    }
}

impl Conditions {
    /// Sets a condition to `True`, `False` or, for `None`, `Unknown`.
    ///
    /// `lastTransitionTime` moves only when the status does, so setting what is already there
    /// changes nothing. Inside an edit, `observedGeneration` becomes that of the edited object.
    pub fn set(&mut self, type_: &str, status: impl Into<Option<bool>>, why: impl Into<Why>) {
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let Why { reason, message } = why.into();
        let (generation, now) = EDIT.get().unwrap_or_else(|| (0, Timestamp::now()));
        // The server keeps whole seconds.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        let unchanged = self.get(type_).filter(|old| old.status == status);
        let condition = Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason,
            message,
            observed_generation: Some(generation).filter(|&generation| generation > 0),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time.clone()),
        };
        match self.0.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// The condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the condition is there and `True`.
    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == "True")
    }

    /// Whether the condition is there and `False`.
    pub fn is_false(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == "False")
    }

    /// Removes the condition of this type, if it is there.
    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }
}

impl Deref for Conditions {
    type Target = [Condition];

    fn deref(&self) -> &[Condition] {
        &self.0
    }
}

impl JsonSchema for Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "items": generator.subschema_for::<Condition>(),
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_follows_the_status_alone() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Conditions::default();
        during_edit(1, at(100), || conditions.set("Ready", false, "Waiting"));
        during_edit(2, at(200), || conditions.set("Ready", false, ("Failed", "no theme")));
        let ready = conditions.get("Ready").unwrap();
        assert_eq!((ready.last_transition_time.0, ready.observed_generation), (at(100), Some(2)));
        assert_eq!((ready.reason.as_str(), ready.message.as_str()), ("Failed", "no theme"));

        during_edit(2, at(300), || conditions.set("Ready", None, "Checking"));
        assert_eq!(conditions.len(), 1);
        assert_eq!(
            (conditions[0].last_transition_time.0, conditions[0].status.as_str()),
            (at(300), "Unknown")
        );
    }
}
