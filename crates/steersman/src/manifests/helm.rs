//! A chart: the same objects, with holes for the release's namespace and its values.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Plan, crds, objects, yaml};
use crate::error::Result;

/// The namespace that a chart's objects are made for. Like [`HOLE`], it is a word that nobody else writes.
pub(crate) const RELEASE_NAMESPACE: &str = "release-namespace-q7x2k9w4";
const HOLE: &str = "hole-q7x2k9w4-";

pub(super) fn chart(plan: &Plan<'_>, objects: &[Value]) -> Result<BTreeMap<String, String>> {
    let (mut files, mut values) = (BTreeMap::new(), json!({"installCRDs": true}));
    for object in objects {
        let path = format!("templates/{}", objects::path(object, plan.namespace));
        files.insert(path, template(object.clone(), &mut values)?);
    }
    let chart = json!({
        "apiVersion": "v2",
        "name": plan.name,
        "description": format!("The {} operator", plan.name),
        "type": "application",
        "version": plan.options.chart_version,
    });
    files.insert("Chart.yaml".to_owned(), yaml::write([&chart])?);
    files.insert("values.yaml".to_owned(), yaml::write([&values])?);
    Ok(files)
}

fn template(mut object: Value, values: &mut Value) -> Result<String> {
    let (mut holes, is_crd) = (Holes::default(), object["kind"] == crds::KIND);
    if is_crd {
        // Helm never upgrades what is in `crds/`, and deleting a CRD deletes its objects.
        object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
    } else if object["kind"] == "Deployment" {
        let mut expose = |parent: &mut Value, field: &str, unset: Value| {
            let hole = holes.add(format!("{{{{ toJson .Values.{field} }}}}"));
            let usual = std::mem::replace(&mut parent[field], hole.into());
            values[field] = if usual.is_null() { unset } else { usual };
        };
        expose(&mut object["spec"], "replicas", Value::Null);
        let pod = &mut object["spec"]["template"]["spec"];
        for field in ["args", "image", "resources"] {
            expose(&mut pod["containers"][0], field, Value::Null);
        }
        ["affinity", "nodeSelector"].into_iter().for_each(|field| expose(pod, field, json!({})));
        ["imagePullSecrets", "tolerations"].into_iter().for_each(|field| expose(pod, field, json!([])));
    }
    holes.protect(&mut object);
    let text = holes.fill(&yaml::write([&object])?).replace(RELEASE_NAMESPACE, "{{ .Release.Namespace }}");
    Ok(if is_crd { format!("{{{{- if .Values.installCRDs }}}}\n{text}{{{{- end }}}}\n") } else { text })
}

/// Text that is put in once the YAML around it has been written.
#[derive(Default)]
struct Holes(Vec<String>);

impl Holes {
    fn add(&mut self, text: String) -> String {
        self.0.push(text);
        format!("{HOLE}{}-x", self.0.len() - 1)
    }

    fn fill(&self, text: &str) -> String {
        let fill = |text: String, (index, filling): (usize, &String)| {
            text.replacen(&format!("{HOLE}{index}-x"), filling, 1)
        };
        self.0.iter().enumerate().fold(text.to_owned(), fill)
    }

    fn protect(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.stand_in(std::mem::take(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.protect(item)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.protect(&mut field);
                    fields.insert(self.stand_in(key), field);
                }
            }
            _ => {}
        }
    }

    /// Helm runs `{{` and deletes `<no value>`. It sees neither in YAML's escapes.
    fn stand_in(&mut self, text: String) -> String {
        if text == RELEASE_NAMESPACE {
            // A namespace may be called `123` or `no`.
            self.add("{{ quote .Release.Namespace }}".to_owned())
        } else if text.contains("{{") || text.contains("<no value>") {
            let escape = |c: char| match c {
                '{' | '<' | '"' | '\\' | '\u{2028}' | '\u{2029}' | '\u{feff}' => {
                    format!("\\u{:04x}", c as u32)
                }
                _ if c.is_control() => format!("\\u{:04x}", c as u32),
                _ => c.to_string(),
            };
            self.add(format!("\"{}\"", text.chars().map(escape).collect::<String>()))
        } else {
            text
        }
    }
}

/// One of these templates as plain YAML, and the actions that were taken out of it.
pub(super) fn without_actions(template: &str) -> (String, Vec<String>) {
    let mut parts = template.split("{{");
    let (mut text, mut actions) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
    for part in parts {
        let (action, rest) = part.split_once("}}").unwrap_or((part, ""));
        text.extend([if action.starts_with('-') { "" } else { "action" }, rest]);
        actions.push(action.trim().to_owned());
    }
    (text, actions)
}
