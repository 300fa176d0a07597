use std::{
    any::Any,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::object::{Key, Resource, hash};

/// What a [keyed](crate::Controller::keyed) controller can be keyed by.
pub trait CustomKey: Clone + Eq + Hash + fmt::Debug + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + fmt::Debug + Send + Sync + 'static> CustomKey for K {}

pub(crate) trait AnyKey: Any + fmt::Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn hashed(&self) -> u64;
}

impl<K: CustomKey> AnyKey for K {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn hashed(&self) -> u64 {
        hash(self)
    }
}

/// A key of any type, so that the queue is compiled once.
#[derive(Clone, Debug)]
pub(crate) enum Job {
    Object(Key),
    Custom(Arc<dyn AnyKey>),
}

impl Job {
    pub fn new<K: CustomKey>(key: K) -> Self {
        match (&key as &dyn Any).downcast_ref::<Key>() {
            Some(key) => Job::Object(key.clone()),
            None => Job::Custom(Arc::new(key)),
        }
    }

    pub fn key<K: CustomKey>(&self) -> Option<&K> {
        let key: &dyn Any = match self {
            Job::Object(key) => key,
            Job::Custom(key) => &**key,
        };
        key.downcast_ref()
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Job::Object(a), Job::Object(b)) => a == b,
            (Job::Custom(a), Job::Custom(b)) => (**a).equals(&**b),
            _ => false,
        }
    }
}

impl Eq for Job {}

impl Hash for Job {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Job::Object(key) => key.hash(state),
            Job::Custom(key) => (**key).hashed().hash(state),
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Job::Object(key) => key.fmt(f),
            Job::Custom(key) => write!(f, "{key:?}"),
        }
    }
}

/// Why a key was woken, for logs and the inspector.
#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Start,
    Resync,
    Requeue,
    Retry,
    Source,
    /// `relation` is how the object bears on the key, such as "owned", and `verb` what happened to it.
    Changed {
        relation: &'static str,
        resource: Arc<Resource>,
        key: Key,
        verb: &'static str,
    },
}

impl Cause {
    /// The causes of one run. A key from the start-up backlog has none recorded.
    pub fn list(causes: &[Cause]) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let (first, rest) = causes.split_first().unwrap_or((&Cause::Start, &[]));
            write!(f, "{first}").and_then(|()| rest.iter().try_for_each(|cause| write!(f, ", {cause}")))
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Start => "start",
            Cause::Resync => "resync",
            Cause::Requeue => "requeue",
            Cause::Retry => "retry",
            Cause::Source => "source",
            Cause::Changed { relation, resource, key, verb } => {
                return write!(f, "{relation} {} {key} {verb}", resource.gvk.kind());
            }
        })
    }
}
