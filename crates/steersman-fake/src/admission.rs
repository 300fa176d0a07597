//! Admission: the namespace's life cycle, then mutating and validating webhooks.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    call::Call,
    json::{Json, new_uid},
    patch,
    resource::{CRDS, NAMESPACED, Resource},
    selector::Selector,
    status::{Failure, Result, cause, details},
};

const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";

/// The new object, which is null for a deletion, and the old one, which is missing for a creation.
type Subject<'a> = (&'a Value, Option<&'a Value>);

fn operation((new, old): Subject<'_>) -> &'static str {
    match old {
        None => "CREATE",
        Some(_) if new.is_null() => "DELETE",
        Some(_) => "UPDATE",
    }
}

impl Call {
    /// Refuses a new object whose namespace or definition is missing or on its way out.
    pub(crate) fn check_home(&self, name: &str) -> Result<()> {
        let (state, namespace) = (self.server.state.lock(), &self.namespace);
        if state.store.get(CRDS, &self.resource.table).is_some_and(|crd| crd.is_deleting()) {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Failure::forbidden(&self.resource, name, why));
        }
        match state.store.get("namespaces", namespace) {
            None if self.resource.is(NAMESPACED) => {
                let failure =
                    Failure::new(404, "NotFound", format_args!("namespaces {namespace:?} not found"));
                Err(Failure { details: details("", "namespaces", namespace), ..failure })
            }
            Some(found) if found.is_deleting() => {
                let why = format!(
                    "unable to create new content in namespace {namespace} because it is being terminated"
                );
                let message = format!("namespace {namespace} is being terminated");
                let cause = cause("NamespaceTerminating", "metadata.namespace", message);
                Err(Failure::forbidden(&self.resource, name, why).because(&[cause]))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn mutate(&self, new: &mut Value, old: Option<&Value>) -> Result<()> {
        let hooks = self.hooks(MUTATING);
        // What each webhook last left, to tell whether a later one has changed it.
        let mut left = Vec::new();
        for hook in &hooks {
            let called = self.mutate_by(hook, new, old).await?;
            left.push((called && hook["reinvocationPolicy"] == "IfNeeded").then(|| new.clone()));
        }
        for (hook, left) in hooks.iter().zip(left) {
            if left.is_some_and(|left| left != *new) {
                self.mutate_by(hook, new, old).await?;
            }
        }
        Ok(())
    }

    async fn mutate_by(&self, hook: &Value, new: &mut Value, old: Option<&Value>) -> Result<bool> {
        let Some((mut object, response)) = self.consult(hook, (new, old)).await? else { return Ok(false) };
        if let Some(encoded) = response["patch"].as_str().filter(|_| !new.is_null()) {
            let failed =
                |why: String| Failure::internal(format_args!("the patch of webhook {}: {why}", hook["name"]));
            let bytes = BASE64_STANDARD.decode(encoded).map_err(|error| failed(error.to_string()))?;
            let steps = serde_json::from_slice(&bytes).map_err(|error| failed(error.to_string()))?;
            patch::json(&mut object, &steps).map_err(|error| failed(error.to_string()))?;
            self.normalize(&mut object).map_err(failed)?;
            *new = self.convert(object, &self.resource.api_version).await?;
        }
        Ok(true)
    }

    pub(crate) async fn admit(&self, new: &Value, old: Option<&Value>) -> Result<()> {
        for hook in self.hooks(VALIDATING) {
            self.consult(&hook, (new, old)).await?;
        }
        Ok(())
    }

    /// Refuses a call on a subresource with a kind of its own, if a webhook wants to see it.
    pub(crate) fn refuse_if_hooked(&self, operation: &str) -> Result<()> {
        let hooks = [self.hooks(MUTATING), self.hooks(VALIDATING)].concat();
        if hooks.iter().any(|hook| self.covers(hook, operation, &self.resource)) {
            return Err(Failure::unmodelled(format_args!("admission webhooks on {}", self.subresource)));
        }
        Ok(())
    }

    fn hooks(&self, table: &str) -> Vec<Value> {
        // So that a broken webhook can be removed.
        if self.resource.group == "admissionregistration.k8s.io" {
            return Vec::new();
        }
        let state = self.server.state.lock();
        state.store.scan(table, "").flat_map(|(_, config)| config["webhooks"].items()).cloned().collect()
    }

    fn covers(&self, hook: &Value, operation: &str, resource: &Resource) -> bool {
        let scope = if resource.is(NAMESPACED) { "Namespaced" } else { "Cluster" };
        let names = |pattern: &Value| {
            let (plural, subresource) = pattern.text().split_once('/').unwrap_or((pattern.text(), ""));
            ["*", &resource.plural].contains(&plural) && ["*", &self.subresource].contains(&subresource)
        };
        hook["rules"].items().iter().any(|rule| {
            let wanted = [
                ("operations", operation),
                ("apiGroups", &resource.group),
                ("apiVersions", &resource.version),
            ];
            wanted.iter().all(|(field, value)| rule[field].has("*") || rule[field].has(value))
                && rule["resources"].items().iter().any(names)
                && ["", "*", scope].contains(&rule["scope"].text())
        })
    }

    /// The version of the resource in which the webhook wants this request, if it does.
    fn wanted_as(&self, hook: &Value, subject: Subject<'_>) -> Option<std::sync::Arc<Resource>> {
        let state = self.server.state.lock();
        let mut objects = [subject.0].into_iter().chain(subject.1).filter(|object| !object.is_null());
        let namespace = match self.resource.built_in_kind() {
            "Namespace" => objects.clone().next(),
            _ => state.store.get("namespaces", &self.namespace).map(|found| &**found),
        };
        let by_object = Selector::of_labels(&hook["objectSelector"]);
        let selected = namespace
            .is_none_or(|found| Selector::of_labels(&hook["namespaceSelector"]).matches(found))
            && objects.any(|object| by_object.matches(object));
        let others = state
            .resources()
            .filter(|other| other.table == self.resource.table && hook["matchPolicy"] != "Exact");
        let mut versions = [&self.resource].into_iter().chain(others);
        versions.find(|version| selected && self.covers(hook, operation(subject), version)).cloned()
    }

    /// The object as the webhook saw it and the response that allowed it, unless the webhook was passed over.
    async fn consult(&self, hook: &Value, subject: Subject<'_>) -> Result<Option<(Value, Value)>> {
        let Some(version) = self.wanted_as(hook, subject) else { return Ok(None) };
        let name = &hook["name"];
        if !hook["matchConditions"].items().is_empty() {
            return Err(Failure::unmodelled(format_args!("the matchConditions of webhook {name}")));
        }
        let mut objects = [subject.0.clone(), subject.1.cloned().unwrap_or_default()];
        for object in objects.iter_mut().filter(|object| !object.is_null()) {
            *object = self.convert(object.take(), &version.api_version).await?;
        }
        let request = self.admission_request(&version, operation(subject), &objects);
        let limit = Duration::from_secs(hook["timeoutSeconds"].as_u64().unwrap_or(10).min(30));
        let kind = ("admission.k8s.io/v1", "AdmissionReview");
        let response = match self.server.call_webhook(&hook["clientConfig"], kind, request, limit).await {
            Ok(response) => response,
            Err(_) if hook["failurePolicy"] == "Ignore" => return Ok(None),
            Err(why) => return Err(Failure::internal(format_args!("failed calling webhook {name}: {why}"))),
        };
        response["warnings"].items().iter().for_each(|warning| self.warn(warning.text().into()));
        if response["allowed"] == true {
            let [object, _] = objects;
            return Ok(Some((object, response)));
        }
        let status = &response["status"];
        let why = ["message", "reason"].iter().map(|field| status[field].text()).find(|why| !why.is_empty());
        let why = why.map_or(" without explanation".into(), |why| format!(": {why}"));
        let code = status["code"].as_u64().and_then(|code| u16::try_from(code).ok()).unwrap_or(0).max(400);
        let failure = Failure::new(
            code,
            status["reason"].text(),
            format_args!("admission webhook {name} denied the request{why}"),
        );
        Err(Failure { details: status["details"].clone(), ..failure })
    }

    fn admission_request(&self, version: &Resource, operation: &str, [new, old]: &[Value; 2]) -> Value {
        let kind = |of: &Resource| json!({"group": of.group, "version": of.version, "kind": of.kind});
        let resource =
            |of: &Resource| json!({"group": of.group, "version": of.version, "resource": of.plural});
        let options = format!("{}{}Options", &operation[..1], operation[1..].to_lowercase());
        let mut request = json!({
            "uid": new_uid(), "operation": operation, "object": new, "oldObject": old,
            "kind": kind(version), "resource": resource(version),
            "requestKind": kind(&self.resource), "requestResource": resource(&self.resource),
            "userInfo": self.user.info(), "dryRun": self.is_dry_run(),
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": options},
        });
        let name = if self.name.is_empty() { new.name() } else { &self.name };
        let subresource = self.subresource.as_str();
        for (field, value) in [
            ("name", name),
            ("namespace", &self.namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            request.put(&[field], Some(value).filter(|value| !value.is_empty()));
        }
        request
    }
}
