//! Objects on their way in and out: decoding, defaults, and conversion between versions.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    call::Call,
    json::{Json, new_uid},
    kinds,
    resource::NAMESPACED,
    schema::{normalize_built_in, normalize_metadata},
    status::{Failure, Result},
};

const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

impl Call {
    /// Drops unknown fields, whose paths it returns, and fills in defaults.
    pub(crate) fn normalize(&self, object: &mut Value) -> Result<Vec<String>, String> {
        let resource = &self.resource;
        let Some(schema) = resource.schema(object["apiVersion"].text()) else {
            let api_version = object["apiVersion"].text().to_owned();
            let unknown = normalize_built_in(&api_version, &resource.kind, object)?;
            kinds::default(&resource.kind, object);
            return Ok(unknown);
        };
        let mut unknown = normalize_metadata(object)?;
        unknown.extend(schema.prune(object));
        schema.default(object);
        Ok(unknown)
    }

    /// Normalizes what a client sent, and treats unknown fields as it asked.
    pub(crate) fn decode(&self, object: &mut Value) -> Result<(), String> {
        let resource = &self.resource;
        for (field, expected) in [("apiVersion", &resource.api_version), ("kind", &resource.kind)] {
            match object[field].text() {
                "" if resource.custom.is_none() => object.put(&[field], expected.as_str()),
                found if found == expected => {}
                found => {
                    return Err(format!(
                        "the {field} in the data ({found}) does not match the expected ({expected})"
                    ));
                }
            }
        }
        let unknown = self.normalize(object)?.into_iter().map(|path| format!("unknown field {path:?}"));
        match self.param("fieldValidation") {
            "Strict" if unknown.len() > 0 => {
                return Err(format!("strict decoding error: {}", unknown.collect::<Vec<_>>().join(", ")));
            }
            "Ignore" => {}
            _ => unknown.for_each(|warning| self.warn(warning)),
        }
        Ok(())
    }

    /// The object in the body of a create or an update.
    pub(crate) fn sent_object(&self) -> Result<Value> {
        let (mut object, kind) = (self.document()?, &self.resource.kind);
        self.decode(&mut object).map_err(|why| {
            let version = &self.resource.version;
            Failure::bad_request(format_args!(
                "{kind} in version {version:?} cannot be handled as a {kind}: {why}"
            ))
        })?;
        self.place(&mut object)?;
        Ok(object)
    }

    /// Checks that the object is the one that the path names.
    pub(crate) fn place(&self, object: &mut Value) -> Result<()> {
        let namespaced = self.resource.is(NAMESPACED);
        if namespaced && !["", &self.namespace].contains(&object.meta("namespace").text()) {
            let why = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Failure::bad_request(why));
        }
        object.put_meta("namespace", namespaced.then_some(self.namespace.as_str()));
        if !self.name.is_empty() && object.name() != self.name {
            let (found, name) = (object.name(), &self.name);
            let why = format!("the name of the object ({found}) does not match the name on the URL ({name})");
            return Err(Failure::bad_request(why));
        }
        Ok(())
    }

    /// A stored object in the version that was asked for.
    pub(crate) async fn present(&self, stored: &Value) -> Result<Value> {
        Ok(self.present_all(vec![stored.clone()]).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn present_all(&self, mut objects: Vec<Value>) -> Result<Vec<Value>> {
        for object in &mut objects {
            // The schema may have changed since the object was stored.
            if let Some(schema) = self.resource.schema(object["apiVersion"].text()) {
                schema.prune(object);
                schema.default(object);
            }
        }
        self.convert_all(&mut objects, &self.resource.api_version).await?;
        Ok(objects)
    }

    pub(crate) async fn convert(&self, mut object: Value, to: &str) -> Result<Value> {
        self.convert_all(std::slice::from_mut(&mut object), to).await?;
        Ok(object)
    }

    async fn convert_all(&self, objects: &mut [Value], to: &str) -> Result<()> {
        let mut pending: Vec<_> = objects.iter_mut().filter(|object| object["apiVersion"] != to).collect();
        let converter = self.resource.custom.as_ref().and_then(|custom| custom.converter.as_ref());
        if let Some(converter) = converter.filter(|_| !pending.is_empty()) {
            self.convert_by_webhook(converter, &mut pending, to).await.map_err(|why| {
                let Self { resource, .. } = self;
                Failure::unclassified(format_args!(
                    "conversion webhook for {to}, Kind={} failed: {why}",
                    resource.kind
                ))
            })?;
        }
        for object in pending {
            object.put(&["apiVersion"], to);
            match self.resource.schema(to) {
                Some(schema) => drop(schema.prune(object)),
                None => {
                    kinds::convert_event(object, to);
                    self.normalize(object).map_err(Failure::internal)?;
                }
            }
        }
        Ok(())
    }

    async fn convert_by_webhook(
        &self,
        config: &Value,
        objects: &mut [&mut Value],
        to: &str,
    ) -> Result<(), String> {
        let request = json!({"uid": new_uid(), "desiredAPIVersion": to, "objects": objects});
        let kind = ("apiextensions.k8s.io/v1", "ConversionReview");
        let mut response = self.server.call_webhook(config, kind, request, CONVERSION_TIMEOUT).await?;
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"].text().into());
        }
        let converted = response.take_field("convertedObjects");
        if converted.items().len() != objects.len() {
            return Err(format!("returned {} objects, expected {}", converted.items().len(), objects.len()));
        }
        for (object, new) in objects.iter_mut().zip(converted.items()) {
            let same = ["name", "namespace", "uid"].iter().all(|field| new.meta(field) == object.meta(field));
            if new["apiVersion"] != to || new["kind"] != object["kind"] || !same {
                return Err(format!("returned something other than {:?} in {to}", object.name()));
            }
            // A converter may change no metadata but labels and annotations.
            let mut metadata = object.take_field("metadata");
            for field in ["labels", "annotations"] {
                metadata.put(&[field], new.meta(field).clone());
            }
            **object = new.clone();
            object.put(&["metadata"], metadata);
        }
        Ok(())
    }
}
