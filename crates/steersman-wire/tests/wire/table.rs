//! What the table says about kinds and fields.

use steersman_wire::{FieldInfo, Schema, Shape};

fn field(api_version: &str, kind: &str, path: &str) -> FieldInfo {
    let mut schema = Schema::of(api_version, kind);
    let fields =
        path.split('.').map(|name| schema.unwrap().field(name).inspect(|field| schema = field.message));
    fields.fold(None, |_, field| field).unwrap()
}

#[test]
fn built_in_kinds_are_known_and_others_are_not() {
    for (api_version, kind, known) in [
        ("events.k8s.io/v1", "Event", true),
        ("apiregistration.k8s.io/v1", "APIService", true),
        ("meta.k8s.io/v1", "PartialObjectMetadataList", true),
        ("storagemigration.k8s.io/v1alpha1", "StorageVersionMigration", true),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", false),
        ("example.com/v1", "Pod", false),
    ] {
        assert_eq!(Schema::of(api_version, kind).is_some(), known, "{kind}");
    }
}

#[test]
fn list_keys_prefer_those_of_server_side_apply() {
    assert_eq!(field("v1", "Service", "spec.ports").list_keys, ["port", "protocol"]);
    assert_eq!(field("v1", "Pod", "spec.ephemeralContainers.env").list_keys, ["name"]);
    assert_eq!(field("v1", "Pod", "metadata.ownerReferences").list_keys, ["uid"]);
    assert!(field("v1", "Pod", "spec.tolerations").list_keys.is_empty());
}

#[test]
fn fields_are_described_as_json_has_them() {
    let replicas = field("apps/v1", "Deployment", "spec.replicas");
    assert!(replicas.pointer && replicas.omit_empty);
    let name = field("v1", "Pod", "spec.volumes.name");
    assert!(!name.pointer && !name.omit_empty);
    let limits = field("v1", "Pod", "spec.containers.resources.limits");
    assert_eq!((limits.shape, limits.message), (Shape::Map, None));
    assert_eq!(field("v1", "APIResourceList", "resources.verbs").shape, Shape::List);
    assert!(field("resource.k8s.io/v1", "ResourceSlice", "spec.devices.attributes.int").pointer);
    assert_eq!(Schema::of("v1", "Pod").unwrap().field("nodeName"), None);
}
