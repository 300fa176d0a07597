//! Random requests. Dice in the same state give each server the same request, with its own ids.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::objects::{Dice, Kind};
use crate::support::{APPLY, JSON, MERGE, STEPS, STRATEGIC};

#[derive(Debug)]
pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub content_type: &'static str,
    pub body: Value,
}

/// What a client remembers of one server's answers.
#[derive(Default)]
pub struct Memory {
    /// Each object's states, by name, oldest first.
    pub seen: HashMap<String, Vec<Value>>,
    pub next_page: Option<String>,
}

impl Dice {
    pub fn request(&mut self, kind: Kind, collection: &str, memory: &mut Memory) -> Request {
        let name = self.pick(&["one", "two"]);
        let stale = usize::from(self.chance(15));
        let known = memory.seen.get(name).and_then(|states| states.iter().rev().nth(stale)).cloned();
        let known = known.unwrap_or_else(|| kind.named(name));
        let mut object = self.object(kind, name);
        let mut options = format!("fieldManager={}", self.pick(&["ann", "bob", "cy"]));
        for (percent, option) in [(5, "&dryRun=All"), (10, "&fieldValidation=Strict")] {
            options += if self.chance(percent) { option } else { "" };
        }
        let status = if self.chance(if kind == Kind::Widget { 25 } else { 1 }) { "/status" } else { "" };
        let item = format!("{collection}/{name}");
        let target = format!("{item}{status}?{options}");
        let request = |method, path, content_type, body| Request { method, path, content_type, body };
        match self.0.u8(..100) {
            0..10 => {
                if self.chance(10) {
                    object["metadata"] = json!({"generateName": "made-"});
                    options += "&dryRun=All";
                } else if self.chance(5) {
                    object["metadata"][self.pick(&["name", "namespace"])] = "Not_Valid".into();
                } else if self.chance(10) {
                    object = known;
                }
                request("POST", format!("{collection}?{options}"), JSON, object)
            }
            10..18 => {
                self.copy_ids(80, &known, &mut object["metadata"]);
                request("PUT", target, JSON, object)
            }
            18..28 => {
                let mut changed = known;
                if self.chance(80) {
                    json_patch::merge(&mut changed, &self.with_nulls(object));
                }
                request("PUT", target, JSON, changed)
            }
            28..54 => {
                self.copy_ids(8, &known, &mut object["metadata"]);
                request("PATCH", target + if self.chance(50) { "&force=true" } else { "" }, APPLY, object)
            }
            54..68 => {
                self.copy_ids(12, &known, &mut object["metadata"]);
                let content_type = self.pick(&[MERGE, MERGE, STRATEGIC]);
                request("PATCH", target, content_type, self.with_nulls(object))
            }
            68..75 => request("PATCH", target, STEPS, self.steps(&known, &object)),
            75..78 => request("PATCH", target, MERGE, json!({"metadata": {"finalizers": null}})),
            78..81 if kind == Kind::Widget => {
                let path = format!("{item}/scale?{options}");
                let mut scale =
                    json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": name}});
                scale["spec"] = json!({"replicas": self.pick(&[1, 2, 7])});
                let (method, content_type) = self.pick(&[("PUT", JSON), ("PATCH", MERGE), ("GET", JSON)]);
                request(method, path, content_type, if method == "GET" { Value::Null } else { scale })
            }
            78..85 => request("GET", item, JSON, Value::Null),
            85..92 => {
                let query = match memory.next_page.take() {
                    Some(query) => query,
                    None => format!("{}&limit={}", self.selector(), self.pick(&[0, 0, 1])),
                };
                request("GET", format!("{collection}?{query}"), JSON, Value::Null)
            }
            92 => request("DELETE", format!("{collection}?{}", self.selector()), JSON, Value::Null),
            _ => {
                let mut options = json!({"preconditions": {}});
                self.copy_ids(25, &known, &mut options["preconditions"]);
                if self.chance(30) {
                    options["propagationPolicy"] = self.pick(&["Background", "Foreground", "Orphan"]).into();
                }
                // If a dry run would drop the last finalizer, the real server answers with a blank object.
                if self.chance(5) && options["propagationPolicy"] != "Background" {
                    options["dryRun"] = json!(["All"]);
                }
                request("DELETE", item, JSON, options)
            }
        }
    }

    /// Writes that leave a Deployment, Pod or Service valid whatever came before.
    pub fn workload_request(&mut self, kind: Kind, collection: &str) -> Request {
        let mut body = self.object(kind, "one");
        body.as_object_mut().unwrap().remove("surplus");
        let path = format!("{collection}/one?fieldManager={}", self.pick(&["ann", "bob", "cy"]));
        let (path, content_type) = match self.0.u8(..10) {
            0..3 => (path, APPLY),
            3..7 => (path + "&force=true", APPLY),
            _ => (path, STRATEGIC),
        };
        Request { method: "PATCH", path, content_type, body }
    }

    fn copy_ids(&mut self, percent: u8, known: &Value, into: &mut Value) {
        for field in ["resourceVersion", "uid"] {
            if self.chance(percent) && known["metadata"][field].is_string() {
                into[field] = known["metadata"][field].clone();
            }
        }
    }

    fn selector(&mut self) -> &'static str {
        self.pick(&[
            "labelSelector=",
            "labelSelector=a%3Dx",
            "labelSelector=a!%3Dx,b",
            "labelSelector=!c",
            "labelSelector=a+in+(x,y),b+notin+(y)",
            "labelSelector=a+in+x",
            "fieldSelector=metadata.name%3Done",
            "fieldSelector=metadata.name!%3Done",
            "fieldSelector=spec.nothing%3Dx",
        ])
    }

    fn with_nulls(&mut self, mut patch: Value) -> Value {
        for pointer in
            ["/metadata/labels", "/metadata/annotations", "/data", "/spec", "/spec/settings", "/status"]
        {
            if let Some(Value::Object(fields)) = patch.pointer_mut(pointer) {
                fields.values_mut().filter(|_| self.chance(25)).for_each(|value| *value = Value::Null);
            }
        }
        patch
    }

    fn steps(&mut self, known: &Value, other: &Value) -> Value {
        let paths = [
            "/metadata/labels",
            "/metadata/labels/a",
            "/metadata/finalizers",
            "/metadata/finalizers/0",
            "/data",
            "/data/a",
            "/spec",
            "/spec/ports",
            "/spec/ports/0",
            "/spec/holderIdentity",
            "/status",
        ];
        let step = |_| {
            let path = self.pick(&paths);
            match (self.pick(&["add", "add", "replace", "remove", "test"]), other.pointer(path)) {
                ("test", _) | (_, None) => {
                    let version = known["metadata"]["resourceVersion"].as_str().unwrap_or("1");
                    json!({"op": "test", "path": "/metadata/resourceVersion", "value": version})
                }
                (op, Some(value)) => json!({"op": op, "path": path, "value": value}),
            }
        };
        (0..2).map(step).collect()
    }
}
