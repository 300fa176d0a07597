//! Servers that hold a population, and what the benchmark asks of them.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request};
use http_body_util::BodyExt;
use kube::Client;
use serde_json::{Value, json};
use steersman_test::{Builder, ControlPlane, Wait};
use tempfile::TempDir;

use crate::population::{NAMESPACES, Object, Population, namespace};

const JSON: &str = "application/json";
const LOADERS: usize = 16;

/// Populations as etcd data folders, kept between runs because loading takes minutes.
pub struct Store {
    pub etcd: PathBuf,
    pub folder: PathBuf,
}

impl Store {
    fn data(&self, population: Population) -> PathBuf {
        self.folder.join(format!(
            "{}-{}-{:016x}",
            population.name(),
            population.size,
            population.fingerprint()
        ))
    }

    fn builder(&self, data: &Path) -> Builder {
        ControlPlane::builder().etcd(&self.etcd).etcd_arg("--quota-backend-bytes=8000000000").data_dir(data)
    }

    /// Creates the population's folder through a real server, unless it exists.
    pub async fn load(&self, population: Population) -> Result<()> {
        let data = self.data(population);
        if data.exists() {
            return Ok(());
        }
        let draft = tempfile::tempdir_in(&self.folder)?;
        let plane = self.builder(draft.path()).apiserver_arg("--watch-cache=false").start().await?;
        plane.apply_yaml("default", include_str!("../crds.yaml")).await?;
        let client = Client::try_from(plane.config())?;
        for index in 0..NAMESPACES {
            let body = json!({"metadata": {"name": namespace(index)}});
            write(&client, Method::POST, "/api/v1/namespaces", JSON, &body).await?;
        }
        let objects = population.objects().enumerate().map(|(index, object)| {
            if index % 5000 == 0 {
                eprintln!("loading {}: {index} of {}", population.name(), population.size);
            }
            create(&client, population, object)
        });
        stream::iter(objects).buffer_unordered(LOADERS).try_collect::<()>().await?;
        plane.compact().await?;
        drop(plane);
        Ok(fs::rename(draft.keep(), data)?)
    }

    /// Starts a server on a copy of a loaded population, and waits until its cache serves all of it.
    pub async fn start(&self, population: Population) -> Result<Cluster> {
        let copy = tempfile::tempdir_in(&self.folder)?;
        let mut cp = tokio::process::Command::new("cp");
        let copied = cp.arg("-R").arg(self.data(population).join("member")).arg(copy.path()).status().await?;
        ensure!(copied.success(), "cannot copy the data of {}", population.name());
        let plane = self.builder(copy.path()).start().await?;
        let cluster = Cluster { client: plane.config().try_into()?, plane, population, _copy: copy };

        let path = format!("{}?resourceVersion=0", population.collection(None));
        let warm = Wait::up_to(Duration::from_secs(300)).until("the server's cache to fill", async || {
            cluster.receive(&cluster.client, &path, JSON).await
        });
        warm.await?;
        let page = cluster.get(&format!("{}?limit=1", population.collection(None))).await?;
        let stored = page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) + 1;
        ensure!(
            stored == population.size as u64,
            "{} holds {stored} objects",
            self.data(population).display()
        );
        Ok(cluster)
    }
}

/// Spec and status come from two field managers, as they do in a cluster.
async fn create(client: &Client, population: Population, Object { body, status }: Object) -> Result<()> {
    let [namespace, name] =
        ["namespace", "name"].map(|key| body["metadata"][key].as_str().unwrap_or_default());
    let (collection, [creator, reporter]) = (population.collection(Some(namespace)), population.managers());
    write(client, Method::POST, &format!("{collection}?fieldManager={creator}"), JSON, &body).await?;
    let Some(status) = status else { return Ok(()) };
    let path = format!("{collection}/{name}/status?fieldManager={reporter}");
    write(client, Method::PATCH, &path, "application/merge-patch+json", &json!({"status": status})).await
}

async fn write(client: &Client, method: Method, path: &str, content_type: &str, body: &Value) -> Result<()> {
    let request = Request::builder().method(method).uri(path).header("content-type", content_type);
    client
        .request_text(request.body(body.to_string().into())?)
        .await
        .with_context(|| format!("writing {path}"))?;
    Ok(())
}

