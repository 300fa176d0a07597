//! Reviews that are sent straight to the webhook server.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    core::v1::{ConfigMap, Pod},
};
use serde_json::{Value, json};
use steersman::{
    prelude::*,
    webhook::{Authenticator, Identity, Token},
};
use steersman_test::{ControlPlane, WebhookHost};

use super::{configure, creation, metric, post, send, stamp};
use crate::support::Result;

async fn start(operator: Operator, more: &[&str]) -> Result<(Manager, WebhookHost)> {
    let (client, host) = (Client::new(ControlPlane::shared().await?.config())?, WebhookHost::new()?);
    Ok((configure(operator, &client, &host, more)?.start().await?, host))
}

#[tokio::test]
async fn defaulter_drops_fields() -> Result {
    async fn default(mut pod: Pod, _: Admission) -> Result<Pod> {
        if let Some(spec) = pod.spec.as_mut().filter(|spec| spec.hostname.is_some()) {
            spec.containers[1].working_dir = Some("/srv".into());
            spec.hostname = None;
        }
        Ok(pod)
    }
    let (_manager, host) =
        start(Operator::new("a").webhook(Webhook::defaulting(kind::<Pod>(), default)), &[]).await?;
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod", "future": true,
        "metadata": {"name": "a", "creationTimestamp": null, "managedFields": [{"manager": "m"}]},
        "spec": {
            "hostname": "h", "future": {"big": 18446744073709551615u64},
            "containers": [{"name": "a", "future": 1}, {"name": "b", "future": 2, "resources": {}}],
        },
    });
    let (_, answer) = post(host.config()?, "/mutate--v1-pod", creation(pod.clone())).await?;
    assert_eq!(answer["response"]["patchType"], "JSONPatch");
    let patch: Value =
        serde_json::from_slice(&BASE64_STANDARD.decode(answer["response"]["patch"].as_str().unwrap())?)?;
    let expected = json!([
        {"op": "add", "path": "/spec/containers/1/workingDir", "value": "/srv"},
        {"op": "remove", "path": "/spec/hostname"},
    ]);
    assert_eq!(patch, expected);

    pod["spec"]["hostname"] = Value::Null;
    let (_, answer) = post(host.config()?, "/mutate--v1-pod", creation(pod)).await?;
    assert_eq!(answer["response"], json!({"uid": "u1", "allowed": true}));
    Ok(())
}

