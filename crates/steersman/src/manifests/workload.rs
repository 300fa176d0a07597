//! The Deployment, which meets the `restricted` level of Pod Security.

use serde_json::{Value, json};

use super::{Certificates, Plan, Webhooks};

/// For cancelled work to end, events to be sent and the Lease to be released.
const SECONDS_TO_WIND_UP: u64 = 15;

impl Plan<'_> {
    pub(super) fn workload(&self) -> Vec<Value> {
        let usual = if self.webhooks.is_some() && self.elects { 2 } else { 1 };
        let replicas = self.options.replicas.unwrap_or(usual);
        let selector = json!({"matchLabels": self.labels()});
        let spec = json!({
            "replicas": replicas,
            "selector": selector,
            // Without a Lease, the old Pod and the new would both work.
            "strategy": {"type": if self.elects { "RollingUpdate" } else { "Recreate" }},
            "template": {"metadata": {"labels": self.labels()}, "spec": self.pod(&selector)},
        });
        let mut all = vec![self.own("apps/v1", "Deployment", self.name, json!({"spec": spec}))];
        if self.webhooks.is_some() {
            let spec = json!({"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
            all.push(self.own("policy/v1", "PodDisruptionBudget", self.name, json!({"spec": spec})));
        }
        all
    }

    fn pod(&self, selector: &Value) -> Value {
        let (mut volumes, mut mounts) =
            (vec![json!({"name": "tmp", "emptyDir": {}})], vec![json!({"name": "tmp", "mountPath": "/tmp"})]);
        if let Some(Webhooks { site, certificates: Certificates::Mounted { folder, chain, key }, .. }) =
            &self.webhooks
        {
            let items = json!([{"key": "tls.crt", "path": chain}, {"key": "tls.key", "path": key}]);
            volumes.push(
                json!({"name": "webhook-cert", "secret": {"secretName": site.secret(), "items": items}}),
            );
            mounts.push(json!({"name": "webhook-cert", "mountPath": folder, "readOnly": true}));
        }
        json!({
            "containers": [self.container(&mounts)],
            // A Service's variables could be taken for the program's own settings.
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "serviceAccountName": self.name,
            "terminationGracePeriodSeconds": self.shutdown.as_secs().saturating_add(SECONDS_TO_WIND_UP),
            "topologySpreadConstraints": [{
                "labelSelector": selector,
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
            }],
            "volumes": volumes,
        })
    }

    fn container(&self, mounts: &[Value]) -> Value {
        let ports = [
            ("probes", self.probe_port),
            ("metrics", self.metrics_port),
            ("webhooks", self.webhooks.as_ref().map(|webhooks| webhooks.port)),
        ];
        let ports = ports.map(|(name, port)| port.map(|port| json!({"name": name, "containerPort": port})));
        // A check has 5 s to answer.
        let probe = |path, period| {
            let get = json!({"path": path, "port": "probes"});
            self.probe_port.map(|_| json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 6}))
        };
        // The kubelet expands `$(NAME)`, and turns `$$` into `$`.
        let args: Vec<_> = self.args.iter().map(|arg| arg.replace('$', "$$")).collect();
        let own = json!([{"name": "WATCH_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]);
        json!({
            "name": "operator",
            // A bare name would be pulled from a public registry, and run with the operator's rights.
            "image": self.options.image.clone().unwrap_or_else(|| format!("localhost/{}:dev", self.name)),
            "args": args,
            "env": self.options.single_namespace.then_some(own),
            "ports": ports,
            "livenessProbe": probe("/healthz", 20),
            "readinessProbe": probe("/readyz", 5),
            // No limit: the cache grows with the cluster, and a guess would end in a crash loop.
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
            },
            "volumeMounts": mounts,
        })
    }
}
