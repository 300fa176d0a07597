use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::{
    error::Result,
    schema::{Crd, breaking_changes},
};

pub(super) const KIND: &str = "CustomResourceDefinition";

/// `kubectl apply` copies an object into an annotation, and all annotations together may have 256 KiB.
/// The rest is left for the conversion, labels and whatever a kustomization adds.
const APPLIABLE: usize = 250 * 1024;

fn fits(crd: &Value) -> bool {
    // Go writes these as `\u003c` and so on.
    let size =
        |c: char| if matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}') { 6 } else { c.len_utf8() };
    let parts = [crd, &crd["metadata"]["annotations"]];
    parts.map(|part| part.to_string().chars().map(size).sum::<usize>()).iter().sum::<usize>() <= APPLIABLE
}

/// The definition, with the descriptions that a plain `kubectl apply` has room for. The deepest go first,
/// since they are mostly those of embedded Kubernetes types.
pub(super) fn appliable(crd: &Crd) -> Result<Value> {
    let (name, whole) = (crd.name(), json!(crd.build()?));
    if fits(&whole) {
        return Ok(whole);
    }
    let mut shorter = whole.clone();
    for levels in (0..=10).rev() {
        for version in shorter["spec"]["versions"].as_array_mut().into_iter().flatten() {
            describe_only(&mut version["schema"]["openAPIV3Schema"], levels);
        }
        if fits(&shorter) {
            tracing::info!("{name} keeps {levels} levels of descriptions, so that `kubectl apply` takes it");
            return Ok(shorter);
        }
    }
    tracing::warn!("{name} is too large for `kubectl apply` even without descriptions; use --server-side");
    Ok(whole)
}

fn describe_only(schema: &mut Value, levels: usize) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if levels == 0 {
        keywords.remove("description");
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("items" | "additionalProperties", inner) => describe_only(inner, levels),
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(|field| describe_only(field, levels.saturating_sub(1)));
            }
            _ => {}
        }
    }
}

/// How the CRDs among the `new` objects would harm what was stored under those among the `old`.
pub(super) fn breaking(old: &[Value], new: &[Value]) -> Vec<String> {
    let typed = |crd: &Value| serde_json::from_value::<CustomResourceDefinition>(crd.clone());
    let mut found = Vec::new();
    for before in old.iter().filter(|object| object["kind"] == KIND) {
        let name = before["metadata"]["name"].as_str().unwrap_or_default();
        let after = new.iter().find(|after| after["kind"] == KIND && after["metadata"]["name"] == name);
        let changes = match (typed(before), after.map(typed)) {
            (_, None) => vec!["no longer defined; deleting it deletes its objects".to_owned()],
            (Ok(before), Some(Ok(after))) => {
                breaking_changes(&before, &after).iter().map(ToString::to_string).collect()
            }
            (Err(error), _) | (_, Some(Err(error))) => vec![format!("cannot be compared: {error}")],
        };
        found.extend(changes.iter().map(|change| format!("{name}: {change}")));
    }
    found
}
