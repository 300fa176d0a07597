//! The subresources that have kinds of their own.

use serde_json::{Value, json};

use crate::{
    call::Call,
    edit::Edit,
    json::{Json, dotted},
    schema::Cause,
    selector::Selector,
    status::{Failure, Result, invalid, success},
    store::key,
};

impl Call {
    pub(crate) async fn scale(&self, verb: &str) -> Result<Value> {
        let (object, resource) = (self.get().await?, &self.resource);
        let mut scale = self.scale_of(&object);
        if verb == "get" {
            let path = self.scale_path("specReplicasPath");
            if object.at(&path).is_null() {
                return Err(Failure::internal(format_args!(
                    "the spec replicas field \".{}\" does not exist",
                    path.join(".")
                )));
            }
            return Ok(scale);
        }
        self.refuse_if_hooked("UPDATE")?;
        scale.put_meta("resourceVersion", Value::Null);
        let edit = if verb == "patch" { self.sent_patch()? } else { Edit::Replace(self.document()?) };
        let mut scale = match &edit {
            Edit::Replace(sent) | Edit::Apply(sent) => sent.clone(),
            patch => self.patched(patch, scale)?,
        };
        self.place(&mut scale)?;
        let replicas = scale["spec"]["replicas"].as_i64().unwrap_or(0);
        if replicas < 0 {
            let cause = invalid("spec.replicas", replicas, "must be greater than or equal to 0");
            return Err(Failure::invalid("autoscaling", "Scale", &self.name, &[cause]));
        }
        let mut change = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": self.name}});
        change.put_meta(
            "resourceVersion",
            scale.meta("resourceVersion").as_str().filter(|text| !text.is_empty()),
        );
        change.put(&self.scale_path("specReplicasPath"), replicas);
        let edit = if matches!(edit, Edit::Apply(_)) { Edit::Apply(change) } else { Edit::Merge(change) };
        Ok(self.scale_of(&self.update(&edit).await?.1))
    }

    /// The real server tracks ownership on the Scale, which has owners only if the replicas have, and omits zero.
    pub(crate) fn track_scale(&self, old: &Value, new: &mut Value) {
        let path = self.scale_path("specReplicasPath");
        let owns = |entry: &Value| {
            path.iter().fold(&entry["fieldsV1"], |set, field| &set[format!("f:{field}")]).is_object()
        };
        if old.meta("managedFields").items().iter().any(owns) && old.at(&path) != new.at(&path) {
            let replicas = new.at(&path).clone();
            new.put(&path, Some(replicas.clone()).filter(|replicas| *replicas != 0));
            self.manager().update(&self.resource.shape(), Some(old), new);
            new.put(&path, replicas);
        }
    }

    /// The counts of a custom object must fit a Scale.
    pub(crate) fn check_replicas(&self, object: &Value) -> Vec<Cause> {
        let paths = ["statusReplicasPath", "specReplicasPath"].map(|name| self.scale_path(name));
        let checked = paths.iter().take(if self.subresource == "status" { 1 } else { 2 });
        let wrong = checked.filter_map(|path| {
            let count = object.at(path).as_i64().filter(|count| !(0..=i32::MAX.into()).contains(count))?;
            Some(invalid(&format!(".{}", path.join(".")), count, "should be a non-negative integer"))
        });
        wrong.collect()
    }

    fn scale_path(&self, name: &str) -> Vec<&str> {
        dotted(self.resource.scale.as_ref().map_or("", |paths| paths[name].text()))
    }

    fn scale_of(&self, object: &Value) -> Value {
        let count = |path| object.at(&self.scale_path(path)).as_i64().unwrap_or(0);
        let mut scale = json!({
            "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {},
            "status": {"replicas": count("statusReplicasPath")},
        });
        for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            scale.put_meta(field, object.meta(field).clone());
        }
        scale.put(&["spec", "replicas"], Some(count("specReplicasPath")).filter(|count| *count != 0));
        let selector = match self.resource.custom {
            Some(_) => object.at(&self.scale_path("labelSelectorPath")).text().into(),
            None => Selector::of_labels(&object["spec"]["selector"]).labels_text(),
        };
        scale.put(&["status", "selector"], Some(selector).filter(|text| !text.is_empty()));
        scale
    }

    pub(crate) async fn bind(&self) -> Result<Value> {
        self.refuse_if_hooked("CREATE")?;
        let binding = self.document()?;
        let Some(node) = binding["target"]["name"].as_str().filter(|node| !node.is_empty()) else {
            return Err(Failure::invalid("", "Binding", &self.name, &[Cause::required("target.name", "")]));
        };
        let stored = self.stored().ok_or_else(|| self.not_found())?;
        if let Some(node) = stored["spec"]["nodeName"].as_str() {
            return Err(self.conflict(format_args!("pod {} is already assigned to node {node:?}", self.name)));
        }
        let mut pod = Value::clone(&stored);
        pod.put(&["spec", "nodeName"], node);
        self.commit(Some(&stored), pod, None).await?.ok_or_else(|| self.conflict(crate::write::MODIFIED))?;
        Ok(created())
    }

    pub(crate) async fn evict(&self) -> Result<Value> {
        self.refuse_if_hooked("CREATE")?;
        let mut options = self.document()?.take_field("deleteOptions");
        options.fill(&["dryRun"], self.query.get("dryRun").map(|value| vec![value.clone()]));
        let pod = self.stored().ok_or_else(|| self.not_found())?;
        let guarded = (self.server.state.lock().store)
            .scan("poddisruptionbudgets.policy", &key(&self.namespace, ""))
            .any(|(_, budget)| Selector::of_labels(&budget["spec"]["selector"]).matches(&pod));
        if guarded {
            return Err(Failure::unmodelled("evicting a Pod that a PodDisruptionBudget covers"));
        }
        self.delete_with(&options).await.map(|_| created())
    }
}

fn created() -> Value {
    let mut status = success(Value::Null);
    status["code"] = 201.into();
    status
}
