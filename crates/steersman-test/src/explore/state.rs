//! How a run ended, without what differs between any two runs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// Fields that the server fills in by chance, or by the number of writes so far.
const INCIDENTAL: [&str; 6] =
    ["resourceVersion", "generation", "observedGeneration", "clusterIP", "clusterIPs", "nodePort"];
const UID: &str = "00000000-0000-0000-0000-000000000000";

/// Values by what they describe. Objects whose names were generated from one prefix share an entry.
#[derive(Debug, PartialEq)]
pub(super) struct State(BTreeMap<String, Vec<Value>>);

impl State {
    /// `ignored` holds JSON pointers into objects.
    pub fn new(objects: Vec<Value>, observed: Vec<(String, Value)>, ignored: &[String]) -> Self {
        let text = |object: &Value, field: &str| object["metadata"][field].as_str().map(str::to_owned);
        let generated =
            objects.iter().filter_map(|o| Some((text(o, "name")?, text(o, "generateName")? + "*")));
        let generated: Vec<_> = generated.collect();
        let objects = objects.into_iter().map(|mut object| {
            ignored.iter().for_each(|pointer| remove(&mut object, pointer));
            let kind = object["kind"].as_str().unwrap_or_default().to_owned();
            let key = [text(&object, "namespace"), text(&object, "name")].into_iter().flatten();
            (format!("{kind} {}", key.collect::<Vec<_>>().join("/")), object)
        });
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (label, mut value) in objects.chain(observed) {
            blur(&mut value, &generated);
            all.entry(blur_text(&label, &generated)).or_default().push(value);
        }
        all.values_mut().for_each(|values| values.sort_by_cached_key(Value::to_string));
        Self(all)
    }

    /// A line for each difference from a clean run.
    pub fn differences(&self, clean: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for label in self.0.keys().chain(clean.0.keys()).collect::<BTreeSet<_>>() {
            let [here, there] = [self, clean].map(|state| state.0.get(label).map_or(&[][..], Vec::as_slice));
            if here.len() != there.len() {
                lines.push(format!("{label}: {} of them, but {} in the clean run", here.len(), there.len()));
                continue;
            }
            let mut note = |path: &str, here: &Value, there: &Value| {
                let place = if path.is_empty() { label.clone() } else { format!("{label}: {path}") };
                lines.push(match label.starts_with("Secret ") {
                    true => format!("{place} differs"),
                    false => format!("{place} is {here}, but {there} in the clean run"),
                });
            };
            here.iter().zip(there).for_each(|(here, there)| compare("", here, there, &mut note));
        }
        lines
    }
}

fn remove(object: &mut Value, pointer: &str) {
    if let Some((parent, field)) = pointer.rsplit_once('/')
        && let Some(Value::Object(fields)) = object.pointer_mut(parent)
    {
        fields.remove(&field.replace("~1", "/").replace("~0", "~"));
    }
}

fn compare(path: &str, here: &Value, there: &Value, note: &mut impl FnMut(&str, &Value, &Value)) {
    match (here, there) {
        _ if here == there => {}
        (Value::Object(a), Value::Object(b)) => {
            for field in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                let path = format!("{path}/{}", field.replace('~', "~0").replace('/', "~1"));
                compare(&path, &here[field], &there[field], note);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).for_each(|index| compare(&format!("{path}/{index}"), &a[index], &b[index], note));
        }
        _ => note(path, here, there),
    }
}

fn blur(value: &mut Value, generated: &[(String, String)]) {
    match value {
        Value::String(text) => *text = blur_text(text, generated),
        Value::Array(items) => items.iter_mut().for_each(|item| blur(item, generated)),
        Value::Object(fields) => {
            fields.retain(|field, _| !INCIDENTAL.contains(&field.as_str()));
            for (field, value) in fields {
                blur(value, generated);
                // These are sets, in the order in which they happened to be written.
                if let ("conditions" | "finalizers" | "ownerReferences", Value::Array(items)) =
                    (&**field, value)
                {
                    items.sort_by_cached_key(Value::to_string);
                }
            }
        }
        _ => {}
    }
}

fn blur_text(text: &str, generated: &[(String, String)]) -> String {
    if text.parse::<jiff::Timestamp>().is_ok() {
        return "(time)".to_owned();
    }
    let mut text = generated.iter().fold(text.to_owned(), |text, (name, prefix)| text.replace(name, prefix));
    let fits =
        |(byte, shape): (&u8, u8)| if shape == b'-' { *byte == b'-' } else { byte.is_ascii_hexdigit() };
    while let Some(at) = text.as_bytes().windows(UID.len()).position(|w| w.iter().zip(UID.bytes()).all(fits))
    {
        text.replace_range(at..at + UID.len(), "(uid)");
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(suffix: &str, uid: char, time: &str, value: &str) -> Value {
        let metadata = json!({
            "name": format!("key-{suffix}"), "generateName": "key-", "uid": UID.replace('0', &uid.to_string()),
            "creationTimestamp": time, "resourceVersion": suffix,
        });
        json!({"kind": "Secret", "metadata": metadata, "data": {"a/b": value}})
    }

    #[test]
    fn chance_is_left_out_and_a_secret_is_never_shown() {
        let state = |object, ignored: &[String]| State::new(vec![object], Vec::new(), ignored);
        let clean = || secret("abcde", '1', "2030-01-01T00:00:00Z", "hunter2");
        assert_eq!(state(secret("vwxyz", 'f', "2031-01-01T00:00:00Z", "hunter2"), &[]), state(clean(), &[]));

        let other = || secret("vwxyz", 'f', "2031-01-01T00:00:00Z", "hunter3");
        assert_eq!(
            state(other(), &[]).differences(&state(clean(), &[])),
            ["Secret key-*: /data/a~1b differs"]
        );
        let ignored = ["/data/a~1b".to_owned()];
        assert_eq!(state(other(), &ignored), state(clean(), &ignored));
    }
}
