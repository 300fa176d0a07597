//! Random objects of each kind, from few enough values that writers often meet.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::crd;

pub const GROUP: &str = "differential.example.com";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A custom kind with a rich schema, status and scale.
    Widget,
    /// A custom kind without a schema to speak of, or subresources.
    Blob,
    ConfigMap,
    Secret,
    Lease,
    Deployment,
    Pod,
    Service,
}

impl Kind {
    pub fn api_version(self) -> String {
        match self {
            Self::Widget | Self::Blob => format!("{GROUP}/v1"),
            Self::Lease => "coordination.k8s.io/v1".into(),
            Self::Deployment => "apps/v1".into(),
            _ => "v1".into(),
        }
    }

    pub fn collection(self, namespace: &str) -> String {
        let root = if self.api_version() == "v1" { "api" } else { "apis" };
        format!(
            "/{root}/{}/namespaces/{namespace}/{}s",
            self.api_version(),
            format!("{self:?}").to_lowercase()
        )
    }

    pub fn named(self, name: &str) -> Value {
        json!({"apiVersion": self.api_version(), "kind": format!("{self:?}"), "metadata": {"name": name}})
    }
}

pub fn definitions() -> [Value; 2] {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let keyed = |key: &str, properties: Value| {
        json!({
            "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key],
            "items": {"type": "object", "required": [key], "properties": properties},
        })
    };
    let widget = json!({"type": "object", "properties": {
        "spec": {
            "type": "object",
            "x-kubernetes-validations": [{"rule": "!has(self.replicas) || !has(self.most) || self.replicas <= self.most"}],
            "properties": {
                "replicas": {"type": "integer", "minimum": 0},
                "most": number,
                "mode": {"type": "string", "enum": ["fast", "slow"], "default": "slow"},
                "class": {"type": "string", "maxLength": 4, "x-kubernetes-validations": [{"rule": "self == oldSelf"}]},
                "args": {"type": "array", "items": text},
                "tags": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
                "ports": keyed("name", json!({"name": text, "port": number, "weight": {"type": "integer", "default": 1}})),
                "settings": {"type": "object", "additionalProperties": text},
                "selector": {"type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic"},
                "extra": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            },
        },
        "status": {"type": "object", "properties": {
            "replicas": number,
            "phase": text,
            "conditions": keyed("type", json!({"type": text, "status": text})),
        }},
    }});
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let blob = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    [
        crd(GROUP, "Widget", &widget, &json!({"status": {}, "scale": scale})),
        crd(GROUP, "Blob", &blob, &json!({})),
    ]
}

pub struct Dice(pub Rng);

impl Dice {
    pub fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// One of `usual`, or now and then the one that the server should refuse.
    fn mostly<T: Copy>(&mut self, usual: &[T], wrong: T) -> T {
        if self.chance(3) { wrong } else { self.pick(usual) }
    }

