//! Fixed scripts, run on both servers.

use serde_json::{Value, json};
use steersman_test::eventually;

use crate::support::{APPLY, CRDS, Http, JSON, MERGE, crd, on_both};

fn open_schema() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[tokio::test]
async fn fake_differs_from_server() {
    on_both(async |run| {
        run.http.namespace("script").await;
        run.http.install(&crd("script.example.com", "Gear", &open_schema(), &json!({"status": {}}))).await;
        let gears = "/apis/script.example.com/v1/namespaces/script/gears";
        let gear = |size| {
            json!({
                "apiVersion": "script.example.com/v1", "kind": "Gear", "metadata": {"name": "a"},
                "spec": {"size": size}, "status": {"size": size},
            })
        };
        let (item, status) = (format!("{gears}/a"), format!("{gears}/a/status"));

        let created = run.step(201, "POST", gears, JSON, gear(1)).await;
        assert!(created["metadata"]["creationTimestamp"].is_string() && created["status"].is_null());
        let reported = run.step(200, "PATCH", &status, MERGE, gear(2)).await;
        assert_eq!((&reported["metadata"]["generation"], &reported["spec"]), (&json!(1), &created["spec"]));
        let resized = run.step(200, "PATCH", &item, MERGE, gear(3)).await;
        assert_eq!(
            (&resized["metadata"]["generation"], &resized["status"]),
            (&json!(2), &reported["status"])
        );
        run.step(409, "PUT", &item, JSON, created).await;

        let refusal = run.step(409, "PATCH", &format!("{item}?fieldManager=other"), APPLY, gear(4)).await;
        run.record.push(refusal["message"].clone());
        run.step(200, "PATCH", &format!("{item}?fieldManager=other&force=true"), APPLY, gear(4)).await;

        let secret = json!({"metadata": {"name": "a"}, "stringData": {"key": "x"}});
        let secret = run.step(201, "POST", "/api/v1/namespaces/script/secrets", JSON, secret).await;
        assert_eq!((&secret["data"], &secret["stringData"]), (&json!({"key": "eA=="}), &Value::Null));
    })
    .await;
}

#[tokio::test]
async fn a_namespace_takes_nothing_new_once_deleted_and_goes_when_finalized() {
    on_both(async |run| {
        let (item, maps) = ("/api/v1/namespaces/doomed", "/api/v1/namespaces/doomed/configmaps");
        let named = |name| json!({"metadata": {"name": name}});
        run.step(404, "POST", maps, JSON, named("a")).await;
        run.step(201, "POST", "/api/v1/namespaces", JSON, named("doomed")).await;
        let mut namespace = run.step(200, "DELETE", item, JSON, Value::Null).await;
        let probe = format!("{maps}?dryRun=All");
        let refused = async || run.http.send("POST", &probe, JSON, &named("a")).await.code == 403;
        eventually("admission sees the deletion", refused).await.unwrap();
        run.step(403, "POST", maps, JSON, named("a")).await;
        namespace["spec"] = json!({});
        run.step(200, "PUT", &format!("{item}/finalize"), JSON, namespace).await;
        run.step(404, "GET", item, JSON, Value::Null).await;
        run.step(403, "DELETE", "/api/v1/namespaces/default", JSON, Value::Null).await;
    })
    .await;
}

