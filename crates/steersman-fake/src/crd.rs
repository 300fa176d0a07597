//! CustomResourceDefinitions: checking them, serving their kinds, and clearing up after them.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use crate::{
    delete::mark_deleting,
    json::{Json, time_in},
    resource::{CONDITIONAL, CRDS, Custom, GENERATION, NAMESPACED, Resource, STATUS},
    schema::{Cause, Shape, Structural},
    state::State,
    status::{invalid, unsupported},
};

pub(crate) const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

pub(crate) fn default(crd: &mut Value) {
    let kind = crd["spec"]["names"]["kind"].text().to_owned();
    crd.fill(&["spec", "names", "singular"], kind.to_lowercase());
    crd.fill(&["spec", "names", "listKind"], format!("{kind}List"));
    crd.fill(&["spec", "conversion", "strategy"], "None");
    if let Some(service) = crd.pointer_mut("/spec/conversion/webhook/clientConfig/service") {
        service.fill(&["port"], 443);
    }
}

/// Does at once what the real server's naming and establishing controllers do a moment later.
pub(crate) fn establish(crd: &mut Value) {
    let condition = |kind, reason, message| json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": time_in(0)});
    let conditions = [
        condition("NamesAccepted", "NoConflicts", "no conflicts found"),
        condition("Established", "InitialNamesAccepted", "the initial names have been accepted"),
    ];
    crd.fill(&["status", "conditions"], conditions.to_vec());
    crd.put(&["status", "acceptedNames"], crd["spec"]["names"].clone());
    let mut stored = crd["status"]["storedVersions"].items().to_vec();
    let current = storage_versions(crd).next().map(|version| version["name"].clone());
    stored.extend(current.filter(|name| !stored.contains(name)));
    crd.put(&["status", "storedVersions"], stored);
}

fn storage_versions(crd: &Value) -> impl Iterator<Item = &Value> {
    crd["spec"]["versions"].items().iter().filter(|version| version["storage"] == true)
}

/// The kinds that a definition serves, or what is wrong with it.
pub(crate) fn compile(crd: &Value) -> Result<Vec<Arc<Resource>>, Vec<Cause>> {
    let (spec, mut causes) = (&crd["spec"], check_names(crd));
    let (group, names, versions) = (spec["group"].text(), &spec["names"], spec["versions"].items());
    let api_version = |version: &Value| format!("{group}/{}", version["name"].text());
    let mut schemas = BTreeMap::new();
    for (index, version) in versions.iter().enumerate() {
        let field = format!("spec.versions[{index}].schema.openAPIV3Schema");
        match &version["schema"]["openAPIV3Schema"] {
            Value::Null => causes.push(Cause::required(&field, "")),
            schema => match Structural::compile(schema) {
                Ok(schema) => drop(schemas.insert(api_version(version), schema)),
                Err(found) => causes.extend(found.into_iter().map(|mut cause| {
                    cause.field = format!("{field}.{}", cause.field.trim_start_matches('.'));
                    cause
                })),
            },
        }
    }
    if !causes.is_empty() {
        return Err(causes);
    }
    let schemas = Arc::new(schemas);
    let words = |list: &Value| list.items().iter().map(|word| word.text().to_owned()).collect();
    let by_webhook = spec["conversion"]["strategy"] == "Webhook";
    let served = versions.iter().filter(|version| version["served"] == true).map(|version| {
        let namespaced = if spec["scope"] == "Namespaced" { NAMESPACED } else { 0 };
        let status = if version["subresources"]["status"].is_object() { STATUS } else { 0 };
        let selectable = version["selectableFields"].items().iter();
        let deprecation =
            (version["deprecated"] == true).then(|| match version["deprecationWarning"].as_str() {
                Some(warning) => warning.into(),
                None => format!("{} {} is deprecated", api_version(version), names["kind"].text()),
            });
        Arc::new(Resource {
            group: group.into(),
            version: version["name"].text().into(),
            api_version: api_version(version),
            kind: names["kind"].text().into(),
            list_kind: names["listKind"].text().into(),
            plural: names["plural"].text().into(),
            singular: names["singular"].text().into(),
            short_names: words(&names["shortNames"]),
            categories: words(&names["categories"]),
            table: crd.name().into(),
            stored_as: storage_versions(crd).map(api_version).collect(),
            traits: GENERATION | CONDITIONAL | namespaced | status,
            selectable: selectable
                .map(|field| field["jsonPath"].text().trim_start_matches('.').into())
                .collect(),
            scale: Some(version["subresources"]["scale"].clone()).filter(Value::is_object),
            custom: Some(Custom {
                shape: Shape::of_crd(&version["schema"]["openAPIV3Schema"]),
                schemas: schemas.clone(),
                converter: by_webhook.then(|| spec["conversion"]["webhook"]["clientConfig"].clone()),
                columns: version["additionalPrinterColumns"].items().to_vec(),
                deprecation,
            }),
        })
    });
    Ok(served.collect())
}

