//! What is worked out, and refused, offline.

use std::time::Duration;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use serde_json::json;
use steersman::{Reason, prelude::*, webhook::Operation};
use steersman_test::{ControlPlane, WebhookHost};

use super::{configure, cronjob::example, stamp};
use crate::support::{Result, Widget};

async fn allow<V>(_: V, _: Admission) -> Result {
    Ok(())
}

#[test]
fn configurations_and_rights_follow_from_the_declarations() -> Result {
    let operator =
        example::operator().webhook(Webhook::validating(kind::<Deployment>(), allow).ignore_failures());
    let made = operator.webhook_configurations(&operator.webhook_site("ops"))?;
    let service =
        |path| json!({"service": {"name": "cronjob-webhook", "namespace": "ops", "path": path, "port": 443}});

    let defaulter = &json!(made.mutating)["webhooks"][0];
    assert_eq!(defaulter["clientConfig"], service("/mutate-batch-tutorial-example-com-v1-cronjob"));
    assert_eq!(
        (&defaulter["failurePolicy"], &defaulter["namespaceSelector"]),
        (&json!("Fail"), &json!(null))
    );
    let built_in = json!({
        "name": "validate-apps-v1-deployment.cronjob.ops",
        "admissionReviewVersions": ["v1"],
        "clientConfig": service("/validate-apps-v1-deployment"),
        "failurePolicy": "Ignore",
        "namespaceSelector": {"matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["ops"]},
        ]},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]}],
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 10,
    });
    assert_eq!(json!(made.validating)["webhooks"][1], built_in);
    let conversion = json!(made.conversions["cronjobs.batch.tutorial.example.com"]);
    assert_eq!(conversion["webhook"]["clientConfig"], service("/convert"));

    let grants: Vec<_> =
        made.self_managed.iter().map(|g| json!([g.resource, g.namespace, g.names])).collect();
    let expected = json!([
        ["secrets", "ops", ["cronjob-webhook-cert"]],
        ["mutatingwebhookconfigurations", null, ["cronjob.ops"]],
        ["validatingwebhookconfigurations", null, ["cronjob.ops"]],
        ["customresourcedefinitions", null, ["cronjobs.batch.tutorial.example.com"]],
    ]);
    assert_eq!(json!(grants), expected);

    let plain = Operator::new("plain");
    let none = plain.webhook_configurations(&plain.webhook_site("ops"))?;
    assert!(none.mutating.is_none() && none.validating.is_none() && none.self_managed.is_empty());
    Ok(())
}

#[test]
fn declarations_that_cannot_work_are_refused() -> Result {
    let new = || Operator::new("a");
    let maps = || Webhook::defaulting(kind::<ConfigMap>(), stamp);
    let hub = || Conversion::hub(kind::<example::api::v1::CronJob>());
    let stranger = hub().spoke(
        kind::<Widget>(),
        |_| -> Result<_> { anyhow::bail!("") },
        |_| -> Result<Widget> { anyhow::bail!("") },
    );
    let cases = [
        (new().webhook(maps()).webhook(maps()), "/mutate--v1-configmap is taken"),
        (new().webhook(maps().path("/convert")), "is taken"),
        (new().webhook(maps().path("no-slash")), "not a lower-case path"),
        (new().webhook(maps().path("/a/../b?c")), "not a lower-case path"),
        (new().webhook(maps().operations([Operation::Delete])), "cannot default a deletion"),
        (new().webhook(maps().timeout(Duration::from_secs(31))), "from 1 to 30"),
        (new().webhook(Webhook::defaulting(kind::<ConfigMap>().field("a", "b"), stamp)), "only_if"),
        (new().webhook(Webhook::validating("TFJob.v1.kubeflow.org".parse()?, allow::<Dynamic>)), "plural"),
        (new().defines(example::api::crd()).webhook(hub()), "lacks a spoke for CronJob.v2"),
        (new().webhook(hub()).webhook(hub()), "declared twice"),
        (new().webhook(stranger), "another kind"),
    ];
    for (operator, said) in cases {
        let error = operator.webhook_configurations(&operator.webhook_site("ops")).unwrap_err();
        assert!(error.reason() == Reason::Usage && error.to_string().contains(said), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn missing_files_stop_the_start_unless_webhooks_are_off() -> Result {
    let (client, host) = (Client::new(ControlPlane::shared().await?.config())?, WebhookHost::new()?);
    let start = async |flag: &str| {
        let operator = Operator::new("a").webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp));
        anyhow::Ok(
            configure(operator, &client, &host, &["--webhook-cert-name=absent.crt", flag])?.start().await?,
        )
    };
    let error = start("--enable-webhooks=true").await.err().unwrap().to_string();
    assert!(error.contains("absent.crt") && error.contains("--webhook-certs=self-managed"), "{error}");
    for flag in ["--enable-webhooks=false", "--webhook-port=-1"] {
        assert_eq!(start(flag).await?.address("webhooks"), None);
    }
    assert!(start("--webhook-port=70000").await.err().unwrap().to_string().contains("--webhook-port"));
    Ok(())
}
