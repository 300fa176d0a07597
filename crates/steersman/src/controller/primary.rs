//! One pass over a controller's own kind: fetch the object, and choose its handler.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{
    Action,
    builder::ObjectHandlers,
    context::Run,
    handlers::{Handled, ObjectHandler},
};
use crate::{
    cache::{Change, Informer, Read, Via, Watched},
    error::{BoxError, Error, Reason, terminal},
    object::{Detail, Entry, Gvk, Key, Kind, KindSpec, Metadata},
};

pub(super) struct Primary {
    pub gvk: Gvk,
    pub watched: Arc<Watched>,
    detail: Detail,
    /// Whether an object can vanish from the watch without having been deleted.
    selective: bool,
    handlers: ObjectHandlers,
    /// The last versions of the objects for which `on_gone` is still to run.
    gone: Mutex<HashMap<Key, Vec<Arc<Entry>>>>,
}

impl Primary {
    pub fn new(spec: &KindSpec, watched: Arc<Watched>, handlers: ObjectHandlers) -> Self {
        let (detail, selective) = (spec.detail().clone(), spec.options().filter.is_selective());
        Self { gvk: spec.gvk.clone(), watched, detail, selective, handlers, gone: Mutex::default() }
    }

    pub fn note(&self, change: &Change) {
        if let Some(old) =
            change.old.as_ref().filter(|_| self.handlers.on_gone.is_some() && change.via == Via::Event)
            && change.new.as_ref().is_none_or(|new| new.uid() != old.uid())
        {
            let mut gone = self.gone.lock();
            let versions = gone.entry(old.key()).or_default();
            versions.retain(|earlier| earlier.uid() != old.uid());
            versions.push(old.clone());
        }
    }

    /// The object as the watch has it. A miss is final: the object has left this controller's care.
    pub async fn fetch(
        &self,
        informer: Option<Arc<Informer>>,
        spec: &KindSpec,
        key: &Key,
        run: &Run,
    ) -> Result<Option<Arc<Entry>>, Error> {
        let Some(informer) = informer.filter(|_| key.is_valid()) else { return Ok(None) };
        let mut entry = informer.held(key);
        if informer.is_doubted(key)
            || entry.as_ref().is_some_and(|entry| !entry.detail().covers(&self.detail))
        {
            let refreshed = Box::pin(informer.refresh(&run.client.transport, key)).await;
            entry = refreshed
                .map_err(|error| error.context(format_args!("cannot get {} {key}", self.gvk.kind())))?;
        }
        Ok(entry.filter(|entry| {
            spec.options().filter.admits_header(entry) && entry.detail().covers(&self.detail)
        }))
    }

    pub async fn pass(
        &self,
        key: &Key,
        entry: Option<Arc<Entry>>,
        keep_decoded: bool,
        run: &Arc<Run>,
    ) -> Handled {
        let call = async |handler: &ObjectHandler, entry: Arc<Entry>| {
            let value = run.client.cache.view(&entry, &self.handlers.decoder, keep_decoded);
            let value = value.map_err(|error| self.undecodable(&entry, error, run))?;
            handler((entry, value), run.clone()).await
        };
        if let Some(on_gone) = &self.handlers.on_gone {
            while let Some(last) = self.next_gone(key) {
                // Boxed, as are the writes below, to keep the future of the common pass small.
                let handled = if Box::pin(self.is_deleted(&last, run)).await? {
                    call(on_gone, last.clone()).await
                } else {
                    Ok(Action::Done)
                };
                match handled {
                    Ok(Action::Done) => self.forget_gone(&last),
                    Err(error) if Reason::of(&*error) == Some(Reason::Terminal) => {
                        self.forget_gone(&last);
                        tracing::error!(
                            error = crate::error::describe(&*error),
                            "on_gone failed; not retrying"
                        );
                    }
                    again => return again,
                }
            }
        }
        let Some(mut entry) = entry else { return Ok(Action::Done) };
        run.client.pass.iter().for_each(|pass| pass.saw([&entry]));

        let mut finalizing = false;
        for (name, clean_up) in &self.handlers.finalizers {
            if !entry.deleting && !entry.has_finalizer(name) {
                // An object that cannot be reconciled could not be cleaned up either, and would never go.
                self.handlers.decoder.decode(&entry).map_err(|error| self.undecodable(&entry, error, run))?;
                entry = Box::pin(run.client.set_finalizer(&entry, name, true)).await?;
            } else if entry.deleting && entry.has_finalizer(name) {
                finalizing = true;
                match call(clean_up, entry.clone()).await? {
                    Action::Done => entry = Box::pin(run.client.set_finalizer(&entry, name, false)).await?,
                    later => return Ok(later),
                }
            }
        }
        if entry.deleting && (finalizing || !self.handlers.while_deleting) {
            return Ok(Action::Done);
        }
        call(&self.handlers.reconcile, entry).await
    }

    /// Any change may mend the object, also one that the controller's predicates would hide.
    fn undecodable(&self, entry: &Entry, error: Error, run: &Run) -> BoxError {
        entry.count_undecodable();
        run.client.track(&self.watched, &self.gvk, || Read::Get(entry.key()));
        terminal(error).into()
    }

    fn next_gone(&self, key: &Key) -> Option<Arc<Entry>> {
        self.gone.lock().get(key)?.first().cloned()
    }

    fn forget_gone(&self, last: &Arc<Entry>) {
        let mut gone = self.gone.lock();
        if let hashbrown::hash_map::Entry::Occupied(mut versions) = gone.entry(last.key()) {
            versions.get_mut().retain(|other| !Arc::ptr_eq(other, last));
            if versions.get().is_empty() {
                versions.remove();
            }
        }
    }

    /// On the wire, leaving a selector looks like a deletion.
    async fn is_deleted(&self, last: &Entry, run: &Run) -> Result<bool, Error> {
        if !self.selective {
            return Ok(true);
        }
        let spec = Kind::from(self.gvk.clone()).view::<Metadata>().spec;
        match run.client.untracked().live().get_entry(&spec, last.key()).await {
            Ok(now) => Ok(now.found.is_none_or(|now| now.uid() != last.uid())),
            Err(error) if error.reason() == Reason::UnknownKind => Ok(true),
            Err(error) => Err(error),
        }
    }
}
