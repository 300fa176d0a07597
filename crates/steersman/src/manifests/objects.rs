//! The objects that install an operator.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{Format, Options, crds, yaml::without_nulls};
use crate::{
    error::{Error, Result},
    rbac::Place,
    schema::Crd,
    webhook::{Address, Configurations, Site},
};

const RBAC: &str = "rbac.authorization.k8s.io";
pub(super) const FOLDERS: [&str; 4] = ["crd", "manager", "rbac", "webhook"];

/// How an operator will run in its Pod.
pub(crate) struct Plan<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub options: &'a Options,
    pub crds: &'a [Crd],
    pub rules: BTreeMap<Place, Vec<Value>>,
    pub args: Vec<String>,
    pub elects: bool,
    /// The longest that it waits for work and callers after SIGTERM.
    pub shutdown: Duration,
    pub probe_port: Option<u16>,
    pub metrics_port: Option<u16>,
    pub metrics_secure: bool,
    pub webhooks: Option<Webhooks>,
}

pub(crate) struct Webhooks {
    pub site: Site,
    pub port: u16,
    pub certificates: Certificates,
    pub configurations: Configurations,
}

pub(crate) enum Certificates {
    SelfManaged,
    /// From the site's Secret, which cert-manager or the user fills.
    Mounted {
        folder: String,
        chain: String,
        key: String,
    },
}

/// Where an object goes in a tree of files. It does not depend on the operator's namespace.
pub(super) fn path(object: &Value, home: &str) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (kind, name, namespace) = (text("/kind"), text("/metadata/name"), text("/metadata/namespace"));
    let (folder, file) = match kind {
        crds::KIND => ("crd", name.to_owned()),
        "Service" if name.ends_with("-metrics") => ("manager", "metrics-service".to_owned()),
        "Namespace" | "Deployment" | "PodDisruptionBudget" => ("manager", kind.to_owned()),
        "ClusterRole" if object["rules"][0]["nonResourceURLs"].is_array() => {
            ("rbac", "metrics-reader".to_owned())
        }
        "Role" | "RoleBinding" if namespace != home => ("rbac", format!("{kind}-in-{namespace}")),
        _ if kind == "ServiceAccount" || kind.contains("Role") => ("rbac", kind.to_owned()),
        "Issuer" | "Certificate" => ("webhook", format!("{kind}-{name}")),
        _ => ("webhook", kind.to_owned()),
    };
    format!("{folder}/{}.yaml", file.to_lowercase())
}

/// Whether it is a DNS label, as the names of namespaces and Services are.
fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && text.trim_matches('-') == text
}

