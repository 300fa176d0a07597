use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

/// How much of an object is stored, or needed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    #[default]
    Full,
    Without(Arc<BTreeSet<String>>),
    Metadata,
}

impl Detail {
    pub fn without<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Self {
        let droppable =
            |path: &&str| !matches!(path.split('.').next(), Some("metadata" | "apiVersion" | "kind"));
        let mut all: BTreeSet<_> = paths.into_iter().filter(droppable).map(str::to_owned).collect();
        if let Self::Without(earlier) = self {
            all.extend(earlier.iter().cloned());
        }
        Self::dropping(all)
    }

    fn dropping(paths: BTreeSet<String>) -> Self {
        if paths.is_empty() { Self::Full } else { Self::Without(Arc::new(paths)) }
    }

    /// Whether an object stored like this has everything that `need` asks for.
    pub fn covers(&self, need: &Self) -> bool {
        match (self, need) {
            (Self::Full, _) | (_, Self::Metadata) => true,
            (Self::Without(dropped), Self::Without(unneeded)) => dropped.is_subset(unneeded),
            _ => false,
        }
    }

    /// The least that covers both.
    pub fn union(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Without(a), Self::Without(b)) => Self::dropping(&**a & &**b),
            _ if self.covers(other) => self.clone(),
            _ => other.clone(),
        }
    }

    /// What to ask the server for: it can leave out all but metadata, and nothing less.
    pub fn on_the_wire(&self) -> Self {
        if *self == Self::Metadata { Self::Metadata } else { Self::Full }
    }

    /// Cuts a whole object down to this.
    pub fn reduce(&self, object: &mut Value) {
        match (self, object) {
            (Self::Metadata, Value::Object(fields)) => fields.retain(|name, _| name == "metadata"),
            (Self::Without(paths), object) => paths.iter().for_each(|path| remove(object, path)),
            _ => {}
        }
    }
}

fn remove(object: &mut Value, path: &str) {
    let Value::Object(fields) = object else { return };
    match path.split_once('.') {
        None => drop(fields.remove(path)),
        Some((name, rest)) => fields.get_mut(name).into_iter().for_each(|inner| remove(inner, rest)),
    }
}
