//! Converting a custom resource between its versions, through a hub.

use std::{any::Any, marker::PhantomData};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AnyWebhook, Sort, context::decode, patch};
use crate::{
    client::carry_over,
    error::{BoxError, Error, Result, describe},
    object::{Gvk, Kind, KindSpec, View},
};

/// How the versions of a kind turn into each other: each spoke to and from one hub, `H`.
///
/// The functions are plain and synchronous, since a list calls them for every object. Of the metadata,
/// they can change labels and annotations only. A field that neither version's type knows stays where
/// it is, so an older replica loses nothing during an upgrade.
#[must_use = "a conversion does nothing until an operator serves it"]
pub struct Conversion<H>(Versions, PhantomData<fn(H)>);

/// What a conversion function returns: the object, or a `Result` of it.
#[diagnostic::on_unimplemented(message = "a conversion must return `{T}` or a `Result` of it, not `{Self}`")]
pub trait Converted<T> {
    #[doc(hidden)]
    fn into_result(self) -> Result<T, BoxError>;
}

impl<T> Converted<T> for T {
    fn into_result(self) -> Result<T, BoxError> {
        Ok(self)
    }
}

impl<T, E: Into<BoxError>> Converted<T> for Result<T, E> {
    fn into_result(self) -> Result<T, BoxError> {
        self.map_err(Into::into)
    }
}

type Hub = Box<dyn Any>;
type ToHub = Box<dyn Fn(&[u8]) -> Result<Hub, BoxError> + Send + Sync>;

struct Version {
    gvk: Gvk,
    /// An object as this version's type sees it.
    picture: fn(&[u8]) -> Result<Value, BoxError>,
    to_hub: ToHub,
    from_hub: Box<dyn Fn(Hub) -> Result<Value, BoxError> + Send + Sync>,
}

/// A [`Conversion`] without its types.
pub(super) struct Versions {
    pub hub: KindSpec,
    all: Vec<Version>,
}

impl<H: View + Serialize> Conversion<H> {
    /// Names the version that all others convert through, which is usually the stored one.
    pub fn hub(kind: Kind<H>) -> Self {
        let versions = Versions { hub: kind.spec.clone(), all: Vec::new() };
        Self(versions, PhantomData).spoke(kind, |hub: H| hub, |hub: H| hub)
    }

    /// Adds another version. An operator does not start unless every version of the CRD has been added.
    pub fn spoke<V: View + Serialize, A: Converted<H>, B: Converted<V>>(
        mut self,
        kind: Kind<V>,
        to_hub: impl Fn(V) -> A + Send + Sync + 'static,
        from_hub: impl Fn(H) -> B + Send + Sync + 'static,
    ) -> Self {
        self.0.all.push(Version {
            gvk: kind.spec.gvk,
            picture: |text| Ok(serde_json::to_value(decode::<V>(text, false)?)?),
            to_hub: Box::new(move |text| Ok(Box::new(to_hub(decode(text, false)?).into_result()?))),
            from_hub: Box::new(move |hub| {
                let hub = hub.downcast::<H>().map_err(|_| "the hub has another type")?;
                Ok(serde_json::to_value(from_hub(*hub).into_result()?)?)
            }),
        });
        self
    }

    /// The resource of a kind that was named at run time, such as `tfjobs`, by which its CRD is found.
    pub fn plural(mut self, plural: &str) -> Self {
        self.0.hub.plural = Some(plural.to_owned().into());
        self
    }

    /// For tests: converts an object of any version to each of the others and back.
    ///
    /// Fails if a conversion does, or if the object comes back changed; the error names the fields.
    pub fn round_trip(&self, object: &impl Serialize) -> Result<()> {
        let text = serde_json::to_vec(object).map_err(|error| Error::usage(error.to_string()))?;
        self.0.round_trip(&text).map_err(|error| Error::usage(describe(&*error)))
    }
}

impl<H> From<Conversion<H>> for AnyWebhook {
    fn from(conversion: Conversion<H>) -> Self {
        Self(Sort::Conversion(conversion.0))
    }
}

/// What says which object this is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Head {
    api_version: String,
    kind: String,
    pub metadata: Names,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Names {
    pub namespace: String,
    pub name: String,
}

impl Head {
    pub fn gvk(&self) -> Result<Gvk> {
        Gvk::new(&self.api_version, &self.kind)
    }
}

impl Versions {
    pub fn gvks(&self) -> impl Iterator<Item = &Gvk> {
        self.all.iter().map(|version| &version.gvk)
    }

    fn version(&self, gvk: &Gvk) -> Result<&Version, BoxError> {
        let found = self.all.iter().find(|version| version.gvk == *gvk);
        found.ok_or_else(|| format!("{gvk} is neither the hub nor a spoke").into())
    }

    pub fn convert(&self, text: &[u8], from: &Gvk, to: &Gvk) -> Result<Value, BoxError> {
        let (source, target) = (self.version(from)?, self.version(to)?);
        let mut stored: Value = serde_json::from_slice(text)?;
        if from == to {
            return Ok(stored);
        }
        let mut plain = (target.from_hub)((source.to_hub)(text)?)?;
        if !plain.is_object() || !stored["metadata"].is_object() {
            return Err("an object and its metadata must be JSON objects".into());
        }
        plain["apiVersion"] = to.api_version().into();
        plain["kind"] = to.kind().into();

        // What the source's type did not see is kept, unless the target's type would read a meaning into it.
        let before = (source.picture)(text)?;
        let carried = carry_over(&stored, &before, &plain);
        let picture = |value: &Value| (target.picture)(&serde_json::to_vec(value).ok()?).ok();
        let harmless =
            carried == plain || picture(&carried).is_some_and(|seen| Some(seen) == picture(&plain));

        let mut metadata = stored["metadata"].take();
        for field in ["labels", "annotations"] {
            let (before, after) = (&before["metadata"][field], &plain["metadata"][field]);
            if before != after {
                metadata[field] = if after.is_null() { json!({}) } else { after.clone() };
            }
        }
        let mut converted = if harmless { carried } else { plain };
        converted["metadata"] = metadata;
        Ok(converted)
    }

    fn round_trip(&self, text: &[u8]) -> Result<(), BoxError> {
        let home = serde_json::from_slice::<Head>(text)?.gvk()?;
        let picture = |text: &[u8]| {
            let mut picture = (self.version(&home)?.picture)(text)?;
            // The server stores no empty map of labels or annotations.
            if let Some(Value::Object(metadata)) = picture.get_mut("metadata") {
                metadata.retain(|_, value| *value != json!({}));
            }
            Ok::<_, BoxError>(picture)
        };
        for other in self.gvks().filter(|gvk| **gvk != home) {
            let step = |text: &[u8], from, to| match self.convert(text, from, to) {
                Ok(converted) => Ok(converted.to_string().into_bytes()),
                Err(error) => Err(format!("cannot convert {from} to {to}: {}", describe(&*error))),
            };
            let back = step(&step(text, &home, other)?, other, &home)?;
            let changes = patch::between(&picture(text)?, &picture(&back)?);
            if !changes.is_empty() {
                let paths: Vec<_> = changes.into_iter().map(|step| step.path).collect();
                return Err(format!("{home} came back from {other} changed at {}", paths.join(", ")).into());
            }
        }
        Ok(())
    }
}
