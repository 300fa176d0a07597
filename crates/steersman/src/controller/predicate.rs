use std::{marker::PhantomData, ops, sync::Arc};

use crate::{
    cache::{Change, Via},
    object::{Entry, Obj, View},
};

pub(super) type Test = Arc<dyn Fn(&Change) -> bool + Send + Sync>;

/// Decides which changes of a watch wake the controller. Combine them with `&`, `|` and `!`.
///
/// A filter on updates never hides an object's life: creations, deletions, the start of a deletion
/// and a new UID always pass, and so does an object that does not decode.
/// A predicate does not keep a reconcile from being woken by what it read.
pub struct Predicate<V>(pub(super) Verdict, PhantomData<fn(V)>);

/// `None` has no opinion, which lets the change pass whether or not it is negated.
pub(super) type Verdict = Arc<dyn Fn(&Change) -> Option<bool> + Send + Sync>;

impl<V> Predicate<V> {
    fn new(verdict: impl Fn(&Change) -> Option<bool> + Send + Sync + 'static) -> Self {
        Self(Arc::new(verdict), PhantomData)
    }

    fn on_update(passes: impl Fn(&Arc<Entry>, &Arc<Entry>) -> Option<bool> + Send + Sync + 'static) -> Self {
        Self::new(move |change| match (&change.old, &change.new, change.via) {
            (Some(old), Some(new), Via::Event) if old.uid() == new.uid() && old.deleting == new.deleting => {
                passes(old, new)
            }
            _ => None,
        })
    }

    /// Updates that change the spec. Kinds that have no generation, such as ConfigMap, always pass.
    pub fn generation_changed() -> Self {
        Self::on_update(|old, new| (new.generation != 0).then_some(old.generation != new.generation))
    }

    /// Updates that change a label.
    pub fn labels_changed() -> Self {
        Self::on_update(|old, new| Some(old.shape.label_text() != new.shape.label_text()))
    }

    /// Updates that change an annotation.
    pub fn annotations_changed() -> Self {
        Self::on_update(|old, new| Some(old.annotations != new.annotations))
    }

    pub(super) fn into_test(self) -> Test {
        let verdict = self.0;
        Arc::new(move |change| verdict(change).unwrap_or(true))
    }
}

impl<V: View> Predicate<V> {
    /// Updates that change what `part` picks out.
    pub fn changed<T: PartialEq>(part: impl Fn(&V) -> T + Send + Sync + 'static) -> Self {
        Self::update(move |old, new| part(old) != part(new))
    }

    /// Updates for which `passes(old, new)` holds.
    pub fn update(passes: impl Fn(&Obj<V>, &Obj<V>) -> bool + Send + Sync + 'static) -> Self {
        Self::on_update(move |old, new| Some(passes(&view(old)?, &view(new)?)))
    }

    /// Any change, a creation or deletion included, of an object for which `passes` holds or held.
    pub fn object(passes: impl Fn(&Obj<V>) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| change.sides().try_fold(false, |any, side| Some(any || passes(&view(side)?))))
    }
}

fn view<V: View>(entry: &Arc<Entry>) -> Option<Obj<V>> {
    Obj::decode(entry.clone(), false).ok()
}

impl<V> ops::BitAnd for Predicate<V> {
    type Output = Self;

    fn bitand(self, Self(other, _): Self) -> Self {
        let own = self.0;
        Self::new(move |change| match own(change) {
            Some(false) => Some(false),
            first => other(change).or(first),
        })
    }
}

impl<V> ops::BitOr for Predicate<V> {
    type Output = Self;

    fn bitor(self, Self(other, _): Self) -> Self {
        let own = self.0;
        Self::new(move |change| Some(own(change)? || other(change)?))
    }
}

impl<V> ops::Not for Predicate<V> {
    type Output = Self;

    fn not(self) -> Self {
        let own = self.0;
        Self::new(move |change| own(change).map(|passes| !passes))
    }
}
