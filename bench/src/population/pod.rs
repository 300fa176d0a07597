//! Running Pods, as a ReplicaSet, the admission plugins and a kubelet leave them.

use serde_json::{Value, json};

use super::{
    Object, namespace,
    random::{Random, suffix},
};

/// `shared` decides all that replicas of template number `template` have in common, and `own` the rest.
pub fn pod(mut shared: Random, template: usize, owned: bool, mut own: Random, index: usize) -> Object {
    let (app, hash) = (format!("{}-{}", shared.word(), shared.word()), shared.letters(10));
    let mut metadata = json!({
        "namespace": namespace(template),
        "name": format!("{app}-{hash}-{}", suffix(index)),
        "labels": {
            "app.kubernetes.io/name": app,
            "app.kubernetes.io/version": format!("{}.{}.{}", shared.number(1..9), shared.number(0..40), shared.number(0..9)),
            "team": shared.word(),
            "pod-template-hash": hash,
        },
        "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090", "checksum/config": shared.hex(64)},
    });
    if owned {
        metadata["generateName"] = format!("{app}-{hash}-").into();
        metadata["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"), "uid": shared.uid(),
            "controller": true, "blockOwnerDeletion": true,
        }]);
    }

    let (volume, node, times) =
        (format!("kube-api-access-{}", own.letters(5)), own.number(0..500), own.times());
    let mount = json!({"name": volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true});
    let count = [1, 1, 2, 2, 3][shared.number(0..5)];
    let (containers, statuses): (Vec<_>, Vec<_>) = ["app", "proxy", "logs"][..count]
        .iter()
        .map(|name| {
            let container = container(&mut shared, name, &mount);
            let status = container_status(&mut shared, &mut own, &container, &times[1]);
            (container, status)
        })
        .unzip();
    let spec = json!({
        "nodeName": format!("worker-{node}.eu-west-1.example.com"),
        "serviceAccountName": app,
        "containers": containers,
        "volumes": [{"name": volume, "projected": {"sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ]}}],
    });

    let conditions = [
        ("PodReadyToStartContainers", 1),
        ("Initialized", 0),
        ("Ready", 1),
        ("ContainersReady", 1),
        ("PodScheduled", 0),
    ]
    .map(|(name, time)| json!({"type": name, "status": "True", "lastTransitionTime": times[time]}));
    let host_ip = format!("10.0.{}.{}", node / 250, node % 250 + 1);
    let pod_ip = format!("10.{}.{}.{}", 64 + node / 250, node % 250, own.number(2..255));
    let status = json!({
        "phase": "Running", "startTime": times[0], "conditions": conditions, "containerStatuses": statuses,
        "hostIP": host_ip, "hostIPs": [{"ip": host_ip}], "podIP": pod_ip, "podIPs": [{"ip": pod_ip}],
    });
    Object {
        body: json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        status: Some(status),
    }
}

fn container(random: &mut Random, name: &str, mount: &Value) -> Value {
    let main = name == "app";
    let mut env: Vec<_> = (0..random.number(if main { 4..9 } else { 2..4 }))
        .map(|n| {
            let setting = ["URL", "HOST", "TOPIC", "BUCKET", "REGION", "POOL", "MODE", "KEY"][n];
            let name = format!("{}_{setting}", random.word().to_uppercase());
            json!({"name": name, "value": format!("{}-{}", random.word(), random.letters(10))})
        })
        .collect();
    env.push(json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}));
    let mut container = json!({
        "name": name,
        "image": format!("registry.example.com/{}/{}:{}", random.word(), random.word(), random.hex(8)),
        "env": env,
        "resources": {
            "requests": {"cpu": format!("{}m", random.number(1..20) * 50), "memory": random.pick(&["64Mi", "128Mi", "256Mi"])},
            "limits": {"memory": random.pick(&["512Mi", "1Gi", "2Gi"])},
        },
        "volumeMounts": [mount],
    });
    if main {
        container["ports"] = json!([{"name": "http", "containerPort": random.number(3000..9999)}]);
        for (probe, paths) in
            [("livenessProbe", ["/healthz", "/live"]), ("readinessProbe", ["/readyz", "/ready"])]
        {
            container[probe] = json!({"httpGet": {"path": random.pick(&paths), "port": "http"}, "periodSeconds": random.number(5..30)});
        }
    }
    container
}

fn container_status(shared: &mut Random, own: &mut Random, container: &Value, started: &str) -> Value {
    let repository =
        container["image"].as_str().and_then(|image| image.split(':').next()).unwrap_or_default();
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": format!("{repository}@sha256:{}", shared.hex(64)),
        "containerID": format!("containerd://{}", own.hex(64)),
        "ready": true,
        "started": true,
        "restartCount": own.number(0..20) / 19,
        "state": {"running": {"startedAt": started}},
    })
}