    fn some<'a>(&mut self, choices: &[&'a str]) -> Vec<&'a str> {
        let mut chosen: Vec<_> = choices.iter().copied().filter(|_| self.chance(50)).collect();
        self.0.shuffle(&mut chosen);
        chosen
    }

    fn map(&mut self, values: &[&str]) -> Value {
        let mut keys = self.some(&["a", "b", "c"]);
        keys.extend(self.chance(2).then_some("not valid"));
        keys.into_iter().map(|key| (key, self.pick(values))).collect()
    }

    /// Leaves out each field of an object, but for this share.
    fn thin(&mut self, percent: u8, mut object: Value) -> Value {
        object.as_object_mut().unwrap().retain(|_, _| self.chance(percent));
        object
    }

    fn keyed(&mut self, key: &str, keys: &[&str], mut rest: impl FnMut(&mut Self) -> Value) -> Value {
        let item = |name| {
            let fields = rest(self);
            let mut item = self.thin(60, fields);
            item[key] = json!(name);
            item
        };
        keys.iter().map(item).collect()
    }

    pub fn object(&mut self, kind: Kind, name: &str) -> Value {
        let mut object = kind.named(name);
        json_patch::merge(&mut object, &self.content(kind));
        let owners = self.some(&["u1", "u2"]).into_iter().map(|uid| {
            json!({"apiVersion": "v1", "kind": "Node", "name": self.pick(&["m", "n"]), "uid": uid, "controller": self.chance(30)})
        });
        let owners: Value = owners.collect();
        let metadata = json!({
            "labels": self.map(&["x", "y", ""]),
            "annotations": self.map(&["x", "y z"]),
            "finalizers": self.some(&["example.com/a", "example.com/b"]),
            "ownerReferences": owners,
        });
        json_patch::merge(&mut object["metadata"], &self.thin(35, metadata));
        if self.chance(3) {
            object["surplus"] = "x".into();
        }
        object
    }

    fn content(&mut self, kind: Kind) -> Value {
        let encoded = ["eA==", "eQ==", ""];
        let content = match kind {
            Kind::ConfigMap => {
                json!({"data": self.map(&["x", "y", ""]), "binaryData": {"d": self.pick(&encoded)}})
            }
            Kind::Secret => {
                let rest = json!({"stringData": self.map(&["x", "z"]), "type": self.mostly(&["Opaque"], "example.com/other")});
                let mut secret = self.thin(40, rest);
                secret["data"] = self.map(&encoded);
                secret
            }
            Kind::Lease => {
                let spec = json!({
                    "holderIdentity": self.pick(&["a", "b", ""]),
                    "leaseDurationSeconds": self.mostly(&[15, 30], 0),
                    "leaseTransitions": self.mostly(&[0, 1], -1),
                    "renewTime": self.pick(&["2024-01-01T00:00:00.000000Z", "2024-01-01T00:00:01.500000Z"]),
                });
                json!({"spec": self.thin(50, spec)})
            }
            Kind::Widget | Kind::Blob => self.widget(),
            Kind::Deployment | Kind::Pod | Kind::Service => return self.workload(kind),
        };
        let mut content = self.thin(80, content);
        if matches!(kind, Kind::ConfigMap | Kind::Secret) && self.chance(2) {
            content["immutable"] = self.chance(60).into();
            if kind == Kind::Secret {
                // For an immutable Secret without data, the real server counts `data: {}` as a change.
                content["stringData"]["kept"] = "x".into();
            }
        }
        content
    }

    fn widget(&mut self) -> Value {
        let (ports, conditions) = (self.some(&["http", "dns", "ssh"]), self.some(&["Ready", "Stalled"]));
        let extra =
            json!({"a": {"b": self.pick(&[1, 2])}, "c": self.some(&["x", "y"]), "d": self.chance(50)});
        let spec = json!({
            "replicas": self.mostly(&[0, 1, 2, 3], -1),
            "most": self.pick(&[2, 5, 9]),
            "mode": self.mostly(&["fast", "slow"], "sideways"),
            "class": self.mostly(&["gold", "gold", "gold", "tin"], "platinum"),
            "args": self.some(&["x", "y", "x"]),
            "tags": self.some(&["x", "y", "z"]),
            "ports": self.keyed("name", &ports, |dice| json!({"port": dice.pick(&[1, 2]), "weight": dice.pick(&[1, 2])})),
            "settings": self.map(&["x", "y"]),
            "selector": self.map(&["x", "y"]),
            "extra": self.thin(50, extra),
        });
        let status = json!({
            "replicas": self.pick(&[0, 1]),
            "phase": self.pick(&["Up", "Down"]),
            "conditions": self.keyed("type", &conditions, |dice| json!({"status": dice.pick(&["True", "False"])})),
        });
        json!({"spec": self.thin(30, spec), "status": self.thin(40, status)})
    }

    /// Valid in ways that only the real server checks.
    fn workload(&mut self, kind: Kind) -> Value {
        let image = self.pick(&["app:1", "app:2"]);
        match kind {
            Kind::Pod => {
                json!({"spec": {"containers": [{"name": "main", "image": image, "ports": [{"containerPort": 80}]}]}})
            }
            Kind::Service => {
                let mut names = self.some(&["dns", "ssh"]);
                names.push("http");
                let port = |name: &str| json!({"name": name, "port": name.as_bytes()[0], "targetPort": self.pick(&[8080, 9090])});
                let ports: Value = names.into_iter().map(port).collect();
                json!({"spec": {"ports": ports, "selector": {"app": self.pick(&["x", "y"])}}})
            }
            _ => {
                let mut names = self.some(&["helper", "proxy"]);
                names.push("main");
                let mut containers = self.keyed("name", &names, |dice| {
                    let variables = dice.some(&["A", "B"]);
                    json!({
                        "args": [dice.pick(&["x", "y"])],
                        "env": dice.keyed("name", &variables, |dice| json!({"value": dice.pick(&["x", "y"])})),
                        "ports": [{"containerPort": dice.pick(&[80, 81])}],
                        "resources": {"limits": {"cpu": dice.pick(&["500m", "1"])}},
                    })
                });
                containers
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .for_each(|container| container["image"] = image.into());
                let optional =
                    json!({"replicas": self.pick(&[0, 1, 3]), "minReadySeconds": self.pick(&[1, 5])});
                let mut spec = self.thin(50, optional);
                spec["selector"] = json!({"matchLabels": {"app": "x"}});
                spec["template"] =
                    json!({"metadata": {"labels": {"app": "x"}}, "spec": {"containers": containers}});
                json!({"spec": spec})
            }
        }
    }
}