impl Plan<'_> {
    pub(super) fn objects(&self) -> Result<Vec<Value>> {
        self.check()?;
        let mut all = Vec::new();
        // Helm makes its own, and deleting the output must not try to delete one of the cluster's.
        let is_given = self.namespace == "default" || self.namespace.starts_with("kube-");
        if self.options.format != Format::Helm && !is_given {
            all.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}));
        }
        all.extend(self.definitions()?);
        all.push(self.own("v1", "ServiceAccount", self.name, json!({})));
        all.extend(self.roles());
        if let Some(port) = self.metrics_port {
            let scheme = if self.metrics_secure { "https" } else { "http" };
            all.push(self.service(&format!("{}-metrics", self.name), scheme, port, "metrics"));
        }
        if let Some(Webhooks { site, .. }) = &self.webhooks {
            if let Address::Service(name) = &site.address {
                all.push(self.service(name, "https", 443, "webhooks"));
            }
            if self.options.cert_manager {
                all.extend(self.certificate(site)?);
            }
        }
        all.extend(self.workload());
        // Last, since from here on requests wait for the Pods.
        if let Some(Webhooks { configurations: Configurations { mutating, validating, .. }, .. }) =
            &self.webhooks
        {
            for mut configuration in [json!(mutating), json!(validating)].into_iter().filter(Value::is_object)
            {
                self.check_reach(&configuration)?;
                configuration["metadata"]["labels"] = self.labels();
                all.push(self.injected(configuration));
            }
        }
        Ok(all)
    }

    fn check(&self) -> Result<()> {
        let name = self.name;
        if !is_label(&format!("{name}-webhook")) || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
            return Err(Error::usage(format!(
                "objects cannot be named after the operator {name:?}; \
                 use up to 55 lower-case letters, digits and dashes, starting with a letter"
            )));
        }
        let others = self.rules.keys().filter_map(|place| match place {
            Place::Namespace(namespace) => Some(&**namespace),
            Place::Cluster => None,
        });
        if let Some(namespace) = [self.namespace].into_iter().chain(others).find(|name| !is_label(name)) {
            return Err(Error::config(format!("{namespace:?} is not the name of a namespace")));
        }
        let mut resources = self.rules.values().flatten().filter_map(|rule| rule["resources"][0].as_str());
        match resources.find(|resource| !is_label(resource.split('/').next().unwrap_or_default())) {
            Some(plural) => Err(Error::config(format!("{plural:?} is not a lower-case plural such as jobs"))),
            None => Ok(()),
        }
    }

    /// Webhooks on built-in kinds leave out the operator's own namespace, which may be the only one.
    fn check_reach(&self, configuration: &Value) -> Result<()> {
        for webhook in configuration["webhooks"].as_array().into_iter().flatten() {
            let tests = || webhook["namespaceSelector"]["matchExpressions"].as_array().into_iter().flatten();
            let has =
                |op| tests().any(|test| test["operator"] == op && test["values"] == json!([self.namespace]));
            if has("In") && has("NotIn") {
                return Err(Error::config(format!(
                    "the webhook on {} would never be called: it leaves out the operator's own namespace, \
                     and no other is watched; install elsewhere, and name the watched one with --namespace",
                    webhook["rules"][0]["resources"][0]
                )));
            }
        }
        Ok(())
    }

    pub(super) fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.name, "app.kubernetes.io/component": "operator"})
    }

    fn object(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        name: &str,
        mut rest: Value,
    ) -> Value {
        (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
        rest["metadata"] = json!({"name": name, "namespace": namespace, "labels": self.labels()});
        without_nulls(rest)
    }

    /// An object in the operator's namespace.
    pub(super) fn own(&self, api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
        self.object(api_version, kind, Some(self.namespace), name, rest)
    }

    fn definitions(&self) -> Result<Vec<Value>> {
        let mut conversions =
            self.webhooks.as_ref().map(|w| w.configurations.conversions.clone()).unwrap_or_default();
        let mut all = BTreeMap::new();
        for crd in self.crds {
            let mut definition = crds::appliable(crd)?;
            if let Some(conversion) = conversions.remove(crd.name()) {
                definition["spec"]["conversion"] = json!(conversion);
                definition = self.injected(definition);
            }
            if all.insert(crd.name(), definition).is_some() {
                let name = crd.name();
                return Err(Error::usage(format!(
                    "{name} is declared twice; add versions with `Crd::version`"
                )));
            }
        }
        for name in conversions.keys() {
            tracing::warn!("{name} is converted but not defined here, so set its spec.conversion yourself");
        }
        Ok(all.into_values().collect())
    }

    fn roles(&self) -> Vec<Value> {
        let version = format!("{RBAC}/v1");
        // Outside its own namespace, the names of two installations must differ.
        let qualified = format!("{}.{}", self.name, self.namespace);
        let mut all = Vec::new();
        for (place, rules) in &self.rules {
            let (kind, namespace, name) = match place {
                Place::Cluster => ("ClusterRole", None, &*qualified),
                Place::Namespace(own) if own == self.namespace => ("Role", Some(&**own), self.name),
                Place::Namespace(other) => ("Role", Some(&**other), &*qualified),
            };
            let binding = json!({
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}],
            });
            all.push(self.object(&version, kind, namespace, name, json!({"rules": rules})));
            all.push(self.object(&version, &format!("{kind}Binding"), namespace, name, binding));
        }
        if self.metrics_port.is_some() && self.metrics_secure {
            let rules = json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]});
            all.push(self.object(
                &version,
                "ClusterRole",
                None,
                &format!("{qualified}.metrics-reader"),
                rules,
            ));
        }
        all
    }

    fn service(&self, name: &str, scheme: &str, port: u16, target: &str) -> Value {
        let port = json!({"name": scheme, "port": port, "protocol": "TCP", "targetPort": target});
        self.own("v1", "Service", name, json!({"spec": {"selector": self.labels(), "ports": [port]}}))
    }

    /// A CA that lasts, so that callers need no new bundle when the serving certificate is renewed.
    fn certificate(&self, site: &Site) -> Result<[Value; 4]> {
        let (root, ca) = (format!("{}-self-signed", self.name), format!("{}-webhook-ca", self.name));
        let host = site.host()?;
        let names = if host.parse::<std::net::IpAddr>().is_ok() { "ipAddresses" } else { "dnsNames" };
        let issuer = |name: &str| json!({"kind": "Issuer", "name": name});
        let authority = json!({
            "isCA": true, "commonName": self.name, "duration": "87600h", "secretName": ca, "issuerRef": issuer(&root),
            "privateKey": {"rotationPolicy": "Never"},
        });
        let serving = json!({names: [host], "secretName": site.secret(), "issuerRef": issuer(&ca)});
        let object =
            |kind, name: &str, spec| self.own("cert-manager.io/v1", kind, name, json!({"spec": spec}));
        Ok([
            object("Issuer", &root, json!({"selfSigned": {}})),
            object("Certificate", &ca, authority),
            object("Issuer", &ca, json!({"ca": {"secretName": ca}})),
            object("Certificate", &site.secret(), serving),
        ])
    }

    /// Asks cert-manager for the `caBundle`, if it is in charge.
    fn injected(&self, mut object: Value) -> Value {
        if let Some(Webhooks { site, .. }) = self.webhooks.as_ref().filter(|_| self.options.cert_manager) {
            let certificate = format!("{}/{}", self.namespace, site.secret());
            object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] = certificate.into();
        }
        object
    }
}
