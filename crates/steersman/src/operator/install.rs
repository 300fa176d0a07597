//! From the declarations and the flags to how the operator will run in a cluster.

use std::{ffi::OsString, time::Duration};

use super::{Flags, Operator, webhook_flags::Certs};
use crate::{
    error::{Error, Result},
    manager::SHUTDOWN_TIMEOUT,
    manifests::{Certificates, Format, Manifests, Options, Plan, RELEASE_NAMESPACE, Task, Webhooks},
    object::{NamespaceSource, Namespaces},
    rbac::{Access, Catalogue, Permit, Place, Rights},
    server::BindAddress,
    webhook::{Address, AnyWebhook},
};

const METRICS_PORT: u16 = 8443;
const CERT_FOLDER: &str = "/etc/webhook-cert";

/// The Deployment's arguments, each as `--flag` or `--flag=value`.
struct Args(Vec<String>);

impl Args {
    fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|arg| arg.split('=').next() == Some(flag))
    }

    fn remove(&mut self, flag: &str) {
        self.0.retain(|arg| arg.split('=').next() != Some(flag));
    }

    fn set(&mut self, flag: &str, value: impl std::fmt::Display) {
        self.remove(flag);
        self.0.push(format!("{flag}={value}"));
    }
}

impl Operator {
    /// Grants verbs on a [`Kind`](crate::Kind) or an [`Access`] in the printed roles, without watching.
    ///
    /// It is for what no other declaration implies: live reads, writes to objects that a controller does
    /// not own, subresources, and watches that are added at run time. An apply needs `create` and `patch`.
    /// A wildcard or a word that is no verb makes [`manifests`](Self::manifests) fail.
    pub fn permits(
        mut self,
        on: impl Into<Access>,
        verbs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.permits.push(Permit::new(on.into(), verbs));
        self
    }

