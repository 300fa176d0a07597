//! Sending a subject the AdmissionReviews of new Pods, as an API server does.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use http::Request;
use kube::Client;
use serde_json::{Value, json};
use steersman_test::ControlPlane;

use crate::population::Population;

/// Each has one review under way at a time.
const CONNECTIONS: usize = 8;
const LONGEST_RUN: Duration = Duration::from_secs(300);

pub struct Reviews(Vec<(Value, String)>);

async fn post(client: &Client, path: &str, body: String) -> Result<String> {
    let request = Request::post(path).header("content-type", "application/json");
    Ok(client.request_text(request.body(body.into())?).await?)
}

impl Reviews {
    /// A dry run gives each Pod the defaults and `managedFields` that it has when webhooks see it.
    pub async fn of(population: Population, plane: &ControlPlane) -> Result<Self> {
        let (client, mut reviews) = (Client::try_from(plane.config())?, Vec::new());
        let path = "/api/v1/namespaces/default/pods?dryRun=All&fieldManager=kube-controller-manager";
        for mut object in population.objects() {
            object.body["metadata"]["namespace"] = "default".into();
            let mut pod: Value = serde_json::from_str(&post(&client, path, object.body.to_string()).await?)?;
            pod["status"] = json!({});
            let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
            let resource = json!({"group": "", "version": "v1", "resource": "pods"});
            let request = json!({
                "uid": pod["metadata"]["uid"], "name": pod["metadata"]["name"], "namespace": "default",
                "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
                "operation": "CREATE", "dryRun": false, "object": pod, "oldObject": null,
                "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
                "userInfo": {
                    "username": "system:serviceaccount:kube-system:replicaset-controller",
                    "groups": ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"],
                },
            });
            let review =
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
            reviews.push((pod, review.to_string()));
        }
        Ok(Self(reviews))
    }

    async fn send(&self, client: &Client, index: usize) -> Result<String> {
        post(client, "/mutate--v1-pod?timeout=10s", self.0[index % self.0.len()].1.clone()).await
    }

    /// Checks the patch for every Pod, which also warms the subject up.
    pub async fn verify(&self, client: &Client) -> Result<()> {
        for (index, (pod, _)) in self.0.iter().enumerate() {
            let answer: Value = serde_json::from_str(&self.send(client, index).await?)?;
            let patch =
                answer["response"]["patch"].as_str().with_context(|| format!("no patch in {answer}"))?;
            let (mut patched, mut wanted) = (pod.clone(), pod.clone());
            json_patch::patch(
                &mut patched,
                &serde_json::from_slice::<json_patch::Patch>(&BASE64_STANDARD.decode(patch)?)?,
            )?;
            wanted["metadata"]["labels"]["defaulted"] = "true".into();
            for container in wanted["spec"]["containers"].as_array_mut().into_iter().flatten() {
                let env = container["env"].as_array().into_iter().flatten().cloned();
                container["env"] = env.chain([json!({"name": "REGION", "value": "eu-west-1"})]).collect();
            }
            ensure!(patched == wanted, "the patch is wrong: {answer}");
        }
        Ok(())
    }

    /// Sends this many, and returns the 99th percentile of their times.
    pub async fn load(&self, client: &Client, count: usize) -> Result<Duration> {
        let next = AtomicUsize::new(0);
        let connection = async |_| {
            let mut times = Vec::new();
            while let Some(index) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count)
            {
                let start = Instant::now();
                let answer = self.send(client, index).await?;
                times.push(start.elapsed());
                ensure!(answer.contains(r#""allowed":true"#), "a review was refused: {answer}");
            }
            Ok(times)
        };
        let all = tokio::time::timeout(LONGEST_RUN, try_join_all((0..CONNECTIONS).map(connection)));
        let mut times = all.await.context("the reviews took too long")??.concat();
        times.sort();
        Ok(times[(count * 99).div_ceil(100) - 1])
    }
}
