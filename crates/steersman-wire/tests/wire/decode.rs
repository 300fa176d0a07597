//! Both encodings read as the server's JSON does.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::{Pod, Secret};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use steersman_wire::{DecodeOptions, Encoding, Error, Format, Header, Object, Owner, reply};

use crate::samples::{self, FORMATS, Sample, entry, envelope, int, message, text, varint};

#[track_caller]
fn assert_reads_as_json<T: DeserializeOwned + PartialEq + Debug>(sample: &Sample) {
    let expected: T = serde_json::from_str(&sample.value().to_string()).unwrap();
    for format in FORMATS {
        assert_eq!(sample.object(format).check(), Ok(()));
        assert_eq!(sample.decode::<T>(format).as_ref(), Ok(&expected), "{format:?}");
    }
}

#[test]
fn samples_decode_to_their_json() {
    samples::all().iter().for_each(assert_reads_as_json::<Value>);
}

#[test]
fn k8s_openapi_types_decode() {
    assert_reads_as_json::<Pod>(&samples::pod());
    assert_reads_as_json::<Secret>(&samples::secret());
}

#[test]
fn views_may_use_any_feature_of_serde() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct View {
        spec: Spec,
        #[serde(flatten)]
        rest: Value,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        restart_policy: Restart,
        node_name: Option<Name>,
        hostname: Option<Name>,
        priority: f32,
        containers: (Container,),
    }
    #[derive(Debug, PartialEq, Deserialize)]
    enum Restart {
        Always,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Name(String);
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Container {
        readiness_probe: Probe,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "camelCase")]
    enum Probe {
        TcpSocket { port: Port },
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Port {
        Name(String),
        Number(u16),
    }
    assert_reads_as_json::<View>(&samples::pod());

    #[derive(Debug, PartialEq, Deserialize)]
    struct Numbered {
        data: BTreeMap<u16, Restart>,
    }
    let ports =
        Sample::new("v1", "ConfigMap", &[entry(2, "80", "Always")], json!({"data": {"80": "Always"}}));
    assert_reads_as_json::<Numbered>(&ports);
    assert_reads_as_json::<Numbered>(&samples::revision(r#"{"80":"Always"}"#));

    #[derive(Deserialize)]
    struct Raw {
        data: Box<RawValue>,
    }
    assert_eq!(ports.decode::<Raw>(Format::Protobuf).unwrap().data.get(), r#"{"80":"Always"}"#);
}

#[test]
fn fields_may_be_packed_split_repeated_or_out_of_order() {
    let packed = text(4, [varint(1), varint(300)].concat());
    let fields = [
        message(
            2,
            &[message(2, &[text(1, "a")]), text(10, "old"), message(14, &[packed, int(3, 1), int(4, 2)])],
        ),
        message(1, &[entry(11, "z", "1"), text(1, "web"), entry(11, "a", "2"), entry(11, "z", "3")]),
        message(2, &[text(10, "new"), message(2, &[text(1, "b")])]),
    ];
    let json = json!({
        "metadata": {"name": "web", "labels": {"a": "2", "z": "3"}},
        "spec": {
            "containers": [{"name": "a", "resources": {}}, {"name": "b", "resources": {}}],
            "nodeName": "new",
            "securityContext": {"runAsNonRoot": true, "supplementalGroups": [1, 300, 2]},
        },
        "status": {},
    });
    let pod = Sample::new("v1", "Pod", &fields, json);
    assert_reads_as_json::<Value>(&pod);
    assert_reads_as_json::<Pod>(&pod);
    assert_eq!(pod.object(Format::Protobuf).header(), pod.object(Format::Json).header());
}

#[test]
fn managed_fields_are_left_out_unless_asked_for() {
    let pod = samples::pod();
    let mut expected = pod.value();
    expected["metadata"].as_object_mut().unwrap().remove("managedFields").unwrap();
    let options = DecodeOptions { managed_fields: false, ..pod.options() };
    for format in FORMATS {
        assert_eq!(pod.object(format).decode(&options).as_ref(), Ok(&expected));
    }

    let nested = message(2, &[message(1, &[message(17, &[text(1, "kept")])])]);
    let json = json!({"template": {"metadata": {"managedFields": [{"manager": "kept"}]}}});
    let template = Sample::new("v1", "PodTemplate", &[nested], json);
    for format in FORMATS {
        let value: Value = template.object(format).decode(&options).unwrap();
        assert_eq!(value["template"]["metadata"]["managedFields"][0]["manager"], "kept");
    }
}

#[test]
fn json_gains_its_type_and_loses_its_managed_fields_however_it_is_laid_out() {
    let options = DecodeOptions { api_version: "v1", kind: "Pod", managed_fields: false };
    let pod = |metadata| json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
    for (text, expected) in [
        (" { } ", json!({"apiVersion": "v1", "kind": "Pod"})),
        (r#"{"metadata":{"managedFields":[]}}"#, pod(json!({}))),
        (r#"{"metadata": { "managedFields" : [] , "name":"a"},"kind":""}"#, pod(json!({"name": "a"}))),
        (r#"{"apiVersion":null,"metadata":{"name":"a" , "managedFields":null }}"#, pod(json!({"name": "a"}))),
        (
            r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":null}"#,
            pod(json!(null)),
        ),
        (r#"{"kind":"Site","apiVersion":"a.b/v2"}"#, json!({"apiVersion": "a.b/v2", "kind": "Site"})),
    ] {
        assert_eq!(
            Object { encoding: Encoding::Json, bytes: text.as_bytes() }.decode(&options),
            Ok(expected)
        );
    }
}

#[test]
fn metadata_alone_takes_the_kind_asked_for() {
    let body = envelope("meta.k8s.io/v1", "PartialObjectMetadata", &message(1, &[text(1, "web")]));
    let pod: Pod = reply(Format::Protobuf, &body).unwrap().object.decode(&samples::pod().options()).unwrap();
    assert_eq!(pod.metadata.name.as_deref(), Some("web"));
}

#[test]
fn headers_hold_the_metadata() {
    let expected = Header {
        name: "web-0".into(),
        namespace: "shop".into(),
        uid: "u-1".into(),
        resource_version: "42".into(),
        generation: 3,
        deleting: true,
        labels: vec![("app".into(), "web".into()), ("tier".into(), "".into())],
        annotations: vec![("note".into(), "a \"}]\\ é\n\\".into())],
        finalizers: vec!["example.com/hold".into()],
        owners: vec![Owner {
            api_version: "batch/v1".into(),
            kind: "Job".into(),
            name: "web".into(),
            uid: "u-0".into(),
            controller: true,
        }],
    };
    for format in FORMATS {
        assert_eq!(samples::pod().object(format).header().as_ref(), Ok(&expected));
        assert_eq!(samples::secret().object(format).header(), Ok(Header::default()));
    }
}

#[test]
fn a_reply_says_whether_it_is_a_status() {
    let is_status = |format, body: &[u8]| reply(format, body).map(|reply| reply.is_status);
    assert_eq!(is_status(Format::Protobuf, &envelope("v1", "Status", &int(6, 404))), Ok(true));
    assert_eq!(is_status(Format::Protobuf, &envelope("v1", "Pod", &[])), Ok(false));
    assert_eq!(is_status(Format::Json, br#"{"kind":"Status","apiVersion":"v1"}"#), Ok(true));
    assert_eq!(is_status(Format::Json, br#"{"kind":"Status","apiVersion":"example.com/v1"}"#), Ok(false));
    assert!(is_status(Format::Json, b"<html>").is_err_and(|error| !error.needs_json()));
    assert!(is_status(Format::Protobuf, &envelope("v9", "Pod", &[])).is_err_and(|error| error.needs_json()));
}

#[test]
fn an_unknown_field_at_any_depth_asks_for_json() {
    let fixed = [varint(999 << 3 | 1), vec![0; 8]].concat();
    for (fields, message) in [
        (int(999, 1), "core.v1.Pod"),
        (message(2, &[message(2, &[message(6, &[fixed])])]), "core.v1.ContainerPort"),
        (message(2, &[entry(32, "cpu", text(999, ""))]), "resource.Quantity"),
    ] {
        let pod = Sample::new("v1", "Pod", &[fields], json!({}));
        let error = pod.object(Format::Protobuf).check().unwrap_err();
        assert_eq!(error, Error::UnknownField { message, number: 999 });
        assert!(error.needs_json());
        assert!(pod.decode::<Value>(Format::Protobuf).is_err(), "the field was dropped");
    }
}
