//! Admission and conversion webhooks.

use std::{convert::Infallible, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use steersman_fake::FakeServer;
use steersman_test::eventually;
use tokio::{net::TcpListener, task::JoinSet};

use crate::support::{Http, JSON, MERGE, crd, on_both};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Version 1 has `spec.size`, which version 2 calls `spec.length`.
async fn answer<B: http_body::Body<Error: std::fmt::Debug>>(
    request: Request<B>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let mut review: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    let mut request = review["request"].take();
    let mut response = match head.uri.path() {
        "/mutate" => {
            let seen =
                json!([request["operation"], request["kind"], request["requestKind"], request["dryRun"]]);
            let patch = json!([{"op": "add", "path": "/spec/seen", "value": seen}]).to_string();
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch), "warnings": ["mind"]})
        }
        "/validate" => {
            let size = request["object"]["spec"]["size"].as_i64();
            json!({"allowed": size.is_some_and(|size| size < 10), "status": {"code": 403, "message": "no"}})
        }
        _ => {
            let wanted = request["desiredAPIVersion"].take();
            let (from, to) =
                if wanted.to_string().contains("/v1") { ("length", "size") } else { ("size", "length") };
            for object in request["objects"].as_array_mut().unwrap() {
                object["apiVersion"] = wanted.clone();
                if let Some(value) = object["spec"].as_object_mut().and_then(|spec| spec.remove(from)) {
                    object["spec"][to] = value;
                }
            }
            json!({"result": {"status": "Success"}, "convertedObjects": request["objects"]})
        }
    };
    response["uid"] = request["uid"].take();
    review["response"] = response;
    Ok(Response::builder().header("content-type", JSON).body(review.to_string().into()).unwrap())
}

/// The client settings for a path, and the task that serves them.
async fn serve() -> (impl Fn(&str) -> Value, JoinSet<()>) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "any provider will do")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, mut task) = (listener.local_addr().unwrap(), JoinSet::new());
    task.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = tls.accept(socket);
            connections.spawn(async move {
                let http = hyper::server::conn::http1::Builder::new();
                http.serve_connection(TokioIo::new(handshake.await.ok()?), hyper::service::service_fn(answer))
                    .await
                    .ok()
            });
        }
    });
    let bundle = BASE64_STANDARD.encode(identity.cert.pem());
    (move |path: &str| json!({"url": format!("https://{address}{path}"), "caBundle": bundle}), task)
}

fn configuration(client: &Value, group: &str, resource: &str, operations: &[&str]) -> Value {
    json!({"metadata": {"name": resource}, "webhooks": [{
        "name": "hook.example.com", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": operations}],
        "objectSelector": {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]},
    }]})
}

#[tokio::test]
async fn webhooks_are_called_over_https_as_the_real_server_calls_them() {
    let (client, _task) = serve().await;
    on_both(async |run| {
        let group = "hooks.example.com";
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let mut rods = crd(group, "Rod", &schema, &json!({}));
        let second = json!({"name": "v2", "served": true, "storage": false, "schema": {"openAPIV3Schema": schema}});
        rods["spec"]["versions"].as_array_mut().unwrap().push(second);
        let webhook = json!({"clientConfig": client("/convert"), "conversionReviewVersions": ["v1"]});
        rods["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        run.http.install(&rods).await;
        let mutating = configuration(&client("/mutate"), group, "rods", &["CREATE", "UPDATE"]);
        run.http.create(&format!("{ADMISSION}/mutatingwebhookconfigurations"), mutating).await;
        let validating = configuration(&client("/validate"), group, "rods", &["*"]);
        run.http.create(&format!("{ADMISSION}/validatingwebhookconfigurations"), validating).await;

        let [v1, v2] = ["v1", "v2"].map(|version| format!("/apis/{group}/{version}/namespaces/default/rods"));
        let rod = |length| json!({"apiVersion": format!("{group}/v2"), "kind": "Rod", "metadata": {"name": "a"}, "spec": {"length": length}});
        let both_act = async || {
            let reply = run.http.send("POST", &format!("{v2}?dryRun=All"), JSON, &rod(10)).await;
            reply.code == 403 && !reply.warnings.is_empty()
        };
        eventually("both webhooks are called", both_act).await.unwrap();
        let refusal = run.step(403, "POST", &v2, JSON, rod(10)).await;
        run.record.push(refusal["message"].clone());
        let created = run.step(201, "POST", &v2, JSON, rod(3)).await;
        assert_eq!(created["spec"]["seen"][0], "CREATE");
        assert_eq!(run.step(200, "GET", &v1, JSON, Value::Null).await["items"][0]["spec"]["size"], 3);
        run.step(200, "PATCH", &format!("{v2}/a"), MERGE, rod(4)).await;
        run.step(403, "DELETE", &format!("{v2}/a"), JSON, Value::Null).await;
        run.step(200, "PATCH", &format!("{v2}/a"), MERGE, json!({"metadata": {"labels": {"exempt": "x"}}})).await;
        run.step(200, "DELETE", &format!("{v2}/a"), JSON, Value::Null).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_routed_webhook_is_called_in_process_and_a_silent_one_follows_its_failure_policy() {
    let server = FakeServer::new();
    let http = Http::fake(&server);
    let client = json!({"service": {"name": "hooks", "namespace": "system", "path": "/validate"}});
    let mut config = configuration(&client, "", "configmaps", &["CREATE"]);
    let configs = format!("{ADMISSION}/validatingwebhookconfigurations");
    http.create(&configs, config.clone()).await;
    let create = async || {
        http.send("POST", "/api/v1/namespaces/default/configmaps", JSON, &json!({"metadata": {"name": "a"}}))
            .await
    };
    assert_eq!(create().await.code, 500);

    server.route_webhooks("https://hooks.system.svc:443/", tower::service_fn(answer));
    assert_eq!(
        create().await.body["message"],
        r#"admission webhook "hook.example.com" denied the request: no"#
    );

    let silent = tower::service_fn(|_| std::future::pending::<Result<Response<Full<Bytes>>, Infallible>>());
    server.route_webhooks("https://hooks.system.svc:443/validate", silent);
    assert_eq!(create().await.code, 500);
    config["webhooks"][0]["failurePolicy"] = "Ignore".into();
    assert_eq!(http.send("PATCH", &format!("{configs}/configmaps"), MERGE, &config).await.code, 200);
    assert_eq!(create().await.code, 201);
}
