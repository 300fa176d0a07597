//! Objects written both as protobuf and as the JSON that a server would send.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use steersman_wire::{DecodeError, DecodeOptions, Encoding, Format, Object, Schema};

pub const FORMATS: [Format; 2] = [Format::Json, Format::Protobuf];

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value > 127 {
        out.push(value as u8 | 128);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

pub fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

pub fn text(number: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    [&varint(number << 3 | 2), &varint(value.len() as u64), value].concat()
}

pub fn message(number: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    text(number, fields.concat())
}

pub fn entry(number: u64, key: &str, value: impl AsRef<[u8]>) -> Vec<u8> {
    message(number, &[text(1, key), text(2, value)])
}

pub fn envelope(api_version: &str, kind: &str, body: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), entry(1, api_version, kind), text(2, body), text(3, ""), text(4, "")].concat()
}

pub struct Sample {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub protobuf: Vec<u8>,
    /// Without `apiVersion` and `kind`, like an item of a list.
    pub json: String,
}

impl Sample {
    pub fn new(api_version: &'static str, kind: &'static str, fields: &[Vec<u8>], json: Value) -> Self {
        Self { api_version, kind, protobuf: fields.concat(), json: json.to_string() }
    }

    pub fn object(&self, format: Format) -> Object<'_> {
        let schema = Schema::of(self.api_version, self.kind).unwrap();
        match format {
            Format::Json => Object { encoding: Encoding::Json, bytes: self.json.as_bytes() },
            Format::Protobuf => Object { encoding: Encoding::Protobuf(schema), bytes: &self.protobuf },
        }
    }

    pub fn options(&self) -> DecodeOptions<'static> {
        DecodeOptions { api_version: self.api_version, kind: self.kind, managed_fields: true }
    }

    pub fn decode<T: DeserializeOwned>(&self, format: Format) -> Result<T, DecodeError> {
        self.object(format).decode(&self.options())
    }

    pub fn value(&self) -> Value {
        let mut value: Value = serde_json::from_str(&self.json).unwrap();
        value["apiVersion"] = self.api_version.into();
        value["kind"] = self.kind.into();
        value
    }
}

pub fn pod() -> Sample {
    let metadata = [
        text(1, "web-0"),
        text(2, ""),
        text(3, "shop"),
        text(5, "u-1"),
        text(6, "42"),
        int(7, 3),
        message(8, &[int(1, 1_700_000_000), int(2, 0)]),
        message(9, &[int(1, 1_700_000_060), int(2, 0)]),
        int(10, 0),
        entry(11, "app", "web"),
        entry(11, "tier", ""),
        entry(12, "note", "a \"}]\\ é\n\\"),
        message(13, &[text(1, "Job"), text(3, "web"), text(4, "u-0"), text(5, "batch/v1"), int(6, 1)]),
        text(14, "example.com/hold"),
        message(17, &[text(1, "kubelet"), message(7, &[text(1, r#"{"f:spec":{".":{}}}"#)])]),
    ];
    let http_get = message(2, &[message(2, &[int(1, 1), int(2, 0), text(3, "http")])]);
    let tcp_socket = message(3, &[message(1, &[int(1, 0), int(2, 80), text(3, "")])]);
    let container = [
        text(1, "app"),
        message(6, &[text(1, ""), int(2, 0), int(3, 80)]),
        message(6, &[text(1, "admin"), int(3, 9000)]),
        message(8, &[entry(1, "cpu", text(1, "250m"))]),
        message(10, &[message(1, &[http_get]), int(2, 5)]),
        message(11, &[message(1, &[tcp_socket])]),
    ];
    let spec = [
        message(1, &[text(1, "tmp"), message(2, &[message(2, &[text(1, "")])])]),
        message(2, &container),
        text(3, "Always"),
        text(10, "node-1"),
        int(11, 0),
        message(14, &[int(3, 0), int(4, 0), int(4, 300)]),
        int(25, -7),
    ];
    let status = [text(1, "Running"), message(2, &[text(1, "Ready"), text(2, ""), text(3, "")])];
    let json = json!({
        "metadata": {
            "name": "web-0", "namespace": "shop", "uid": "u-1", "resourceVersion": "42", "generation": 3,
            "creationTimestamp": "2023-11-14T22:13:20Z",
            "deletionTimestamp": "2023-11-14T22:14:20Z",
            "deletionGracePeriodSeconds": 0,
            "labels": {"app": "web", "tier": ""},
            "annotations": {"note": "a \"}]\\ é\n\\"},
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "web", "uid": "u-0", "controller": true}],
            "finalizers": ["example.com/hold"],
            "managedFields": [{"manager": "kubelet", "fieldsV1": {"f:spec": {".": {}}}}],
        },
        "spec": {
            "volumes": [{"name": "tmp", "emptyDir": {}}],
            "containers": [{
                "name": "app",
                "ports": [{"containerPort": 80}, {"name": "admin", "containerPort": 9000}],
                "resources": {"limits": {"cpu": "250m"}},
                "livenessProbe": {"httpGet": {"port": "http"}, "initialDelaySeconds": 5},
                "readinessProbe": {"tcpSocket": {"port": 80}},
            }],
            "restartPolicy": "Always",
            "nodeName": "node-1",
            "securityContext": {"runAsNonRoot": false, "supplementalGroups": [0, 300]},
            "priority": -7,
        },
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "", "lastProbeTime": null, "lastTransitionTime": null}],
        },
    });
    Sample::new("v1", "Pod", &[message(1, &metadata), message(2, &spec), message(3, &status)], json)
}