#[tokio::test]
async fn a_definition_goes_after_its_objects() {
    on_both(async |run| {
        run.http.install(&crd("going.example.com", "Cog", &open_schema(), &json!({}))).await;
        let (cogs, definition) =
            ("/apis/going.example.com/v1/namespaces/default/cogs", format!("{CRDS}/cogs.going.example.com"));
        for metadata in [json!({"name": "free"}), json!({"name": "held", "finalizers": ["example.com/a"]})] {
            run.step(
                201,
                "POST",
                cogs,
                JSON,
                json!({"apiVersion": "going.example.com/v1", "kind": "Cog", "metadata": metadata}),
            )
            .await;
        }
        assert_eq!(run.http.send("DELETE", &definition, JSON, &Value::Null).await.code, 200);
        let cleared = async || {
            let items = run.http.get(cogs).await.body["items"].take();
            items[1].is_null() && items[0]["metadata"]["deletionTimestamp"].is_string()
        };
        eventually("only the held object is left", cleared).await.unwrap();
        assert_eq!(run.http.get(&definition).await.code, 200);
        let release = json!({"metadata": {"finalizers": null}});
        assert_eq!(run.http.send("PATCH", &format!("{cogs}/held"), MERGE, &release).await.code, 200);
        for path in [&definition, cogs] {
            eventually(format!("{path} is gone"), async || run.http.get(path).await.code == 404)
                .await
                .unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn a_service_account_may_do_what_its_roles_grant() {
    on_both(async |run| {
        run.http.namespace("roles").await;
        let (core, rbac) = ("/api/v1/namespaces/roles", "/apis/rbac.authorization.k8s.io/v1/namespaces/roles");
        let metadata = json!({"name": "a"});
        let rules = json!([
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "patch"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"], "resourceNames": ["mine"]},
        ]);
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "a"},
            "subjects": [{"kind": "ServiceAccount", "name": "a"}],
        });
        run.step(201, "POST", &format!("{core}/serviceaccounts"), JSON, json!({"metadata": metadata})).await;
        run.step(201, "POST", &format!("{rbac}/roles"), JSON, json!({"metadata": metadata, "rules": rules})).await;
        run.step(201, "POST", &format!("{rbac}/rolebindings"), JSON, binding).await;
        let granted = run.http.create(&format!("{core}/serviceaccounts/a/token"), json!({"spec": {}})).await;
        let bearing = |token: &str| {
            let auth_info = kube::config::AuthInfo { token: Some(token.into()), ..Default::default() };
            let mut config = run.config.clone();
            config.auth_info = auth_info;
            Http(config.try_into().unwrap())
        };
        assert_eq!(bearing("made-up").get("/api").await.code, 401);
        run.http = bearing(granted["status"]["token"].as_str().unwrap());
        let maps = format!("{core}/configmaps");
        eventually("the binding counts", async || run.http.get(&maps).await.code == 200).await.unwrap();
        for (code, path) in [
            (403, format!("{maps}/a")),
            (403, "/api/v1/configmaps".into()),
            (403, "/api/v1/namespaces/default/configmaps".into()),
            (404, format!("{core}/secrets/mine")),
            (403, format!("{core}/secrets/other")),
            (403, format!("{core}/secrets")),
            (200, format!("{core}/secrets?fieldSelector=metadata.name%3Dmine")),
        ] {
            let answer = run.step(code, "GET", &path, JSON, Value::Null).await;
            run.record.push(answer["message"].clone());
        }
        // An apply that creates needs `create` too.
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        run.step(403, "PATCH", &format!("{maps}/a?fieldManager=a"), APPLY, map).await;
    })
    .await;
}

#[tokio::test]
async fn pages_are_one_snapshot() {
    on_both(async |run| {
        run.http.namespace("pages").await;
        let maps = "/api/v1/namespaces/pages/configmaps";
        for name in ["a", "b", "d"] {
            run.step(201, "POST", maps, JSON, json!({"metadata": {"name": name}})).await;
        }
        let first = run.step(200, "GET", &format!("{maps}?limit=1"), JSON, Value::Null).await;
        run.step(201, "POST", maps, JSON, json!({"metadata": {"name": "c"}})).await;
        run.step(200, "DELETE", &format!("{maps}/b"), JSON, Value::Null).await;
        let path = format!("{maps}?continue={}", first["metadata"]["continue"].as_str().unwrap());
        let rest = run.step(200, "GET", &path, JSON, Value::Null).await;
        assert_eq!([0, 1].map(|index| &rest["items"][index]["metadata"]["name"]), ["b", "d"]);
    })
    .await;
}

#[tokio::test]
async fn an_event_shows_in_both_of_its_apis() {
    on_both(async |run| {
        run.http.namespace("news").await;
        let event = json!({
            "metadata": {"name": "a"}, "eventTime": "2024-01-01T00:00:00.000000Z", "type": "Normal",
            "action": "Do", "reason": "Done", "note": "all done",
            "reportingController": "example.com/a", "reportingInstance": "a",
            "regarding": {"kind": "Pod", "name": "p", "namespace": "news"},
        });
        run.step(201, "POST", "/apis/events.k8s.io/v1/namespaces/news/events", JSON, event).await;
        let path = "/api/v1/namespaces/news/events?fieldSelector=involvedObject.name%3Dp";
        let list = run.step(200, "GET", path, JSON, Value::Null).await;
        assert_eq!(list["items"][0]["message"], "all done");
    })
    .await;
}