    /// What `<operator> manifests <args>` prints or writes. Nothing connects, and no state is set up.
    ///
    /// Fails with `Config` if a flag is unknown or could not work in a Pod, and with `Usage` if a declaration cannot.
    pub fn manifests(&self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Manifests> {
        let flags = Flags::from_args(
            [OsString::from("manifests")].into_iter().chain(args.into_iter().map(Into::into)),
        )?;
        let Some(Task::Manifests(options)) = &flags.task else {
            return Err(Error::config("these are not arguments of `manifests`"));
        };
        self.plan(&flags, options)
    }

    pub(super) fn plan(&self, flags: &Flags, options: &Options) -> Result<Manifests> {
        let Some((_, given)) = options.run_with.split_first() else {
            return Err(Error::usage(
                "the Deployment would lack this program's flags; parse them with `parse_from(Flags::args::<Args>())`",
            ));
        };
        let mut args = Args(given.to_vec());
        // They name the printer's cluster. The Pod has its ServiceAccount.
        args.remove("--kubeconfig");
        args.remove("--context");

        let home = match (options.format, &options.install_namespace) {
            (Format::Helm, Some(_)) => {
                return Err(Error::config(
                    "a chart takes no --install-namespace; give `helm install` the namespace",
                ));
            }
            (Format::Helm, None) => RELEASE_NAMESPACE.to_owned(),
            (_, given) => given.clone().unwrap_or_else(|| format!("{}-system", self.name)),
        };
        let scope = self.scope(flags, options, &home, &mut args)?;
        let webhooks = self.deployed_webhooks(flags, options, &home, &scope, &mut args)?;
        let mut rights = self.rights(options, &home, scope.source())?;

        let election = flags.election.in_a_pod(self.election.clone());
        args.set("--leader-elect", election.is_some());
        if let Some(lease) = &election {
            lease.check()?;
            let place = Place::Namespace(lease.namespace.clone().unwrap_or_else(|| home.clone()));
            let (group, name) = ("coordination.k8s.io", std::slice::from_ref(&lease.name));
            // RBAC sees no name in a create.
            rights.add(&place, group, "leases", None, &["create"]);
            rights.add(&place, group, "leases", Some(name), &["get", "update", "watch"]);
        } else if options.replicas > Some(1) && !self.controllers.is_empty() {
            return Err(Error::config("several replicas would all reconcile; leave --leader-elect on"));
        }

        let mut metrics_port = reachable("--metrics-bind-address", &flags.metrics_bind_address)?;
        if metrics_port.is_none() && !args.has("--metrics-bind-address") {
            args.set("--metrics-bind-address", format_args!(":{METRICS_PORT}"));
            metrics_port = Some(METRICS_PORT);
        }
        if metrics_port.is_some() && flags.metrics_secure {
            rights.add(&Place::Cluster, "authentication.k8s.io", "tokenreviews", None, &["create"]);
            rights.add(&Place::Cluster, "authorization.k8s.io", "subjectaccessreviews", None, &["create"]);
        }
        let self_managed = webhooks.iter().filter(|w| matches!(w.certificates, Certificates::SelfManaged));
        for grant in self_managed.flat_map(|webhooks| &webhooks.configurations.self_managed) {
            let place = grant.namespace.clone().map_or(Place::Cluster, Place::Namespace);
            rights.add(&place, grant.group, grant.resource, Some(&grant.names), grant.verbs);
        }

        let probe_port = reachable("--health-probe-bind-address", &flags.health_probe_bind_address)?;
        let mut ports: Vec<_> = [probe_port, metrics_port, webhooks.as_ref().map(|w| w.port)].into();
        ports.sort();
        if let Some([Some(port), _]) = ports.windows(2).find(|pair| pair[0].is_some() && pair[0] == pair[1]) {
            return Err(Error::config(format!("probes, metrics and webhooks cannot share the port {port}")));
        }
        let delay = webhooks.as_ref().map_or(Duration::ZERO, |_| flags.webhooks.webhook_shutdown_delay);
        Manifests::new(&Plan {
            name: &self.name,
            namespace: &home,
            options,
            crds: &self.crds,
            rules: rights.rules(),
            args: args.0,
            elects: election.is_some(),
            shutdown: flags.graceful_shutdown_timeout.unwrap_or(SHUTDOWN_TIMEOUT).saturating_add(delay),
            probe_port,
            metrics_port,
            metrics_secure: flags.metrics_secure,
            webhooks,
        })
    }

    fn scope(&self, flags: &Flags, options: &Options, home: &str, args: &mut Args) -> Result<Namespaces> {
        let names = flags.watched_namespaces()?;
        args.remove("--namespace");
        match (options.single_namespace, names.is_empty()) {
            (true, true) => Ok(Namespaces::named([home])),
            (true, false) => Err(Error::config(
                "--single-namespace watches the --install-namespace, so it takes no --namespace or $WATCH_NAMESPACE",
            )),
            (false, true) => Ok(self.namespaces.clone()),
            (false, false) => {
                // They may have come from the environment, which the Pod does not inherit.
                args.set("--namespace", names.join(","));
                Ok(Namespaces::named(names))
            }
        }
    }

    fn deployed_webhooks(
        &self,
        flags: &Flags,
        options: &Options,
        home: &str,
        scope: &Namespaces,
        args: &mut Args,
    ) -> Result<Option<Webhooks>> {
        let flags = &flags.webhooks;
        if !self.has_webhooks() {
            return Ok(None);
        }
        let Some(port) = reachable("--webhook-host and --webhook-port", &flags.address()?)? else {
            tracing::warn!("webhooks are turned off, so nothing will be defaulted, validated or converted");
            args.set("--enable-webhooks", false);
            return Ok(None);
        };
        if flags.webhook_namespace.as_ref().is_some_and(|namespace| namespace != home) {
            return Err(Error::config(
                "--webhook-namespace must be the --install-namespace, where the Pods are",
            ));
        }
        let chosen = args.has("--webhook-certs").then_some(flags.webhook_certs);
        let certificates = match (chosen, options.cert_manager) {
            (Some(Certs::SelfManaged), true) => {
                return Err(Error::config(
                    "--cert-manager and --webhook-certs=self-managed exclude each other",
                ));
            }
            (Some(Certs::Files), _) | (_, true) => {
                let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
                let folder = flags.webhook_cert_path.as_deref().map_or(CERT_FOLDER.to_owned(), text);
                args.set("--webhook-cert-path", &folder);
                Certificates::Mounted {
                    folder,
                    chain: text(&flags.webhook_cert_name),
                    key: text(&flags.webhook_cert_key),
                }
            }
            _ => {
                args.set("--webhook-certs", "self-managed");
                Certificates::SelfManaged
            }
        };
        let mut site = self.webhook_site(home);
        site.address = flags.webhook_url.clone().map_or(site.address, Address::Url);
        site.namespaces = Some(scope.clone());
        Ok(Some(Webhooks { configurations: self.webhook_configurations(&site)?, site, port, certificates }))
    }

    /// What the declarations need, whatever servers and Lease there are.
    fn rights(&self, options: &Options, home: &str, scope: NamespaceSource) -> Result<Rights> {
        let permits =
            || self.controllers.iter().flat_map(|controller| &controller.permits).chain(&self.permits);
        let read_by_webhooks = || self.webhooks.iter().flat_map(AnyWebhook::reads);

        let mut catalogue = Catalogue::default();
        options.plural.iter().for_each(|(gvk, plural)| catalogue.learn(gvk, Some(plural), None));
        options.cluster_scoped.iter().for_each(|gvk| catalogue.learn(gvk, None, Some(false)));
        for crd in &self.crds {
            let plural = crd.name().split('.').next();
            crd.gvks().for_each(|gvk| catalogue.learn(&gvk, plural, Some(crd.is_namespaced())));
        }
        let watched =
            self.controllers.iter().flat_map(|controller| &controller.watches).map(|watch| &watch.spec);
        for kind in watched.chain(read_by_webhooks()).chain(permits().map(|permit| &permit.access.kind)) {
            catalogue.learn(&kind.gvk, kind.plural.as_deref(), kind.namespaced);
        }

        let mut rights = Rights::new(catalogue, home, scope);
        self.controllers.iter().for_each(|controller| controller.claim(&mut rights));
        read_by_webhooks().for_each(|kind| rights.watch(kind));
        if !self.tasks.is_empty() {
            rights.record_events(None);
        }
        for permit in permits() {
            permit.check()?;
            rights.allow(&permit.access, &permit.verbs.iter().map(String::as_str).collect::<Vec<_>>());
        }
        Ok(rights)
    }
}

/// The port of a server that is called from outside the Pod, or `None` if it is off.
fn reachable(flag: &str, address: &BindAddress) -> Result<Option<u16>> {
    match address.host_and_port() {
        None => Ok(None),
        Some(("" | "0.0.0.0" | "[::]", port @ 1..)) => Ok(Some(port)),
        Some(_) => Err(Error::config(format!(
            "{flag}: nothing outside the Pod could reach {address}; use a fixed port on every interface"
        ))),
    }
}
