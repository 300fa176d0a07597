//! What the cluster must be told about an operator's webhooks. All of it is worked out offline.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceConversion,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AnyWebhook, Operation, Sort, builder::Rule, conversion::Versions, converter};
use crate::{
    error::{Error, Result},
    object::{KindSpec, NamespaceSource, Namespaces, Selector},
    schema::Crd,
};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
pub(super) const REGISTRATION: &str = "admissionregistration.k8s.io";

/// How the API server reaches the webhooks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// Port 443 of the Service with this name, in the operator's namespace.
    Service(String),
    /// A URL such as `https://127.0.0.1:9443`, to which each webhook's path is added.
    Url(String),
}

/// Where an operator is installed, from which the names of its webhooks' objects follow.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The operator's name.
    pub operator: String,
    /// Its own namespace, which webhooks on built-in kinds leave out so that it can always start.
    pub namespace: String,
    /// By default the Service `<operator>-webhook`.
    pub address: Address,
    /// PEM. By default none, as when the operator or cert-manager injects it.
    pub ca_bundle: Option<Vec<u8>>,
    /// The namespaces to admit in, in place of those that the operator declares.
    pub namespaces: Option<Namespaces>,
}

impl Site {
    /// An operator in a namespace, behind its usual Service.
    pub fn new(operator: &str, namespace: &str) -> Self {
        Self {
            operator: operator.to_owned(),
            namespace: namespace.to_owned(),
            address: Address::Service(format!("{operator}-webhook")),
            ca_bundle: None,
            namespaces: None,
        }
    }

    /// The name of both webhook configurations: `<operator>.<namespace>`.
    pub fn configuration(&self) -> String {
        format!("{}.{}", self.operator, self.namespace)
    }

    /// The name of the Secret with the certificate: `<operator>-webhook-cert`.
    pub fn secret(&self) -> String {
        format!("{}-webhook-cert", self.operator)
    }

    /// The host that the certificate must be for. Fails if the URL is not `https://` with a host.
    pub fn host(&self) -> Result<String> {
        match &self.address {
            Address::Service(name) => Ok(format!("{name}.{}.svc", self.namespace)),
            Address::Url(url) => {
                let uri = url.parse::<http::Uri>().ok();
                let uri = uri.filter(|uri| uri.scheme_str() == Some("https") && uri.query().is_none());
                let host = uri.and_then(|uri| Some(uri.host()?.trim_matches(['[', ']']).to_owned()));
                host.ok_or_else(|| Error::config(format!("{url:?} is not a URL such as https://host:9443")))
            }
        }
    }

    fn client_config(&self, path: &str) -> Value {
        let mut config = match &self.address {
            Address::Service(name) => {
                json!({"service": {"name": name, "namespace": self.namespace, "path": path, "port": 443}})
            }
            Address::Url(url) => json!({"url": format!("{}{path}", url.trim_end_matches('/'))}),
        };
        config["caBundle"] = self.ca_bundle.as_ref().map(|pem| BASE64_STANDARD.encode(pem)).into();
        config
    }
}

/// What makes the API server call an operator. See [`Operator::webhook_configurations`](crate::Operator::webhook_configurations).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Configurations {
    /// Its defaulters, in the order of their declaration, if it has any.
    pub mutating: Option<MutatingWebhookConfiguration>,
    /// Its validators, if it has any.
    pub validating: Option<ValidatingWebhookConfiguration>,
    /// The `spec.conversion` of each CRD that it converts, by the CRD's name.
    pub conversions: BTreeMap<String, CustomResourceConversion>,
    /// What `--webhook-certs=self-managed` must be allowed.
    pub self_managed: Vec<Grant>,
}

/// Verbs on named objects of one resource.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// The API group; empty for the core group.
    pub group: &'static str,
    /// The resource, such as `secrets`.
    pub resource: &'static str,
    /// The namespace of the Role; `None` for a ClusterRole.
    pub namespace: Option<String>,
    /// The rule's `resourceNames`, never empty.
    pub names: Vec<String>,
    /// The rule's verbs.
    pub verbs: &'static [&'static str],
}

/// An operator's webhooks, with the declarations that they depend on.
pub(crate) struct Declared<'a> {
    pub webhooks: &'a [AnyWebhook],
    pub crds: &'a [Crd],
    pub namespaces: &'a Namespaces,
}

