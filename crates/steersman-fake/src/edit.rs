//! What an update or a patch makes of an object, and who then owns its fields.

use serde_json::Value;

use crate::{
    call::{Call, unknown_format},
    fields::{ApplyError, Manager},
    json::Json,
    patch,
    resource::STATUS,
    schema::Cause,
    status::{Failure, Result},
};

const MOST_MANAGER_BYTES: usize = 128;

pub(crate) enum Edit {
    Replace(Value),
    Merge(Value),
    Json(Value),
    Strategic(Value),
    Apply(Value),
}

impl Call {
    pub(crate) async fn patch(&self) -> Result<(u16, Value)> {
        self.update(&self.sent_patch()?).await
    }

    pub(crate) fn sent_patch(&self) -> Result<Edit> {
        let custom = self.resource.custom.is_some();
        let edit = match self.content_type() {
            "application/merge-patch+json" => Edit::Merge,
            "application/json-patch+json" => Edit::Json,
            "application/strategic-merge-patch+json" if !custom => Edit::Strategic,
            "application/apply-patch+yaml" => Edit::Apply,
            _ => {
                let strategic = if custom { "" } else { ", application/strategic-merge-patch+json" };
                return Err(unknown_format(&format!(
                    "application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml{strategic}"
                )));
            }
        };
        self.check_options("PatchOptions")?;
        let refuse = |cause| Err(Failure::invalid_options("PatchOptions", cause));
        let (applies, manager) = (self.content_type().contains("apply"), self.param("fieldManager"));
        if manager.len() > MOST_MANAGER_BYTES {
            refuse(Cause::too_long("fieldManager", MOST_MANAGER_BYTES))
        } else if applies && manager.is_empty() {
            refuse(Cause::required("fieldManager", "is required for apply patch"))
        } else if applies {
            self.document().map(edit)
        } else if self.query.contains_key("force") {
            refuse(Cause::forbidden("force", "may not be specified for non-apply patch"))
        } else {
            serde_json::from_slice(&self.body).map(edit).map_err(Failure::bad_request)
        }
    }

    pub(crate) fn manager(&self) -> Manager<'_> {
        let agent = self.header(http::header::USER_AGENT).split('/').next().unwrap_or_default();
        let ignored: &[&str] = match (self.subresource.as_str(), self.resource.built_in_kind()) {
            ("status", "Deployment") => &["spec", "metadata.labels"],
            ("status", "Pod") => &["spec", "metadata.deletionTimestamp", "metadata.ownerReferences"],
            ("status", _) => &["spec"],
            _ if self.resource.is(STATUS) => &["status"],
            _ => &[],
        };
        Manager {
            name: Some(self.param("fieldManager")).filter(|name| !name.is_empty()).unwrap_or(agent),
            api_version: &self.resource.api_version,
            subresource: Some(self.subresource.as_str()).filter(|name| !name.is_empty()),
            time: jiff::Timestamp::now(),
            ignored,
        }
    }

    /// The object that the client asks for, before admission.
    pub(crate) fn edited(&self, edit: &Edit, old: Option<&Value>) -> Result<Value> {
        let mut new = match edit {
            Edit::Apply(body) => return self.applied(body, old),
            Edit::Replace(sent) => {
                let (uid, found) = (sent.meta("uid").text(), old.map_or("", |old| old.meta("uid").text()));
                if !uid.is_empty() && uid != found {
                    let why = format!(
                        "Precondition failed: UID in precondition: {uid}, UID in object meta: {found}"
                    );
                    return Err(self.conflict(why));
                }
                sent.clone()
            }
            // Not defaulted, as on the real server: a custom object gets its defaults when it is next read.
            patch if self.subresource == "scale" => self.patched(patch, old.cloned().unwrap_or_default())?,
            patch => {
                let mut new = self.patched(patch, old.cloned().ok_or_else(|| self.not_found())?)?;
                self.decode(&mut new).map_err(|why| {
                    Failure::invalid("", "", "", &[Cause::invalid("patch", &"".into(), &why)])
                })?;
                self.place(&mut new)?;
                new
            }
        };
        match old.filter(|_| self.subresource == "scale") {
            Some(old) => self.track_scale(old, &mut new),
            None => self.manager().update(&self.resource.shape(), old, &mut new),
        }
        Ok(new)
    }

    pub(crate) fn patched(&self, edit: &Edit, mut target: Value) -> Result<Value> {
        let outcome = match edit {
            Edit::Merge(body) => patch::merge(&mut target, body),
            Edit::Json(body) => patch::json(&mut target, body),
            Edit::Strategic(body) => patch::strategic(&mut target, body, &self.resource.shape()),
            Edit::Replace(body) | Edit::Apply(body) => return Ok(body.clone()),
        };
        outcome.map(|()| target).map_err(|error| Failure::of_code(error.code, error))
    }

    fn applied(&self, body: &Value, old: Option<&Value>) -> Result<Value> {
        let resource = &self.resource;
        if body["apiVersion"] != *resource.api_version || body["kind"] != *resource.kind {
            let [version, kind] = ["apiVersion", "kind"].map(|field| body[field].text());
            return Err(Failure::bad_request(format_args!("invalid object type: {version}, Kind={kind}")));
        }
        let mut new =
            self.manager().apply(&resource.shape(), old, body, self.flag("force")).map_err(|error| {
                let failure = Failure::of_code(error.code(), &error);
                match error {
                    ApplyError::Conflicts(causes) => failure.because(&causes),
                    ApplyError::Invalid(_) => failure,
                }
            })?;
        match resource.schema(&resource.api_version) {
            // The real server prunes nothing here, so a null that the merge leaves fails validation.
            Some(schema) => schema.default(&mut new),
            None => drop(self.normalize(&mut new).map_err(Failure::unclassified)?),
        }
        if let Some(uid) = new.meta("uid").as_str().filter(|_| old.is_none()) {
            return Err(self.conflict(format_args!(
                "uid mismatch: the provided object specified UID {uid}, and no existing object was found"
            )));
        }
        self.place(&mut new)?;
        Ok(new)
    }
}
