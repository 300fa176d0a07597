//! Deletion: preconditions, propagation, finalizers and grace.

use serde_json::{Value, json};

use crate::{
    call::Call,
    crd::CLEANUP,
    json::{Json, time_in},
    resource::ECHO,
    status::{Failure, Result, details, invalid, success, unsupported},
    store::Object,
    view::Page,
    write::{ATTEMPTS, MODIFIED},
};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

impl Call {
    pub(crate) async fn delete(&self) -> Result<(u16, Value)> {
        self.delete_with(&self.delete_options()?).await
    }

    pub(crate) async fn delete_all(&self) -> Result<Page> {
        let options = self.delete_options()?;
        let (metadata, items) = self.list().await?;
        for item in &items {
            match (Self { name: item.name().into(), ..self.clone() }).delete_with(&options).await {
                Err(failure) if failure.code != 404 => return Err(failure),
                _ => {}
            }
        }
        Ok((metadata, items))
    }

    fn delete_options(&self) -> Result<Value> {
        if !self.body.is_empty() {
            return self.document();
        }
        Ok(json!({
            "propagationPolicy": self.query.get("propagationPolicy"),
            "gracePeriodSeconds": self.number::<i64>("gracePeriodSeconds")?,
            "orphanDependents": self.query.get("orphanDependents").map(|_| self.flag("orphanDependents")),
            "dryRun": self.query.get("dryRun").map(|value| [value]),
        }))
    }

    pub(crate) async fn delete_with(&self, options: &Value) -> Result<(u16, Value)> {
        let mut call = self.clone();
        call.query =
            options["dryRun"].items().iter().map(|value| ("dryRun".into(), value.text().into())).collect();
        call.check_options("DeleteOptions")?;
        if let Some(policy) = options["propagationPolicy"].as_str() {
            let known = ["Foreground", "Background", "Orphan"];
            let both = "orphanDependents and deletionPropagation cannot be both set";
            let problem = match known.contains(&policy) {
                true => {
                    options["orphanDependents"].as_bool().map(|_| invalid("propagationPolicy", policy, both))
                }
                false => Some(unsupported("propagationPolicy", policy, &known)),
            };
            problem.map_or(Ok(()), |problem| Err(Failure::invalid_options("DeleteOptions", problem)))?;
        }
        if self.resource.built_in_kind() == "Namespace"
            && ["default", "kube-system", "kube-public"].contains(&&*self.name)
        {
            return Err(Failure::forbidden(&self.resource, &self.name, "this namespace may not be deleted"));
        }
        for _ in 0..ATTEMPTS {
            if let Some(outcome) = call.try_delete(options).await? {
                return Ok(outcome);
            }
        }
        Err(self.conflict(MODIFIED))
    }

    async fn try_delete(&self, options: &Value) -> Result<Option<(u16, Value)>> {
        let (resource, kind) = (&self.resource, self.resource.built_in_kind());
        let stored = self.stored().ok_or_else(|| self.not_found())?;
        let old = self.present(&stored).await?;
        self.check_preconditions(&options["preconditions"], &old)?;
        self.mutate(&mut Value::Null, Some(&old)).await?;
        self.admit(&Value::Null, Some(&old)).await?;
        let mut new = old.clone();
        let mut finalizers = finalizers(kind, &old, options);
        if kind == "CustomResourceDefinition" && !old.is_deleting() && !old.meta("finalizers").has(CLEANUP) {
            finalizers.push(CLEANUP.into());
        }
        new.put_meta("finalizers", Some(finalizers).filter(|names| !names.is_empty()));
        let grace = if kind == "Pod" { pod_grace(&old, options) } else { 0 };
        if grace > 0 || self.is_held(&new) {
            mark_deleting(&mut new, grace);
            if kind == "Namespace" {
                new.put(&["status", "phase"], "Terminating");
                new.put_meta("deletionGracePeriodSeconds", Value::Null);
            }
            let code = if options["orphanDependents"] == false { 202 } else { 200 };
            return Ok(self.commit(Some(&stored), new, None).await?.map(|object| (code, object)));
        }
        if self.is_held(&old) && options["preconditions"]["resourceVersion"].is_string() {
            // The real server loses the version while it drops the garbage collector's finalizer.
            return Err(self.conflict("Precondition failed: ResourceVersion in precondition"));
        }
        if !self.discard(&stored) {
            return Ok(None);
        }
        if resource.is(ECHO) {
            if !self.is_dry_run() {
                new.put_meta("resourceVersion", self.server.state.lock().store.revision().to_string());
            }
            if kind == "Pod" {
                mark_deleting(&mut new, 0);
            }
            return Ok(Some((200, new)));
        }
        let mut details = details(&resource.group, &resource.plural, &self.name);
        details.put(&["uid"], old.meta("uid").clone());
        Ok(Some((200, success(details))))
    }

