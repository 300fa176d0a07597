//! The CronJob example against the same API in Go, as controller-gen sees it.

#[path = "../../../examples/cronjob/api.rs"]
mod api;

use std::{collections::BTreeSet, env, process::Command};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Served, schema_of};

/// Names a controller-gen binary, which needs Go.
const CONTROLLER_GEN: &str = "STEERSMAN_CONTROLLER_GEN";

/// Values for one place in an object.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    at: String,
    only: Option<String>,
    #[serde(default)]
    accept: Vec<Value>,
    #[serde(default)]
    refuse: Vec<Value>,
}

fn valid(version: &str) -> Value {
    let schedule = if version == "v1" { json!("*/5 * * * *") } else { json!({ "minute": "*/5" }) };
    let pod = json!({ "containers": [{ "name": "main", "image": "busybox" }] });
    json!({ "spec": { "schedule": schedule, "jobTemplate": { "spec": { "template": { "spec": pod } } } } })
}

async fn check_verdicts(crd: &CustomResourceDefinition) {
    let table: Vec<Cases> = serde_saphyr::from_str(include_str!("cronjob.yaml")).unwrap();
    for version in ["v1", "v2"] {
        // With no conversion webhook, only the storage version reads back as it was written.
        let mut crd = crd.clone();
        crd.spec.versions.retain(|other| other.name == version);
        crd.spec.versions[0].storage = true;
        crd.spec.group = format!("{version}.{}", crd.spec.group);
        crd.metadata.name = Some(format!("cronjobs.{}", crd.spec.group));
        let served = Served::install(crd, version).await;
        let stored = served.apply("user", "stored", &valid(version)["spec"]).await.unwrap();
        assert_eq!(stored["spec"]["concurrencyPolicy"], "Allow");

        for cases in table.iter().filter(|cases| cases.only.as_ref().is_none_or(|only| only == version)) {
            let at = (cases.at.replace("container.", "pod.containers.0."))
                .replace("pod.", "job.template.spec.")
                .replace("job.", "spec.jobTemplate.spec.");
            let accepted = cases.accept.iter().map(|value| (value, true));
            for (value, expected) in accepted.chain(cases.refuse.iter().map(|value| (value, false))) {
                let mut object = valid(version);
                let place = at.split('.').fold(&mut object, |place, step| match step.parse::<usize>() {
                    Ok(index) => &mut place[index],
                    Err(_) => &mut place[step],
                });
                *place = value.clone();
                let verdict = match object.get("status") {
                    Some(status) => served.set_status("stored", status).await,
                    None => served.create(&object["spec"]).await,
                };
                assert_eq!(verdict.is_ok(), expected, "{version}, {value} at {at}: {verdict:?}");
            }
        }
    }
}

#[tokio::test]
async fn our_crd_gives_the_expected_verdicts() {
    let crd = api::crd().build().unwrap();
    assert!(json!(crd).to_string().len() < 256 * 1024, "too large for a client-side apply");
    Served::install(crd.clone(), "v2").await.create(&valid("v2")["spec"]).await.unwrap();
    check_verdicts(&crd).await;
}

#[tokio::test]
async fn controller_gen_agrees() {
    let Some(program) = env::var_os(CONTROLLER_GEN) else {
        return eprintln!("skipped: {CONTROLLER_GEN} does not name a controller-gen binary");
    };
    let output = Command::new(program)
        .args(["crd:generateEmbeddedObjectMeta=true,maxDescLen=0", "paths=./...", "output:stdout"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/go/cronjob"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs: CustomResourceDefinition = serde_saphyr::from_slice(&output.stdout).unwrap();
    check_verdicts(&theirs).await;

    let (ours, mut found) = (api::crd().build().unwrap(), Vec::new());
    for index in 0..2 {
        differences(&schema_of(&ours, index), &schema_of(&theirs, index), "", &mut found);
    }
    assert!(found.is_empty(), "{found:#?}");
}

/// Compares every field, for what a table of objects cannot cover.
fn differences(ours: &Value, theirs: &Value, path: &str, found: &mut Vec<String>) {
    let keys = |a: &Value, b: &Value| -> BTreeSet<String> {
        [a, b].into_iter().filter_map(Value::as_object).flat_map(|node| node.keys().cloned()).collect()
    };
    for key in keys(ours, theirs) {
        let (a, b) = (&ours[&key], &theirs[&key]);
        let sorted = |list: &Value| {
            let mut names = list.as_array().cloned().unwrap_or_default();
            names.sort_by_key(Value::to_string);
            names
        };
        let same = match key.as_str() {
            "properties" => {
                // controller-gen keeps five fields of embedded metadata, and we keep all.
                let names = if path.ends_with(".metadata") { keys(b, b) } else { keys(a, b) };
                names
                    .iter()
                    .for_each(|name| differences(&a[name], &b[name], &format!("{path}.{name}"), found));
                true
            }
            "items" | "additionalProperties" => {
                differences(a, b, &format!("{path}[*]"), found);
                true
            }
            "required" | "x-kubernetes-validations" => sorted(a) == sorted(b),
            // A null is stored rather than pruned, and accepted either way.
            "nullable" => true,
            // Other spellings of the same thing.
            "anyOf" | "pattern" if ours["x-kubernetes-int-or-string"] == true => {
                key == "anyOf" || !a.is_null()
            }
            "x-kubernetes-list-type" if a.is_null() => b == "atomic",
            // controller-gen's embedded metadata lacks this marker of the real type.
            "x-kubernetes-list-type" if path.ends_with(".metadata.finalizers") => a == "set",
            // The Job gets these defaults when it is created.
            "default" if a.is_null() => path.starts_with(".spec.jobTemplate"),
            _ => a == b,
        };
        if !same {
            found.push(format!("{path}: {key} is {a}, not {b}"));
        }
    }
}

#[test]
fn conversion_round_trips() {
    let mut object = valid("v1");
    object["metadata"] = json!({ "name": "nightly" });
    object["spec"]["schedule"] = json!("30 2 * * 1-5");
    object["status"] = json!({ "active": [{ "name": "nightly-1" }] });
    let mut first: api::v1::CronJob = serde_json::from_value(object).unwrap();

    let second = api::to_v2(first.clone()).unwrap();
    assert_eq!(json!(second.spec.schedule), json!({ "minute": "30", "hour": "2", "dayOfWeek": "1-5" }));
    assert_eq!(api::to_v1(second), first);

    first.spec.schedule = "@daily".into();
    assert!(api::to_v2(first).unwrap_err().to_string().contains("five fields"));
}