impl Declared<'_> {
    /// The defaulters, or the validators.
    pub(super) fn rules(&self, mutating: bool) -> impl Iterator<Item = &Rule> {
        self.webhooks.iter().filter_map(move |webhook| match &webhook.0 {
            Sort::Admission(admitter) if admitter.rule.mutating == mutating => Some(&admitter.rule),
            _ => None,
        })
    }

    fn conversions(&self) -> impl Iterator<Item = &Versions> {
        self.webhooks.iter().filter_map(|webhook| match &webhook.0 {
            Sort::Conversion(versions) => Some(versions),
            _ => None,
        })
    }

    fn crd_of(&self, kind: &KindSpec) -> Option<&Crd> {
        self.crds.iter().find(|crd| crd.gvks().any(|gvk| gvk.same_kind(&kind.gvk)))
    }

    fn plural(&self, kind: &KindSpec) -> Result<String> {
        let of_crd = || self.crd_of(kind)?.name().split('.').next();
        // A wrong guess would give a webhook that is never called, and nothing would say so.
        let plural = kind.plural.as_deref().or_else(of_crd).map(str::to_owned);
        plural
            .ok_or_else(|| Error::usage(format!("the plural of {} is not known; set its `plural`", kind.gvk)))
    }

    /// The names of the CRDs that are converted.
    pub(super) fn converted(&self) -> Result<Vec<String>> {
        let name = |hub: &KindSpec| Ok(format!("{}.{}", self.plural(hub)?, hub.gvk.group()));
        self.conversions().map(|versions| name(&versions.hub)).collect()
    }

    /// Finds the declarations that could not work.
    pub fn check(&self) -> Result<()> {
        let mut paths = BTreeSet::from([converter::PATH.to_owned()]);
        for webhook in self.webhooks {
            let path = match &webhook.0 {
                Sort::Admission(admitter) => check_rule(&admitter.rule)?,
                Sort::Token(authenticator) => authenticator.path.clone(),
                Sort::Conversion(versions) => {
                    self.check_versions(versions)?;
                    continue;
                }
            };
            // The API server takes only paths whose segments are DNS names.
            let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
            let is_label = |part: &str| {
                part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-')
            };
            if !path.strip_prefix('/').is_some_and(|rest| rest.split(['/', '.']).all(is_label)) {
                return Err(Error::usage(format!("{path:?} is not a lower-case path such as /check-pods")));
            }
            if !paths.insert(path.clone()) {
                return Err(Error::usage(format!("{path} is taken; give the webhook another `path`")));
            }
        }
        Ok(())
    }

    fn check_versions(&self, versions: &Versions) -> Result<()> {
        let hub = &versions.hub.gvk;
        let distinct: BTreeSet<_> = versions.gvks().collect();
        let mut defined = self.crd_of(&versions.hub).into_iter().flat_map(Crd::gvks);
        let problem = if let Some(stranger) = versions.gvks().find(|gvk| !gvk.same_kind(hub)) {
            format!("has the spoke {stranger}, which is another kind")
        } else if distinct.len() < versions.gvks().count() {
            "has a version twice".to_owned()
        } else if self.conversions().filter(|other| other.hub.gvk.same_kind(hub)).count() > 1 {
            "is declared twice".to_owned()
        } else if let Some(missing) = defined.find(|gvk| !distinct.contains(gvk)) {
            format!("lacks a spoke for {missing}")
        } else {
            return Ok(());
        };
        Err(Error::usage(format!("the conversion through {hub} {problem}")))
    }

    pub fn configurations(&self, site: &Site) -> Result<Configurations> {
        self.check()?;
        site.host()?;
        let conversion: CustomResourceConversion = typed(json!({
            "strategy": "Webhook",
            "webhook": {"clientConfig": site.client_config(converter::PATH), "conversionReviewVersions": ["v1"]},
        }))?;
        Ok(Configurations {
            mutating: typed(self.configuration(true, site)?)?,
            validating: typed(self.configuration(false, site)?)?,
            conversions: self.converted()?.into_iter().map(|name| (name, conversion.clone())).collect(),
            self_managed: self.grants(site)?,
        })
    }

    fn grants(&self, site: &Site) -> Result<Vec<Grant>> {
        let inject = |group, resource, names| {
            let verbs = &["get", "list", "patch", "watch"];
            Grant { group, resource, namespace: None, names, verbs }
        };
        let named = |mutating| self.rules(mutating).take(1).map(|_| site.configuration()).collect();
        // Only because the Secret is created by an apply can `create` be limited to its name.
        let secret = Grant {
            namespace: Some(site.namespace.clone()),
            verbs: &["create", "get", "list", "patch", "watch"],
            ..inject("", "secrets", self.webhooks.iter().take(1).map(|_| site.secret()).collect())
        };
        let all = [
            secret,
            inject(REGISTRATION, "mutatingwebhookconfigurations", named(true)),
            inject(REGISTRATION, "validatingwebhookconfigurations", named(false)),
            inject("apiextensions.k8s.io", "customresourcedefinitions", self.converted()?),
        ];
        Ok(all.into_iter().filter(|grant| !grant.names.is_empty()).collect())
    }

    /// Null if it would be empty.
    fn configuration(&self, mutating: bool, site: &Site) -> Result<Value> {
        let entry = |rule: &Rule| self.entry(rule, site).map_err(|error| error.context(rule.path()));
        let webhooks = self.rules(mutating).map(entry).collect::<Result<Vec<_>>>()?;
        let any = !webhooks.is_empty();
        Ok(any.then(|| json!({"metadata": {"name": site.configuration()}, "webhooks": webhooks})).into())
    }

    fn entry(&self, rule: &Rule, site: &Site) -> Result<Value> {
        let (gvk, options) = (&rule.kind.gvk, rule.kind.options());
        if options.filter.len() > options.filter.labels.len() {
            return Err(Error::usage("a webhook cannot select by field; use `only_if`"));
        }
        let scope = options.namespaces.as_ref().or(site.namespaces.as_ref()).unwrap_or(self.namespaces);
        let mut namespaces = match scope.source() {
            NamespaceSource::Named(names) => Selector::default().is_in(NAMESPACE_NAME, names),
            NamespaceSource::Labelled(selector) => selector,
            NamespaceSource::All => Selector::default(),
        };
        if !gvk.group().contains('.') || steersman_wire::Schema::of(&gvk.api_version(), gvk.kind()).is_some()
        {
            namespaces = namespaces.not_in(NAMESPACE_NAME, [&site.namespace]);
        }
        let subresource = rule.subresource.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        let conditions = rule.conditions.iter().map(|(name, cel)| json!({"name": name, "expression": cel}));
        let path = rule.path();
        Ok(json!({
            // Senders see this name in every denial.
            "name": format!("{}.{}", path[1..].replace('/', "."), site.configuration()),
            "admissionReviewVersions": ["v1"],
            "clientConfig": site.client_config(&path),
            "failurePolicy": if rule.ignore_failures { "Ignore" } else { "Fail" },
            "matchConditions": (!rule.conditions.is_empty()).then(|| conditions.collect::<Value>()),
            "namespaceSelector": namespaces.to_label_selector()?,
            "objectSelector": options.filter.labels.to_label_selector()?,
            "reinvocationPolicy": rule.reinvoke.then_some("IfNeeded"),
            "rules": [{
                "apiGroups": [gvk.group()],
                "apiVersions": [gvk.version()],
                "operations": rule.operations,
                "resources": [self.plural(&rule.kind)? + &subresource],
            }],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": rule.timeout.as_secs(),
        }))
    }
}

/// Returns its path.
fn check_rule(rule: &Rule) -> Result<String> {
    let problem = if rule.operations.is_empty() {
        "has no operations"
    } else if rule.mutating && rule.operations.contains(&Operation::Delete) {
        "cannot default a deletion"
    } else if rule.reinvoke && !rule.mutating {
        "is no defaulter, so it cannot be reinvoked"
    } else if !(1..=30).contains(&rule.timeout.as_secs()) || rule.timeout.subsec_nanos() != 0 {
        "needs a timeout of whole seconds from 1 to 30"
    } else {
        return Ok(rule.path());
    };
    Err(Error::usage(format!("the webhook {} {problem}", rule.path())))
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|error| Error::usage(format!("cannot describe a webhook: {error}")))
}