fn check_names(crd: &Value) -> Vec<Cause> {
    let (spec, mut causes) = (&crd["spec"], Vec::new());
    let (group, versions) = (spec["group"].text(), spec["versions"].items());
    if crd.name() != format!("{}.{group}", spec["names"]["plural"].text()) {
        causes.push(invalid("metadata.name", crd.name(), r#"must be spec.names.plural+"."+spec.group"#));
    }
    if !group.contains('.') {
        causes.push(invalid("spec.group", group, "should be a domain with at least one dot"));
    }
    let protected =
        ["k8s.io", "kubernetes.io"].iter().any(|end| format!(".{group}").ends_with(&format!(".{end}")));
    if protected && crd.meta("annotations")["api-approved.kubernetes.io"].is_null() {
        let why = r#"protected groups must have approval annotation "api-approved.kubernetes.io""#;
        causes.push(Cause::required("metadata.annotations[api-approved.kubernetes.io]", why));
    }
    if !["Cluster", "Namespaced"].contains(&spec["scope"].text()) {
        causes.push(unsupported("spec.scope", spec["scope"].text(), &["Cluster", "Namespaced"]));
    }
    for field in ["plural", "kind"] {
        if spec["names"][field].text().is_empty() {
            causes.push(Cause::required(format!("spec.names.{field}"), ""));
        }
    }
    let names: Value = versions.iter().map(|version| version["name"].clone()).collect();
    if storage_versions(crd).count() != 1 {
        let why = "must have exactly one version marked as storage version";
        causes.push(invalid("spec.versions", names.clone(), why));
    }
    for (index, stored) in crd["status"]["storedVersions"].items().iter().enumerate() {
        if !names.has(stored.text()) {
            let field = format!("status.storedVersions[{index}]");
            causes.push(invalid(&field, stored.clone(), "must appear in spec.versions"));
        }
    }
    if spec["conversion"]["strategy"] == "Webhook" && spec["conversion"]["webhook"]["clientConfig"].is_null()
    {
        causes.push(Cause::required(
            "spec.conversion.webhookClientConfig",
            "required when strategy is set to Webhook",
        ));
    }
    causes
}

impl State {
    /// Deletes the objects of a definition that is being deleted.
    pub(crate) fn clear_definition(&mut self, name: &str) {
        let table = Arc::from(name);
        let objects: Vec<_> =
            self.store.scan(name, "").map(|(key, row)| (key.clone(), row.clone())).collect();
        for (key, object) in objects {
            if object.meta("finalizers").items().is_empty() {
                self.store.remove(&table, &key);
            } else if !object.is_deleting() {
                let mut object = Value::clone(&object);
                mark_deleting(&mut object, 0);
                self.store.put(&table, object);
            }
        }
        self.release_definition(name);
    }

    /// Lets a definition that is being deleted go, if its last object has gone.
    pub(crate) fn release_definition(&mut self, name: &str) {
        let Some(crd) = self.store.get(CRDS, name).filter(|crd| crd.is_deleting()) else { return };
        if self.store.scan(name, "").next().is_some() || !crd.meta("finalizers").has(CLEANUP) {
            return;
        }
        let mut crd = Value::clone(crd);
        let rest: Vec<_> =
            crd.meta("finalizers").items().iter().filter(|name| *name != CLEANUP).cloned().collect();
        if rest.is_empty() {
            self.remove(&CRDS.into(), &crd);
        } else {
            crd.put_meta("finalizers", rest);
            self.store.put(&CRDS.into(), crd);
        }
    }
}
