//! Putting an operator's CRDs, role and webhooks on the server, and taking them off again.

use std::{any::Any, collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use parking_lot::Mutex;
use serde_json::{Value, json};
use steersman::{Client, Gvk, Key, Kind, Operator, Patch, webhook::Address};
use tokio::sync::RwLock;

use crate::{
    TestCluster, WebhookHost,
    cluster::Server,
    error::{Context, Error, Result},
    eventually,
    plane::{self, CRD},
};

const LONGEST_TURN: Duration = Duration::from_secs(10 * 60);
const CLEAN_UP: Duration = Duration::from_secs(30);

/// One operator's footprint. On a shared server, dropping it removes what could disturb other tests.
pub(super) struct Installation {
    pub cluster: TestCluster,
    pub namespace: String,
    pub host: Option<WebhookHost>,
    created: Vec<(Gvk, Key)>,
    converted: Vec<String>,
    _turn: Option<Box<dyn Any + Send + Sync>>,
}

impl Installation {
    /// Also returns a client with the operator's rights.
    pub async fn new(
        cluster: TestCluster,
        admin: &Client,
        operator: &Operator,
    ) -> Result<(Self, kube::Client)> {
        if operator.has_webhooks() && matches!(cluster.server, Server::Existing(_)) {
            return Err(Error::Usage("an existing cluster cannot call webhooks that a test serves".into()));
        }
        let namespace = cluster.new_namespace(admin).await?;
        let created = vec![(Gvk::new("v1", "Namespace")?, Key::named(&namespace))];
        let mut this = Self { cluster, namespace, host: None, created, converted: Vec::new(), _turn: None };
        let account = this.cluster.account(&this.namespace, operator.name())?;

        let roles = this.roles(operator)?;
        if !this.cluster.is_in_memory() {
            this.take_turn(admin, operator, &roles).await?;
        }
        let placed = roles.iter().filter(|role| role["metadata"]["namespace"] != *this.namespace);
        this.created.extend(placed.map(identity).collect::<Result<Vec<_>>>()?);
        this.define(admin, operator).await?;
        this.cluster.apply(admin, &this.namespace, roles.clone()).await?;
        if !this.cluster.is_in_memory() {
            for role in &roles {
                await_role(&account, role).await?;
            }
        }
        Ok((this, account))
    }

    /// Where the in-memory server calls the webhooks.
    pub fn webhook_url(&self) -> String {
        format!("https://{}.test", self.namespace)
    }

    /// The roles and their bindings.
    fn roles(&self, operator: &Operator) -> Result<Vec<Value>> {
        let mut args = vec!["--install-namespace", &self.namespace, "--replicas=1", "--leader-elect=false"];
        args.extend(["--metrics-bind-address=0", "--webhook-certs=files"]);
        args.extend((!self.cluster.cluster_wide).then_some("--single-namespace"));
        let mut roles = operator.manifests(args)?.objects().to_vec();
        roles.retain(|object| object["kind"].as_str().is_some_and(|kind| kind.contains("Role")));
        Ok(roles)
    }

    /// Runs that reach beyond their namespace would act on each other's objects.
    async fn take_turn(&mut self, admin: &Client, operator: &Operator, roles: &[Value]) -> Result<()> {
        static TURNS: Mutex<BTreeMap<String, Arc<RwLock<()>>>> = Mutex::new(BTreeMap::new());
        let beyond = |role: &Value| role["metadata"]["namespace"] != *self.namespace;
        let configurations = operator.webhook_configurations(&operator.webhook_site(&self.namespace))?;
        let mut alone =
            self.cluster.cluster_wide || roles.iter().any(beyond) || !configurations.conversions.is_empty();
        let hooks = [json!(configurations.mutating), json!(configurations.validating)];
        for rule in hooks.iter().flat_map(|all| items(&all["webhooks"])).flat_map(|w| items(&w["rules"])) {
            alone = alone || is_cluster_scoped(admin, operator, rule).await?;
        }
        let turns = TURNS.lock().entry(operator.name().to_owned()).or_default().clone();
        let turn = async {
            match alone {
                true => Box::new(turns.write_owned().await) as Box<dyn Any + Send + Sync>,
                false => Box::new(turns.read_owned().await),
            }
        };
        let action = format!("wait for the other runs of {} to be dropped", operator.name());
        self._turn = Some(tokio::time::timeout(LONGEST_TURN, turn).await.cannot(action)?);
        Ok(())
    }

    /// The CRDs and webhook configurations.
    async fn define(&mut self, admin: &Client, operator: &Operator) -> Result<()> {
        let mut site = operator.webhook_site(&format!("{}-system", self.namespace));
        site.address = Address::Url(self.webhook_url());
        site.namespaces = Some(steersman::Namespaces::named([&self.namespace]));
        if operator.has_webhooks() && !self.cluster.is_in_memory() {
            site = self.host.insert(WebhookHost::new()?).site(operator, &self.namespace);
        }
        site.namespaces.take_if(|_| self.cluster.cluster_wide);
        let objects = plane::definitions(operator, &site)?;
        for object in &objects {
            if object["kind"] != CRD {
                self.created.push(identity(object)?);
            } else if object["spec"]["conversion"]["strategy"] == "Webhook" {
                self.converted.push(identity(object)?.1.name().to_owned());
            }
        }
        match self.cluster.server {
            Server::Real(plane) => plane.enforce(objects).await,
            _ => self.cluster.apply(admin, &self.namespace, objects).await.map(drop),
        }
    }

    async fn remove(&self) -> Result<()> {
        let admin = self.cluster.client()?;
        for name in &self.converted {
            let plain = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
            admin.of(Kind::new("apiextensions.k8s.io/v1", CRD)?).patch(name, Patch::Merge(plain)).await?;
        }
        for (gvk, key) in self.created.iter().rev() {
            admin.of(Kind::from(gvk.clone())).delete(key).await?;
        }
        Ok(())
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if let Server::Memory(memory) = &self.cluster.server {
            // The webhooks hold a client of the server that holds them, so neither would ever be freed.
            let gone = async |_| Err::<http::Response<kube::client::Body>, _>("the run has been dropped");
            return memory.server.route_webhooks(self.webhook_url(), tower::service_fn(gone));
        }
        // The test's own runtime cannot be waited on from here, and may be about to end.
        let remove = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let bounded = async { tokio::time::timeout(CLEAN_UP, self.remove()).await };
            runtime.cannot("start a runtime")?.block_on(bounded).cannot("finish in time")?
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(remove).join()) {
            eprintln!("steersman-test: the run in {} was not cleaned up: {error}", self.namespace);
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A webhook on such a resource cannot be kept to a namespace.
async fn is_cluster_scoped(admin: &Client, operator: &Operator, rule: &Value) -> Result<bool> {
    let first = |field: &str| rule[field][0].as_str().unwrap_or_default();
    let (group, version, resource) = (first("apiGroups"), first("apiVersions"), first("resources"));
    let plural = resource.split('/').next().unwrap_or_default();
    if let Some(crd) = operator.crds().iter().find(|crd| crd.name() == format!("{plural}.{group}")) {
        return Ok(crd.build()?.spec.scope == "Cluster");
    }
    let served = match group {
        "" => admin.kube().list_core_api_resources(version).await,
        _ => admin.kube().list_api_group_resources(&format!("{group}/{version}")).await,
    };
    Ok(served.iter().flat_map(|list| &list.resources).any(|r| r.name == plural && !r.namespaced))
}

fn identity(object: &Value) -> Result<(Gvk, Key)> {
    let text = |path| object.pointer(path).and_then(Value::as_str).unwrap_or_default();
    let key = Key::new(text("/metadata/namespace"), text("/metadata/name"));
    Ok((Gvk::new(text("/apiVersion"), text("/kind"))?, key))
}

/// The server's authorizer learns of a role and its binding through a watch.
async fn await_role(account: &kube::Client, role: &Value) -> Result<()> {
    let rule = &role["rules"][0];
    let Some(resource) = rule["resources"][0].as_str() else { return Ok(()) };
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({
        "namespace": role["metadata"]["namespace"], "verb": rule["verbs"][0], "group": rule["apiGroups"][0],
        "resource": resource, "subresource": subresource, "name": rule["resourceNames"][0],
    });
    let review: SelfSubjectAccessReview =
        serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}})).cannot("read a role")?;
    let reviews = kube::Api::<SelfSubjectAccessReview>::all(account.clone());
    let allowed = move || {
        let (reviews, review) = (reviews.clone(), review.clone());
        async move {
            let answer = reviews.create(&Default::default(), &review).await;
            answer.map(|answer| answer.status.is_some_and(|status| status.allowed))
        }
    };
    eventually("the operator's role to take effect", allowed).await
}
