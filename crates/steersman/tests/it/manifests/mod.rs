//! Printed manifests: the rights in them, their forms, and operators that run with nothing else.

mod args;
mod files;
mod installed;
mod rights;

use std::{ffi::OsStr, path::Path, process::Stdio};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use serde_json::Value;
use steersman::{Access, Manifests, prelude::*, schema::Crd};
use steersman_test::ControlPlane;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::{Result, pairs};

/// Text that YAML, Helm or the kubelet could take for something else.
const AWKWARD: &str = "{{ .Release.Name }} {{{x}}} <no value> $(HOME) $$ \"é\" \\n\u{2028}\n---\n# a: b ";

mod v1 {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "install.example.com", version = "v1", kind = "Shop", namespaced, status = "ShopStatus")]
    pub struct ShopSpec {
        #[serde(default)]
        #[schemars(description = AWKWARD)]
        pub motto: String,
        #[schemars(extend("enum" = ["on", "y", "No", "~", "0644", "1_000", "1e3", "0x1f", "1:30", "2027-01-02", "<<", "=", ""]))]
        pub mode: Option<String>,
    }

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    pub struct ShopStatus {
        pub open: Option<bool>,
    }
}

mod v2 {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "install.example.com", version = "v2", kind = "Shop", namespaced)]
    pub struct ShopSpec {
        pub slogan: String,
    }
}

async fn idle<V>(_: Obj<V>, _: Ctx) -> Result<Action> {
    Ok(Action::Done)
}

async fn open(shop: Obj<v1::Shop>, cx: Ctx) -> Result<Action> {
    let key = cx.get_opt::<Secret>(shop.sibling("key")).await?;
    let sign = ConfigMap {
        metadata: shop.child("sign"),
        data: pairs([("motto", &shop.spec.motto)]),
        ..Default::default()
    };
    cx.apply_owned(&shop, sign).await?;
    cx.edit_status(&shop, |status| status.open = Some(key.is_some())).await?;
    cx.event(&shop, Event::normal("Seen", "looked at the shop"));
    Ok(Action::Done)
}

async fn close(shop: Obj<v1::Shop>, cx: Ctx) -> Result<Action> {
    cx.of(kind::<ConfigMap>()).delete(shop.sibling(&format!("{}-sign", shop.name()))).await?;
    Ok(Action::Done)
}

/// One of every declaration.
fn shops() -> Operator {
    let default = async |mut shop: v1::Shop, _: Admission| {
        shop.spec.mode.get_or_insert("on".into());
        anyhow::Ok(shop)
    };
    let validate = async |shop: v1::Shop, cx: Admission| {
        if shop.spec.motto.is_empty() {
            cx.invalid("spec.motto", "must say something");
        }
        anyhow::Ok(())
    };
    let conversion = Conversion::hub(kind::<v1::Shop>()).spoke(
        kind::<v2::Shop>(),
        |shop: v2::Shop| v1::Shop::new("", v1::ShopSpec { motto: shop.spec.slogan, mode: None }),
        |shop: v1::Shop| v2::Shop::new("", v2::ShopSpec { slogan: shop.spec.motto }),
    );
    let controller = Controller::new("installed-shop", kind::<v1::Shop>(), open)
        .owns(kind::<ConfigMap>())
        .follows(kind::<Secret>().namespaces(steersman::Namespaces::named(["default"])))
        .finalizer("install.example.com/sign", close)
        .permits(Access::to(kind::<Pod>()).subresource("eviction"), ["create"]);
    Operator::new("shops")
        .defines(Crd::of::<v1::Shop>().version::<v2::Shop>())
        .controller(controller)
        .webhook(Webhook::defaulting(kind::<v1::Shop>(), default))
        .webhook(Webhook::validating(kind::<v1::Shop>(), validate))
        .webhook(conversion)
}

fn object<'a>(manifests: &'a Manifests, kind: &str) -> &'a Value {
    manifests.objects().iter().find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
}

fn pod(manifests: &Manifests) -> &Value {
    &object(manifests, "Deployment")["spec"]["template"]["spec"]
}

fn pod_args(manifests: &Manifests) -> Vec<String> {
    serde_json::from_value(pod(manifests)["containers"][0]["args"].clone()).unwrap()
}

/// Runs a program on the test's cluster, and returns what it printed.
async fn run(
    plane: &ControlPlane,
    program: &Path,
    args: &[&dyn AsRef<OsStr>],
    input: &str,
) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut command = Command::new(program);
    command.args(args).env_clear().env("HOME", home.path()).env("KUBECONFIG", plane.kubeconfig());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    child.stdin.take().unwrap().write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

async fn kubectl_apply(plane: &ControlPlane, manifests: &Manifests) -> Result<String> {
    run(plane, &plane.program("kubectl")?, &[&"apply", &"-f", &"-"], &manifests.files()["install.yaml"]).await
}