pub fn secret() -> Sample {
    let fields = [entry(2, "empty", ""), entry(2, "key", b"\xff\x00\x01\x02"), text(3, "hunter2")];
    Sample::new(
        "v1",
        "Secret",
        &fields,
        json!({"metadata": {}, "data": {"empty": "", "key": "/wABAg=="}, "type": "hunter2"}),
    )
}

pub fn revision(data: &str) -> Sample {
    Sample {
        api_version: "apps/v1",
        kind: "ControllerRevision",
        protobuf: message(2, &[text(1, data)]),
        json: format!(r#"{{"data":{data},"metadata":{{}},"revision":0}}"#),
    }
}

/// Between them, these have every kind of field.
pub fn all() -> Vec<Sample> {
    let extra = [entry(5, "none", ""), entry(5, "scopes", [text(1, "a"), text(1, "")].concat())];
    vec![
        pod(),
        secret(),
        revision(r#"{"a":[1.5,null,"\u00e9"]}"#),
        revision("null"),
        Sample::new(
            "coordination.k8s.io/v1",
            "Lease",
            &[
                message(1, &[text(8, "")]),
                message(2, &[text(1, ""), message(4, &[int(1, 1), int(2, 20_000)])]),
            ],
            json!({"metadata": {}, "spec": {"holderIdentity": "", "renewTime": "1970-01-01T00:00:01.000020Z"}}),
        ),
        Sample::new(
            "authorization.k8s.io/v1",
            "SubjectAccessReview",
            &[message(2, &extra)],
            json!({"metadata": {}, "spec": {"extra": {"none": [], "scopes": ["a", ""]}}, "status": {"allowed": false}}),
        ),
        Sample::new(
            "v1",
            "APIResourceList",
            &[message(2, &[message(4, &[text(1, "get")])]), message(2, &[message(4, &[])])],
            json!({"groupVersion": "", "resources": [
                {"name": "", "singularName": "", "namespaced": false, "kind": "", "verbs": ["get"]},
                {"name": "", "singularName": "", "namespaced": false, "kind": "", "verbs": null},
            ]}),
        ),
        Sample::new(
            "admissionregistration.k8s.io/v1",
            "ValidatingAdmissionPolicyBinding",
            &[message(
                2,
                &[message(
                    3,
                    &[message(3, &[message(2, &[text(1, "CREATE"), message(2, &[text(3, "pods")])])])],
                )],
            )],
            json!({"metadata": {}, "spec": {"matchResources": {"resourceRules": [{"operations": ["CREATE"], "resources": ["pods"]}]}}}),
        ),
        Sample::new("rbac.authorization.k8s.io/v1", "Role", &[], json!({"metadata": {}, "rules": null})),
        Sample::new(
            "v1",
            "ConfigMap",
            &[entry(2, "cut", b"a\xe2\x82b")],
            json!({"metadata": {}, "data": {"cut": "a\u{fffd}\u{fffd}b"}}),
        ),
    ]
}

pub fn list(format: Format, items: &[&[u8]]) -> Vec<u8> {
    match format {
        Format::Json => {
            let start = r#"{"kind":"PodList","metadata":{"resourceVersion":"7","continue":"next","remainingItemCount":300},"items":["#;
            [start.as_bytes(), &items.join(&b','), b"]}"].concat()
        }
        Format::Protobuf => {
            let mut body = message(1, &[text(1, ""), text(2, "7"), text(3, "next"), int(4, 300)]);
            body.extend(items.iter().flat_map(|item| text(2, item)));
            envelope("v1", "PodList", &body)
        }
    }
}

pub fn event(format: Format, event_type: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    match format {
        Format::Json => [format!(r#"{{"type":"{event_type}","object":"#).as_bytes(), object, b"}\n"].concat(),
        Format::Protobuf => {
            let frame = [text(1, event_type), message(2, &[text(1, envelope("v1", kind, object))])].concat();
            [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
        }
    }
}