pub struct Cluster {
    plane: ControlPlane,
    client: Client,
    population: Population,
    _copy: TempDir,
}

/// Write requests for Owners and ConfigMaps since the server started, successful or not.
#[derive(Debug, Default, PartialEq)]
pub struct Writes {
    pub all: f64,
    pub conflicts: f64,
}

impl Cluster {
    pub fn kubeconfig(&self) -> &Path {
        self.plane.kubeconfig()
    }

    async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.client.request(Request::get(path).body(Vec::new())?).await?)
    }

    /// Reads a reply and throws it away.
    async fn receive(&self, client: &Client, path: &str, accept: &str) -> Result<()> {
        let response =
            client.send(Request::get(path).header("accept", accept).body(Vec::new().into())?).await?;
        ensure!(response.status().is_success(), "{path} answered {}", response.status());
        let mut body = response.into_body();
        while body.frame().await.transpose()?.is_some() {}
        Ok(())
    }

    /// The least that a cold start can take: one unpaged list, in the cheapest encoding, on a new connection.
    pub async fn time_list(&self) -> Result<Duration> {
        let (client, started) = (self.plane.config().try_into()?, Instant::now());
        let accept = "application/vnd.kubernetes.protobuf, application/json";
        self.receive(&client, &self.population.collection(None), accept).await?;
        Ok(started.elapsed())
    }

    /// The server's own counts, once they have stood still for a second.
    pub async fn writes_once_quiet(&self) -> Result<Writes> {
        let mut last = None;
        for _ in 0..120 {
            let now =
                count_writes(&self.client.request_text(Request::get("/metrics").body(Vec::new())?).await?);
            if last.as_ref() == Some(&now) {
                return Ok(now);
            }
            last = Some(now);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        bail!("the writes did not stop within two minutes")
    }

    /// A subject's word that it has finished is not taken on trust.
    pub async fn verify_converged(&self, subject: &str) -> Result<()> {
        let (owners, maps) =
            (self.get(&self.population.collection(None)).await?, self.get("/api/v1/configmaps").await?);
        let maps: HashMap<_, _> =
            items(&maps).map(|map| (&map["metadata"]["ownerReferences"][0]["uid"], map)).collect();
        for owner in items(&owners) {
            let (name, message) = (&owner["metadata"]["name"], &owner["spec"]["message"]);
            let child = maps.get(&owner["metadata"]["uid"]).filter(|map| {
                map["metadata"]["name"] == *name
                    && map["metadata"]["ownerReferences"][0]["controller"] == true
                    && map["data"] == json!({"message": message})
            });
            let status = json!({"configMap": name, "observedGeneration": owner["metadata"]["generation"]});
            ensure!(child.is_some() && owner["status"] == status, "{subject} did not converge Owner {name}");
        }
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list["items"].as_array().into_iter().flatten()
}

fn count_writes(metrics: &str) -> Writes {
    let mut writes = Writes::default();
    for (labels, count) in
        metrics.lines().filter_map(|l| l.strip_prefix("apiserver_request_total{")?.split_once("} "))
    {
        let has = |label: &str, values: &[&str]| {
            labels.split(',').any(|pair| values.iter().any(|value| pair == format!("{label}=\"{value}\"")))
        };
        if has("resource", &["owners", "configmaps"]) && !has("verb", &["GET", "LIST", "WATCH"]) {
            let count: f64 = count.parse().unwrap_or(f64::NAN);
            writes.all += count;
            writes.conflicts += if has("code", &["409"]) { count } else { 0.0 };
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_failed_writes_but_not_reads_or_other_kinds() {
        let metrics = r#"
apiserver_request_total{code="201",resource="configmaps",subresource="",verb="APPLY"} 1e+03
apiserver_request_total{code="409",resource="owners",subresource="status",verb="PUT"} 7
apiserver_request_total{code="200",resource="owners",subresource="",verb="LIST"} 5
apiserver_request_total{code="409",resource="leases",subresource="",verb="PUT"} 3
"#;
        assert_eq!(count_writes(metrics), Writes { all: 1007.0, conflicts: 7.0 });
    }
}
