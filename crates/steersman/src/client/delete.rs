use std::sync::Arc;

use futures::future::BoxFuture;
use http::Method;
use serde_json::{Map, Value, json};

use super::{
    Client, Propagation, Written,
    fieldset::Managed,
    write::{Target, is_gone},
};
use crate::{
    error::{Error, Reason, Result},
    metrics,
    object::{Detail, Entry, Key, KindSpec, Origin, Query},
    transport::{self, Call, JSON},
};

/// What a delete came to. All three mean that the object is gone or going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    /// It is gone.
    Now,
    /// It is waiting for finalizers or a grace period.
    Pending,
    /// It did not exist.
    Absent,
}

impl Client {
    pub(super) fn delete_options(&self, preconditions: &[(&str, &str)]) -> Value {
        let preconditions: Map<_, _> = preconditions.iter().map(|&(k, v)| (k.to_owned(), v.into())).collect();
        json!({
            "preconditions": Some(preconditions).filter(|all| !all.is_empty()),
            "propagationPolicy": self.options.propagation.unwrap_or(Propagation::Background),
            "gracePeriodSeconds": self.options.grace_period.map(|period| period.as_secs()),
            // With a body, the server ignores the query parameter.
            "dryRun": self.options.dry_run.then_some(["All"]),
        })
    }

    pub(super) fn delete_entry(&self, named: Target) -> BoxFuture<'_, Result<Deleted>> {
        Box::pin(async move {
            self.delete_one(&named)
                .await
                .map_err(|error| self.failure(error, "delete", &named.gvk, &named.key))
        })
    }

    async fn delete_one(&self, named: &Target) -> Result<Deleted> {
        let target = self.locate(named).await?;
        let hurries = self.options.grace_period.is_some() || self.options.propagation.is_some();
        if self.pass.is_some() && !hurries && target.read.as_ref().is_some_and(|read| read.deleting) {
            metrics::skipped_writes(&named.gvk).inc();
            return Ok(Deleted::Pending);
        }
        let body = self.delete_options(&self.guards(&target, None)).to_string();
        let call = target.call(Method::DELETE, None).body(JSON, body).accepting(&Detail::Full, false);
        let mut exchange = self.begin(&target.resource, Some(&target.key));
        let reply = match self.send(&call, &mut exchange, true).await {
            Err(error) if error.reason() == Reason::NotFound => {
                self.pass.iter().for_each(|pass| pass.saw_none(&named.gvk, &target.key));
                return Ok(Deleted::Absent);
            }
            reply => reply?,
        };

        let content = reply.content()?;
        let (uid, remains) = if content.is_status {
            (
                transport::status(content.object)
                    .and_then(|status| status.details)
                    .map(|details| details.uid),
                None,
            )
        } else {
            let entry = Entry::plain(&Origin::new(&target.resource, Detail::Full), content.object)?;
            (Some(entry.uid().to_owned()), Some(entry).filter(|entry| !is_gone(entry, true)))
        };
        let deleted = if remains.is_some() { Deleted::Pending } else { Deleted::Now };
        let readable =
            remains.is_none() || transport::check(Some(&target.resource), content.object.check()).is_ok();
        // An exchange that is dropped has the cache ask the server.
        if let Some(exchange) = exchange.filter(|_| readable) {
            let stamps = match &remains {
                Some(entry) => exchange.stored(entry),
                None => exchange.gone(uid.as_deref()),
            };
            let before = target.read.clone();
            self.wrote(
                Written { verb: "delete", gvk: named.gvk.clone(), key: target.key, before, after: remains },
                stamps,
            );
        }
        Ok(deleted)
    }

    pub(super) fn delete_matching<'a>(
        &'a self,
        spec: &'a KindSpec,
        query: Query,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let delete = async {
                let resource = self.transport.resolve(&spec.gvk).await?;
                let query = self.narrowed(spec, query, resource.namespaced)?;
                if query.has_local_parts() || query.limit.is_some() {
                    return Err(Error::usage("the server selects only by labels and fields"));
                }
                if resource.namespaced
                    && (query.filter.namespace.is_none() || !query.filter.has_valid_namespace())
                {
                    return Err(Error::usage("the kind is namespaced, so the query needs a namespace"));
                }
                if self.namespaces(spec, query.filter.namespace.as_deref()).await?.is_empty() {
                    return Ok(());
                }
                let call = Call::selecting(Method::DELETE, &resource, &query.filter);
                // Left unanswered: the reply does not say what is gone and what is going.
                let _exchange = self.begin(&resource, None);
                self.transport.discard(&call.body(JSON, self.delete_options(&[]).to_string())).await
            };
            delete.await.map_err(|error| self.failure(error, "delete every matching", &spec.gvk, &"object"))
        })
    }

    pub(super) fn prune<'a>(
        &'a self,
        spec: &'a KindSpec,
        owner: Arc<Entry>,
    ) -> BoxFuture<'a, Result<Vec<Key>>> {
        Box::pin(async move {
            let outside =
                || Error::usage("only a running reconcile knows what it has applied, and can prune");
            let pass = self.pass.as_ref().ok_or_else(outside)?;
            let query = Query::namespace(if self.options.by_annotation { "" } else { owner.namespace() });
            let lister = if pass.owns(&spec.gvk) { self.untracked() } else { self.clone() };
            let mut pruned = Vec::new();
            for child in lister.list_entries(spec, query.owned_by_entry(owner.clone())).await?.found {
                let unwanted = !pass.has_applied(&child).ok_or_else(outside)? && !child.deleting;
                if unwanted
                    && child.is_controlled_by(&owner)
                    && Managed::of(&child)?.has_applied(&self.options.field_manager)
                {
                    self.delete_entry(Target::read(&child)).await?;
                    pruned.push(child.key());
                }
            }
            Ok(pruned)
        })
    }
}
