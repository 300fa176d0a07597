//! A CustomResourceDefinition, from the types of its versions.

use std::{any::TypeId, panic};

use k8s_openapi::{
    ClusterResourceScope,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionSpec,
        CustomResourceDefinitionVersion, CustomResourceSubresourceStatus, CustomResourceSubresources,
        CustomResourceValidation,
    },
};
use kube::{CustomResourceExt, Resource, api::ApiResource};
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{
    generate::{Source, generate},
    node::{Keywords, Node, combine, field_mut, keywords, unfit, unrequire},
    structural::Rewriter,
};
use crate::error::{Error, Result};

/// The types that make up a CustomResourceDefinition. Nothing is generated until [`Crd::build`].
///
/// # Tagged enums
///
/// kube's derive gives its attributes away only together with a schema of its own, and panics on making
/// one for an enum with `#[serde(tag = "…")]`. The definition of such a type still gets its schema, names,
/// scope and status subresource, but a warning is logged: print columns, `scale`, `selectable`, `category`,
/// `singular`, labels, annotations and version flags are lost. To keep them, add
/// `#[kube(schema = "disabled", derive = "JsonSchema")]`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Crd {
    first: Version,
    others: Vec<Version>,
    storage: Option<String>,
    max_description: Option<usize>,
}

#[derive(Clone, Debug)]
struct Version {
    name: &'static str,
    resource: ApiResource,
    cluster_scoped: bool,
    short_names: &'static [&'static str],
    derived: fn() -> CustomResourceDefinition,
    schema: Source,
}

impl Crd {
    /// The definition of a type that derives `CustomResource`.
    pub fn of<K: CustomResourceExt + Resource<Scope: 'static> + JsonSchema>() -> Self {
        let first = Version {
            name: K::crd_name(),
            resource: K::api_resource(),
            cluster_scoped: TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>(),
            short_names: K::shortnames(),
            derived: K::crd,
            schema: K::json_schema,
        };
        Self { first, others: Vec::new(), storage: None, max_description: None }
    }

    /// Adds another version of the same kind.
    pub fn version<K: CustomResourceExt + Resource<Scope: 'static> + JsonSchema>(mut self) -> Self {
        self.others.push(Self::of::<K>().first);
        self
    }

    /// Names the version in which objects are stored.
    ///
    /// The default is the first one added that does not say `#[kube(storage = false)]`.
    pub fn storage(mut self, version: impl Into<String>) -> Self {
        self.storage = Some(version.into());
        self
    }

    /// Cuts descriptions to this many characters, at the end of a sentence if there is one. Zero drops them.
    ///
    /// By default they are whole. Those of embedded Pod templates soon exceed the 256 KiB that
    /// client-side `kubectl apply` allows.
    pub fn max_description(mut self, characters: usize) -> Self {
        self.max_description = Some(characters);
        self
    }

    /// The definition's name: `<plural>.<group>`.
    pub fn name(&self) -> &'static str {
        self.first.name
    }

    pub(crate) fn is_namespaced(&self) -> bool {
        !self.first.cluster_scoped
    }

    /// The kind in each of its versions.
    pub(crate) fn gvks(&self) -> impl Iterator<Item = crate::Gvk> {
        let versions = [&self.first].into_iter().chain(&self.others).map(|version| &version.resource);
        versions.filter_map(|resource| crate::Gvk::new(&resource.api_version, &resource.kind).ok())
    }

    /// Generates the definition, with its versions sorted by name and no `conversion`.
    ///
    /// Fails with [`Reason::Usage`](crate::Reason::Usage) when a field has a shape that Kubernetes cannot
    /// hold, when the versions are not of one kind and scope, or when none of them is the storage version.
    /// CEL rules, patterns and default values are checked by the server, on installation.
    pub fn build(&self) -> Result<CustomResourceDefinition> {
        self.assemble().map_err(|error| error.context(format_args!("cannot build the CRD {}", self.name())))
    }

    fn assemble(&self) -> Result<CustomResourceDefinition> {
        let build = |version: &Version| {
            let built = version.build(self.max_description);
            built.map_err(|error| error.context(format_args!("version {}", version.resource.version)))
        };
        let mut crd = build(&self.first)?;
        for other in &self.others {
            if other.identity() != self.first.identity() {
                return Err(Error::usage(format!("{} is not {}", other.identity(), self.first.identity())));
            }
            if crd.spec.versions.iter().any(|version| version.name == other.resource.version) {
                return Err(Error::usage(format!("version {} is added twice", other.resource.version)));
            }
            absorb(&mut crd, build(other)?);
        }

        let versions = &mut crd.spec.versions;
        let stored = match &self.storage {
            Some(name) => (versions.iter().position(|version| version.name == *name))
                .ok_or_else(|| Error::usage(format!("the storage version {name} was not added")))?,
            None => (versions.iter().position(|version| version.storage))
                .ok_or_else(|| Error::usage("every version says `storage = false`"))?,
        };
        versions.iter_mut().enumerate().for_each(|(index, version)| version.storage = index == stored);
        versions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(crd)
    }
}

