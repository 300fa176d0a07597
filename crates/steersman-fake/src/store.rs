//! The objects, and the recent history of changes to them.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use serde_json::Value;
use tokio::sync::watch;

use crate::json::Json;

/// How many changes a watch or a paged list may fall behind before it gets 410.
const HISTORY: usize = 10_000;

pub(crate) type Object = Arc<Value>;

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) revision: u64,
    pub(crate) table: Arc<str>,
    pub(crate) key: String,
    pub(crate) old: Option<Object>,
    pub(crate) new: Option<Object>,
}

pub(crate) struct Store {
    tables: HashMap<Arc<str>, BTreeMap<String, Object>>,
    /// The latest changes, one for each revision.
    history: VecDeque<Change>,
    revision: watch::Sender<u64>,
}

/// Keys sort as etcd's do. With an empty name, this is the prefix of a namespace's keys.
pub(crate) fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
}

pub(crate) fn key_of(object: &Value) -> String {
    key(object.meta("namespace").text(), object.name())
}

impl Store {
    pub(crate) fn new() -> Self {
        Self { tables: HashMap::new(), history: VecDeque::new(), revision: watch::Sender::new(1) }
    }

    pub(crate) fn revision(&self) -> u64 {
        *self.revision.borrow()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    pub(crate) fn get(&self, table: &str, key: &str) -> Option<&Object> {
        self.tables.get(table)?.get(key)
    }

    pub(crate) fn scan<'a>(
        &'a self,
        table: &str,
        prefix: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Object)> + use<'a> {
        let prefix = prefix.to_owned();
        let rows = self.tables.get(table).map(|rows| rows.range(prefix.clone()..));
        rows.into_iter().flatten().take_while(move |(key, _)| key.starts_with(&prefix))
    }

    /// The objects as they were at `revision`, or `None` if that is forgotten.
    pub(crate) fn snapshot(
        &self,
        table: &str,
        prefix: &str,
        revision: u64,
    ) -> Option<BTreeMap<&str, &Object>> {
        let mut rows: BTreeMap<_, _> =
            self.scan(table, prefix).map(|(key, row)| (key.as_str(), row)).collect();
        for change in self.since(revision)?.rev() {
            if *change.table == *table && change.key.starts_with(prefix) {
                match &change.old {
                    Some(old) => rows.insert(&change.key, old),
                    None => rows.remove(change.key.as_str()),
                };
            }
        }
        Some(rows)
    }

    /// The changes after `revision`, or `None` if some are forgotten.
    pub(crate) fn since(&self, revision: u64) -> Option<impl DoubleEndedIterator<Item = &Change>> {
        let behind = usize::try_from(self.revision().saturating_sub(revision)).ok()?;
        Some(self.history.range(self.history.len().checked_sub(behind)?..))
    }

    pub(crate) fn put(&mut self, table: &Arc<str>, mut object: Value) -> Object {
        object.put_meta("resourceVersion", (self.revision() + 1).to_string());
        let (key, object) = (key_of(&object), Arc::new(object));
        let old = self.tables.entry(table.clone()).or_default().insert(key.clone(), object.clone());
        self.record(table, key, old, Some(object.clone()));
        object
    }

    pub(crate) fn remove(&mut self, table: &Arc<str>, key: &str) {
        if let Some(old) = self.tables.get_mut(table).and_then(|rows| rows.remove(key)) {
            self.record(table, key.into(), Some(old), None);
        }
    }

    pub(crate) fn compact(&mut self) {
        self.history.clear();
    }

    fn record(&mut self, table: &Arc<str>, key: String, old: Option<Object>, new: Option<Object>) {
        let revision = self.revision() + 1;
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Change { revision, table: table.clone(), key, old, new });
        self.revision.send_replace(revision);
    }
}
