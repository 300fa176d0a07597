//! The seeded sets of objects that subjects are measured on.

mod pod;
mod random;

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value, json};

use self::random::{Random, suffix};

pub const NAMESPACES: usize = 50;
const REPLICAS_PER_WORKLOAD: usize = 100;
const API_VERSION: &str = "bench.example.com/v1";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    /// Pods in workloads of 100.
    Replicas,
    /// Pods with no owner, no two from one template.
    Distinct,
    /// Widgets with random values.
    Custom,
    /// Owners that have no ConfigMap or status yet.
    Owners,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Population {
    pub shape: Shape,
    pub size: usize,
    pub seed: u64,
}

pub struct Object {
    pub body: Value,
    pub status: Option<Value>,
}

pub fn namespace(index: usize) -> String {
    format!("team-{:02}", index % NAMESPACES)
}

impl Population {
    pub fn name(self) -> &'static str {
        match self.shape {
            Shape::Replicas => "replicas",
            Shape::Distinct => "distinct",
            Shape::Custom => "custom",
            Shape::Owners => "owners",
        }
    }

    pub fn workload(self) -> &'static str {
        match self.shape {
            Shape::Replicas | Shape::Distinct => "pods",
            Shape::Custom => "widgets",
            Shape::Owners => "converge",
        }
    }

    /// The field managers of the object and of its status.
    pub fn managers(self) -> [&'static str; 2] {
        match self.shape {
            Shape::Replicas | Shape::Distinct => ["kube-controller-manager", "kubelet"],
            Shape::Custom | Shape::Owners => ["kubectl-create", "widget-operator"],
        }
    }

    /// The URL path of its objects, in one namespace or in all.
    pub fn collection(self, namespace: Option<&str>) -> String {
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        match self.shape {
            Shape::Replicas | Shape::Distinct => format!("/api/v1{scope}/pods"),
            Shape::Custom => format!("/apis/{API_VERSION}{scope}/widgets"),
            Shape::Owners => format!("/apis/{API_VERSION}{scope}/owners"),
        }
    }

    /// In the shuffled order in which they are created.
    pub fn objects(self) -> impl Iterator<Item = Object> {
        let mut order: Vec<_> = (0..self.size).collect();
        fastrand::Rng::with_seed(self.seed).shuffle(&mut order);
        order.into_iter().map(move |index| self.object(index))
    }

    /// Changes with the seed or the generator, so that stale data is not reused.
    pub fn fingerprint(self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.objects().take(20).for_each(|object| (object.body, object.status).hash(&mut hasher));
        hasher.finish()
    }

    fn object(self, index: usize) -> Object {
        let mut own = Random::new(self.seed, 0, index);
        let from_template =
            |template, owned, own| pod::pod(Random::new(self.seed, 1, template), template, owned, own, index);
        match self.shape {
            Shape::Replicas => from_template(index / REPLICAS_PER_WORKLOAD, true, own),
            Shape::Distinct => from_template(index, false, own),
            Shape::Custom => widget(&mut own, index),
            Shape::Owners => {
                let metadata = json!({"namespace": namespace(index), "name": format!("owner-{index}")});
                let spec = json!({"message": own.letters(32)});
                Object {
                    body: json!({"apiVersion": API_VERSION, "kind": "Owner", "metadata": metadata, "spec": spec}),
                    status: None,
                }
            }
        }
    }
}

fn widget(random: &mut Random, index: usize) -> Object {
    let settings: Map<_, _> = ["cache", "database", "queue", "region", "token"]
        .into_iter()
        .map(|key| (key.into(), random.letters(20).into()))
        .collect();
    let body = json!({
        "apiVersion": API_VERSION,
        "kind": "Widget",
        "metadata": {
            "namespace": namespace(index),
            "name": format!("{}-{}", random.word(), suffix(index)),
            "labels": {"app": random.word(), "tier": random.word()},
        },
        "spec": {
            "image": format!("registry.example.com/{}:{}", random.word(), random.hex(12)),
            "replicas": random.number(1..20),
            "hosts": [format!("{}.example.com", random.letters(12)), format!("{}.example.com", random.letters(12))],
            "settings": settings,
        },
    });
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Deployed",
        "message": format!("revision {} is serving", random.hex(16)),
        "lastTransitionTime": random.times()[0],
    });
    Object { body, status: Some(json!({"phase": "Running", "conditions": [ready]})) }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn different(shape: Shape, pointer: &str) -> usize {
        let objects = Population { shape, size: 300, seed: 1 }.objects();
        objects.filter_map(|object| object.body.pointer(pointer).cloned()).collect::<HashSet<_>>().len()
    }

    #[test]
    fn replicas_share_templates_and_distinct_pods_do_not() {
        assert_eq!(different(Shape::Replicas, "/metadata/name"), 300);
        assert_eq!(different(Shape::Replicas, "/metadata/ownerReferences"), 3);
        assert_eq!(different(Shape::Replicas, "/spec/containers/0/env"), 3);
        assert_eq!(different(Shape::Distinct, "/metadata/ownerReferences"), 0);
        assert_eq!(different(Shape::Distinct, "/spec/containers/0/env"), 300);
    }

    #[test]
    fn the_seed_decides_the_objects() {
        let [a, b, c] =
            [1, 1, 2].map(|seed| Population { shape: Shape::Custom, size: 50, seed }.fingerprint());
        assert!(a == b && a != c);
    }
}