    fn check_preconditions(&self, preconditions: &Value, object: &Value) -> Result<()> {
        for (field, label, guess) in
            [("uid", "UID", "deleted and then recreated"), ("resourceVersion", "ResourceVersion", "modified")]
        {
            let found = object.meta(field).text();
            if let Some(wanted) = preconditions[field].as_str().filter(|wanted| *wanted != found) {
                let mut failure = self.conflict(format_args!(
                    "the {label} in the precondition ({wanted}) does not match the {label} in record ({found}). \
                     The object might have been {guess}"
                ));
                failure.details = details(&self.resource.group, &self.resource.kind, &self.name);
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Removes the object, unless `seen` is no longer what is stored.
    pub(crate) fn discard(&self, seen: &Object) -> bool {
        let mut state = self.server.state.lock();
        let current = state.holds(&self.resource.table, &self.key(), Some(seen));
        if current && !self.is_dry_run() {
            state.remove(&self.resource.table, seen);
        }
        current
    }
}

/// The object's finalizers, with the one that tells the garbage collector how to propagate.
fn finalizers(kind: &str, object: &Value, options: &Value) -> Vec<Value> {
    let present = object.meta("finalizers");
    let wanted = match (options["orphanDependents"].as_bool(), options["propagationPolicy"].as_str()) {
        _ if kind == "Event" => return present.items().to_vec(),
        (Some(true), _) | (_, Some("Orphan")) => Some(ORPHAN),
        (_, Some("Foreground")) => Some(FOREGROUND),
        (None, None) => {
            let by_default = ["Job", "ReplicationController"].contains(&kind).then_some(ORPHAN);
            [ORPHAN, FOREGROUND].into_iter().find(|name| present.has(name)).or(by_default)
        }
        _ => None,
    };
    let unwanted = |name: &str| [ORPHAN, FOREGROUND].contains(&name) && Some(name) != wanted;
    let kept = present.items().iter().filter(|name| !unwanted(name.text())).cloned();
    kept.chain(wanted.filter(|name| !present.has(name)).map(Value::from)).collect()
}

/// A Pod that runs on a node stays until its kubelet, or a test, deletes it without grace.
fn pod_grace(pod: &Value, options: &Value) -> i64 {
    if pod["spec"]["nodeName"].text().is_empty()
        || ["Succeeded", "Failed"].contains(&pod["status"]["phase"].text())
    {
        return 0;
    }
    let asked =
        options["gracePeriodSeconds"].as_i64().or(pod["spec"]["terminationGracePeriodSeconds"].as_i64());
    let asked = asked.map_or(30, |seconds| if seconds < 0 { 1 } else { seconds });
    pod.meta("deletionGracePeriodSeconds").as_i64().map_or(asked, |running| running.min(asked))
}

pub(crate) fn mark_deleting(object: &mut Value, grace: i64) {
    if let Some(generation) = object.meta("generation").as_i64().filter(|_| !object.is_deleting()) {
        object.put_meta("generation", generation.saturating_add(1));
    }
    if !object.is_deleting() || object.meta("deletionGracePeriodSeconds").as_i64().unwrap_or(0) != grace {
        object.put_meta("deletionTimestamp", time_in(grace));
    }
    object.put_meta("deletionGracePeriodSeconds", grace);
}
