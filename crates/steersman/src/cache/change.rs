use std::sync::Arc;

use crate::{
    object::{Entry, Filter},
    queue::{Cause, Wake},
};

/// One difference in a store. At least one side is there; the two may have different UIDs.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    /// The object changed.
    Event,
    /// The object was there before anyone looked.
    Start,
    Resync,
    /// `old` is someone else's write, which the watch delivered after a reply had already brought `new`.
    Late,
    /// The object is no longer watched, though it may well exist.
    Left,
}

impl Change {
    pub fn between(old: Option<Arc<Entry>>, new: Option<Arc<Entry>>, via: Via) -> Option<Self> {
        let same = matches!((&old, &new), (Some(old), Some(new)) if old.is_same_version(new));
        (!same && (old.is_some() || new.is_some())).then_some(Self { old, new, via })
    }

    pub fn sides(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.old.iter().chain(&self.new)
    }

    /// The change as a watch with this filter would have seen it.
    pub fn through(&self, filter: &Filter) -> Option<Self> {
        let admit =
            |side: &Option<Arc<Entry>>| side.as_ref().filter(|entry| filter.admits_header(entry)).cloned();
        Self::between(admit(&self.old), admit(&self.new), self.via)
    }

    /// Identifies the write behind the change, where it may be one of ours.
    pub fn stamp(&self) -> Option<u64> {
        match (self.via, &self.old, &self.new) {
            (Via::Event, _, Some(new)) => Some(new.stamp()),
            (Via::Event, Some(old), None) => Some(Entry::deletion_stamp(old.uid())),
            _ => None,
        }
    }

    /// The wake-up for a key to which the object has this relation.
    pub fn wake(&self, relation: &'static str) -> Wake {
        let verb = match (self.via, &self.old, &self.new) {
            (Via::Left, ..) => "unwatched",
            (Via::Event, None, _) => "added",
            (Via::Event, _, None) => "removed",
            _ => "changed",
        };
        let cause = match (self.via, self.sides().last()) {
            (Via::Start, _) | (_, None) => Cause::Start,
            (Via::Resync, _) => Cause::Resync,
            (_, Some(entry)) => {
                Cause::Changed { relation, resource: entry.resource().clone(), key: entry.key(), verb }
            }
        };
        Wake { stamp: self.stamp(), ..Wake::new(cause) }
    }
}
