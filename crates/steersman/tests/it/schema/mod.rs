//! Generated CRDs, judged by the real API server.

/// Declares a namespaced kind in the tests' group, with the derives that every spec needs.
macro_rules! resource {
    ($schema:ident, $kind:literal, $version:literal, $spec:item) => {
        #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, $schema)]
        #[kube(group = "schemas.example.com", version = $version, kind = $kind, namespaced)]
        $spec
    };
}

mod breaking;
mod cronjob;
mod markers;
mod shapes;
mod unfit;
mod versions;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use steersman_test::ControlPlane;

/// The server's answer: the object, or why it is invalid.
type Verdict = Result<Value, String>;

/// One installed version of a CRD, in a namespace of its own.
struct Served {
    api: Api<DynamicObject>,
    resource: ApiResource,
}

impl Served {
    async fn install(crd: CustomResourceDefinition, version: &str) -> Self {
        let resource = ApiResource {
            api_version: format!("{}/{version}", crd.spec.group),
            group: crd.spec.group.clone(),
            version: version.into(),
            kind: crd.spec.names.kind.clone(),
            plural: crd.spec.names.plural.clone(),
        };
        let plane = ControlPlane::shared().await.unwrap();
        plane.install_crds([crd]).await.unwrap();
        let namespace = plane.namespace("schema").await.unwrap();
        Self {
            api: Api::namespaced_with(plane.config().try_into().unwrap(), &namespace, &resource),
            resource,
        }
    }

    fn object(&self, name: &str, body: Value) -> DynamicObject {
        DynamicObject::new(name, &self.resource).data(body)
    }

    /// A dry run of creating an object with this spec.
    async fn create(&self, spec: &Value) -> Verdict {
        let params = PostParams { dry_run: true, ..Default::default() };
        verdict(self.api.create(&params, &self.object("trial", json!({ "spec": spec }))).await)
    }

    /// Unlike a create, an apply refuses unknown fields and misplaced nulls instead of pruning them.
    async fn apply(&self, manager: &str, name: &str, spec: &Value) -> Verdict {
        let patch = Patch::Apply(self.object(name, json!({ "spec": spec })));
        verdict(self.api.patch(name, &PatchParams::apply(manager), &patch).await)
    }

    /// A dry run of setting the status of an object that exists.
    async fn set_status(&self, name: &str, status: &Value) -> Verdict {
        let patch = Patch::Merge(json!({ "status": status }));
        verdict(self.api.patch_status(name, &PatchParams::default().dry_run(), &patch).await)
    }

    /// The server takes each spec whole, and takes it again after a trip through `S`.
    async fn accepts<S: Serialize + DeserializeOwned>(&self, specs: &[Value]) {
        for spec in specs {
            let stored = self.create(spec).await.map_err(|why| format!("{spec} was refused: {why}")).unwrap();
            let decoded: S = serde_json::from_value(stored["spec"].clone()).unwrap();
            let applied = self.apply("test", "round-trip", &json!(decoded)).await.unwrap();
            for copy in [&stored["spec"], &applied["spec"]] {
                assert!(includes(copy, spec), "{spec} became {copy}");
            }
        }
    }

    /// The server refuses each spec, with a message that has the given text.
    async fn refuses(&self, cases: &[(Value, &str)]) {
        for (spec, expected) in cases {
            let why = self.create(spec).await.expect_err(&spec.to_string());
            assert!(why.contains(expected), "{spec} was refused for another reason than {expected}: {why}");
        }
    }
}

fn verdict(reply: kube::Result<DynamicObject>) -> Verdict {
    match reply {
        Err(kube::Error::Api(status)) if matches!(status.code, 409 | 422) => Err(status.message),
        reply => Ok(reply.unwrap().data),
    }
}

/// Whether `whole` has everything in `part`. A quantity may have turned from a number into a string.
fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => whole.is_object() && fields.iter().all(|(k, v)| includes(&whole[k], v)),
        (_, Value::Array(items)) => items.iter().enumerate().all(|(i, item)| includes(&whole[i], item)),
        (Value::String(text), Value::Number(number)) => *text == number.to_string(),
        _ => whole == part,
    }
}

/// The schema of a version, by its position.
fn schema_of(crd: &CustomResourceDefinition, index: usize) -> Value {
    json!(crd.spec.versions[index].schema)["openAPIV3Schema"].take()
}