impl Version {
    fn scope(&self) -> &'static str {
        if self.cluster_scoped { "Cluster" } else { "Namespaced" }
    }

    fn identity(&self) -> String {
        format!("{} ({}, {})", self.resource.kind, self.name, self.scope())
    }

    fn build(&self, max_description: Option<usize>) -> Result<CustomResourceDefinition> {
        let mut raw = generate(self.schema);
        // kube's own schema skips `metadata`, so finding it means that `crd()` generates none.
        let kube_generates = raw.field("metadata").is_none();
        replace_header(&mut raw);
        let mut rewriter = Rewriter::default();
        let mut root = rewriter.rewrite(raw, "")?;
        let has_status = root.field("status").is_some();
        if has_status && ["oneOf", "anyOf", "allOf"].iter().any(|key| root.contains_key(*key)) {
            return Err(unfit("", "cannot flatten an enum beside a status; give the enum a field"));
        }
        if let Some(limit) = max_description {
            shorten(&mut root, limit);
        }
        let schema = serde_json::from_value(root.into())
            .map_err(|error| Error::usage(format!("a schema keyword has the wrong type: {error}")))?;

        // Foreseeing the usual panic keeps it off stderr, and works where panics abort.
        let would_panic = kube_generates && rewriter.variants_clash;
        let derived = if would_panic { None } else { panic::catch_unwind(self.derived).ok() };
        let mut crd = derived.unwrap_or_else(|| self.outline(has_status));
        let validation = CustomResourceValidation { open_api_v3_schema: Some(schema) };
        crd.spec.versions.iter_mut().for_each(|version| version.schema = Some(validation.clone()));
        Ok(crd)
    }

    /// As much of the definition as the type tells without its `crd()`.
    fn outline(&self, has_status: bool) -> CustomResourceDefinition {
        let ApiResource { group, version, kind, plural, .. } = self.resource.clone();
        tracing::warn!(
            "kube's derive cannot describe {kind} {version}, so its CRD lacks any print columns, scale, \
             selectable fields, categories, labels and version flags; \
             add #[kube(schema = \"disabled\", derive = \"JsonSchema\")] to its spec"
        );
        let short_names: Vec<String> = self.short_names.iter().map(|&name| name.into()).collect();
        let names = CustomResourceDefinitionNames {
            singular: Some(kind.to_ascii_lowercase()),
            short_names: Some(short_names).filter(|names| !names.is_empty()),
            kind,
            plural,
            ..Default::default()
        };
        let status = Some(CustomResourceSubresourceStatus(json!({})));
        let versions = vec![CustomResourceDefinitionVersion {
            name: version,
            served: true,
            storage: true,
            subresources: has_status.then_some(CustomResourceSubresources { status, scale: None }),
            ..Default::default()
        }];
        let scope = self.scope().into();
        let spec = CustomResourceDefinitionSpec { group, names, scope, versions, ..Default::default() };
        let mut crd = CustomResourceDefinition { spec, ..Default::default() };
        crd.metadata.name = Some(self.name.into());
        crd
    }
}

/// Takes over another version, and what it says of the definition as a whole.
fn absorb(crd: &mut CustomResourceDefinition, other: CustomResourceDefinition) {
    let (names, more) = (&mut crd.spec.names, other.spec.names);
    for (list, more) in [(&mut names.short_names, more.short_names), (&mut names.categories, more.categories)]
    {
        for name in more.into_iter().flatten() {
            let list = list.get_or_insert_default();
            if !list.contains(&name) {
                list.push(name);
            }
        }
    }
    let (meta, more) = (&mut crd.metadata, other.metadata);
    for (map, more) in [(&mut meta.labels, more.labels), (&mut meta.annotations, more.annotations)] {
        for (key, value) in more.into_iter().flatten() {
            map.get_or_insert_default().entry(key).or_insert(value);
        }
    }
    crd.spec.versions.extend(other.spec.versions);
}

/// Declares the fields that the server owns, and the description that `kubectl explain` starts with.
fn replace_header(root: &mut Node) {
    // The server lets a schema restrict only the name. A hand-written one may do so.
    if let Some(metadata) = field_mut(root, "metadata").filter(|metadata| metadata.field("uid").is_some()) {
        *metadata = keywords(json!({ "type": "object" }));
    }
    let header = json!({
        "apiVersion": { "type": "string" },
        "kind": { "type": "string" },
        "metadata": { "type": "object" },
    });
    combine(root, keywords(json!({ "properties": header })));
    unrequire(root, "metadata");
    if root.text("description").is_some_and(|text| text.trim().starts_with("Auto-generated derived type")) {
        root.remove("description");
        let of_spec = root.field("spec").and_then(|spec| spec.get("description")).cloned();
        root.extend(of_spec.map(|text| ("description".into(), text)));
    }
}

fn shorten(node: &mut Node, limit: usize) {
    if let Some(Value::String(text)) = node.get_mut("description")
        && let Some((cut, _)) = text.char_indices().nth(limit)
    {
        let ends_sentence = |&dot: &usize| text[dot + 1..].starts_with(char::is_whitespace);
        let last_dot = text[..cut].rmatch_indices('.').map(|(dot, _)| dot).find(ends_sentence);
        text.truncate(last_dot.map_or(cut, |dot| dot + 1));
    }
    if node.text("description") == Some("") {
        node.remove("description");
    }
    for (key, value) in node {
        match (key.as_str(), value) {
            ("items" | "additionalProperties", Value::Object(inner)) => shorten(inner, limit),
            ("properties", Value::Object(fields)) => {
                fields.values_mut().filter_map(Value::as_object_mut).for_each(|field| shorten(field, limit));
            }
            _ => {}
        }
    }
}