#[tokio::test]
async fn malformed_reviews_get_an_answer_and_the_server_goes_on() -> Result {
    let webhook = Webhook::defaulting(kind::<ConfigMap>(), stamp).path("/malformed");
    let (_manager, host) = start(Operator::new("a").webhook(webhook), &["--enable-http2"]).await?;
    let good = creation(json!({"metadata": {"name": "a"}}));
    let with = |pointer: &str, value: Value| {
        let mut review = good.clone();
        *review.pointer_mut(pointer).unwrap() = value;
        review.to_string()
    };
    let cases = [
        (String::new(), "not a review"),
        ("{\"apiVersion\":".into(), "not a review"),
        ("[".repeat(100_000), "not a review"),
        (with("/request", Value::Null), "not a review"),
        (with("/request/operation", "hunter2".into()), "not a review"),
        (with("/apiVersion", "admission.k8s.io/v2".into()), "apiVersion"),
        (with("/request/object", Value::Null), "no object"),
        (creation(json!({"immutable": "hunter2"})).to_string(), "immutable"),
        (with("/request/object", json!([1])), "cannot read the object"),
    ];
    for (body, said) in &cases {
        let (http, answer) = post(host.config()?, "/malformed", body).await?;
        let response = &answer["response"];
        assert_eq!(
            (http, &response["allowed"], &response["status"]["code"]),
            (200, &json!(false), &json!(400))
        );
        assert!(response["status"]["message"].as_str().unwrap().contains(said), "{answer}");
        assert!(!answer.to_string().contains("hunter2"), "{answer}");
    }
    let code = async |request: http::request::Builder, body: Vec<u8>| {
        send(host.config()?, request.body(body)?)
            .await
            .map(|(_, answer)| answer["response"]["status"]["code"].clone())
    };
    let typed = |media| http::Request::post("/malformed").header("content-type", media);
    assert_eq!(code(typed("text/plain"), good.to_string().into()).await?, 400);
    let announced = typed("application/json").header("content-length", (7 << 20) + 1);
    assert_eq!(code(announced, Vec::new()).await?, 413);
    assert_eq!(post(host.config()?, "/other", &good).await?.0, 404);

    let (_, answer) =
        post(host.config()?, "/malformed", with("/apiVersion", "admission.k8s.io/v1beta1".into())).await?;
    assert_eq!(
        (&answer["apiVersion"], &answer["response"]["allowed"]),
        (&json!("admission.k8s.io/v1beta1"), &json!(true))
    );
    let (_, answer) = post(host.config()?, "/malformed", with("/request/operation", "DELETE".into())).await?;
    assert_eq!(answer["response"], json!({"uid": "u1", "allowed": true}));

    let sent = (cases.len() + 4) as f64;
    assert_eq!(metric(r#"controller_runtime_webhook_requests_total{webhook="/malformed",code="200"}"#), sent);
    assert_eq!(metric(r#"controller_runtime_webhook_latency_seconds_count{webhook="/malformed"}"#), sent);
    assert_eq!(metric(r#"controller_runtime_webhook_requests_in_flight{webhook="/malformed"}"#), 0.0);
    assert_eq!(metric(r#"steersman_webhook_refusals_total{webhook="/malformed",code="413"}"#), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_client_ca_keeps_others_out() -> Result {
    let (plane, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let ca = BASE64_STANDARD.encode(&plane.config().root_cert.unwrap()[0]);
    let file = folder.path().join("ca.crt");
    std::fs::write(&file, format!("-----BEGIN CERTIFICATE-----\n{ca}\n-----END CERTIFICATE-----\n"))?;
    let operator = Operator::new("a").webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp));
    let (_manager, host) = start(operator, &[&format!("--webhook-client-ca={}", file.display())]).await?;
    let mut config = host.config()?;
    assert!(post(config.clone(), "/mutate--v1-configmap", creation(json!({}))).await.is_err());
    config.auth_info = plane.user("caller", &[])?.auth_info;
    assert_eq!(
        post(config, "/mutate--v1-configmap", creation(json!({}))).await?.1["response"]["allowed"],
        true
    );
    Ok(())
}

async fn authenticate(token: Token, _: Client) -> Result<Option<Identity>> {
    anyhow::ensure!(token.secret() != "breaks", "cannot look up {} ({token:?})", token.secret());
    let user =
        UserInfo { username: Some("kim".into()), groups: Some(vec!["shop".into()]), ..Default::default() };
    Ok((token.secret() == "open-sesame").then(|| user.into()))
}

#[tokio::test]
async fn the_server_authenticates_through_a_token_review() -> Result {
    let operator = Operator::new("a").webhook(Authenticator::new("/authenticate", authenticate));
    let (_manager, host) = start(operator, &[]).await?;
    let (mut config, file) = (host.config()?, host.cert_dir().join("kubeconfig"));
    config.cluster_url = format!("{}/authenticate", host.url()).parse()?;
    ControlPlane::shared().await?.write_kubeconfig(&config, &file)?;
    let flag = format!("--authentication-token-webhook-config-file={}", file.display());
    let plane = ControlPlane::builder().apiserver_arg(flag).start().await?;
    let who = async |token: &str| {
        let mut config = plane.config();
        config.auth_info = kube::config::AuthInfo { token: Some(token.into()), ..Default::default() };
        let reviews = kube::Api::<SelfSubjectReview>::all(config.try_into().unwrap());
        reviews.create(&Default::default(), &Default::default()).await
    };
    let user = who("open-sesame").await?.status.unwrap().user_info.unwrap();
    assert_eq!((user.username.unwrap(), &*user.groups.unwrap()[0]), ("kim".into(), "shop"));
    assert!(matches!(who("guess").await, Err(kube::Error::Api(status)) if status.code == 401));

    for (token, http, error) in [("", 200, "the token is empty"), ("breaks", 500, "cannot look up <token>")] {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "spec": {"token": token}});
        let (code, answer) = post(host.config()?, "/authenticate", review).await?;
        assert_eq!((code, &answer["status"]["authenticated"]), (http, &json!(false)));
        assert!(answer["status"]["error"].as_str().unwrap().starts_with(error), "{answer}");
    }
    Ok(())
}
