//! Self-managed certificates. Every replica does the same, and the Secret's version settles who was first.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    Declared, Site,
    configuration::REGISTRATION,
    keyring::{Keyring, Pair, since_epoch},
};
use crate::{
    cache::Subscription,
    client::{Client, Patch},
    error::{Error, Reason, Result},
    object::{Dynamic, Key, Kind, Namespaces},
    server::Certificate,
};

const LIFETIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_secs(100 * 365 * 86_400);
/// For every replica to see the Secret, and every API server the bundle.
const LONGEST_REST: Duration = Duration::from_secs(300);
/// Keeps a quarrel with another injector slow.
const GAP: Duration = Duration::from_millis(100);

pub(crate) struct Keeper {
    client: Client,
    host: String,
    lifetime: Duration,
    secret: (Kind, Key),
    /// The configurations and CRDs that carry the bundle.
    holders: Vec<(Kind, Key)>,
    certificate: Certificate,
    serving: Pair,
    /// What the Secret holds, and since when its bundle has been everywhere.
    resting: Option<(Keyring, Instant)>,
}

fn one(api_version: &str, kind: &str, key: Key) -> Result<(Kind, Key)> {
    // RBAC's `resourceNames` admits a list or watch only with this selector.
    let kind = Kind::new(api_version, kind)?.field("metadata.name", key.name());
    Ok((kind.namespaces(key.namespace().map_or_else(Namespaces::all, |own| Namespaces::named([own]))), key))
}

impl Keeper {
    pub fn new(client: Client, declared: &Declared<'_>, site: &Site, lifetime: Duration) -> Result<Self> {
        if !LIFETIMES.contains(&lifetime) {
            return Err(Error::config("--webhook-cert-lifetime must be from 10 s to 100 years"));
        }
        let mut holders = Vec::new();
        for (mutating, kind) in
            [(true, "MutatingWebhookConfiguration"), (false, "ValidatingWebhookConfiguration")]
        {
            if declared.rules(mutating).next().is_some() {
                holders.push(one(&format!("{REGISTRATION}/v1"), kind, Key::named(site.configuration()))?);
            }
        }
        for name in declared.converted()? {
            let (kind, key) = one("apiextensions.k8s.io/v1", "CustomResourceDefinition", Key::named(name))?;
            holders.push((kind.without(["spec.versions"]), key));
        }
        let host = site.host()?;
        // A name that no certificate can have would otherwise be issued for again and again.
        rustls::pki_types::ServerName::try_from(&*host)
            .map_err(|_| Error::config(format!("no certificate can be issued for {host:?}")))?;
        Ok(Self {
            client,
            host,
            lifetime,
            secret: one("v1", "Secret", Key::new(&site.namespace, site.secret()))?,
            holders,
            certificate: Certificate::default(),
            serving: Pair::default(),
            resting: None,
        })
    }

    pub fn certificate(&self) -> Certificate {
        self.certificate.clone()
    }

    /// Waits for a certificate. A bundle that cannot be injected is left to [`keep`](Self::keep), since the
    /// write may need these very webhooks.
    pub async fn obtain(&mut self, show: impl Fn(Option<String>)) {
        let mut pause = GAP;
        loop {
            let passed = self.pass().await;
            if self.serving != Pair::default() {
                return;
            }
            report(passed, &show);
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(10));
        }
    }

    /// Rotates, and mends drift, for ever. `show` is told what is wrong after each pass.
    pub async fn keep(mut self, show: impl Fn(Option<String>)) {
        let changed = Arc::new(Notify::new());
        let watch = |(kind, _): &(Kind, Key)| {
            let changed = changed.clone();
            let sink = Arc::new(move |_: &_| changed.notify_one());
            Subscription::new(&self.client.cache, &kind.spec, &Namespaces::all(), sink)
        };
        let _watches: Vec<_> = self.holders.iter().chain([&self.secret]).map(watch).collect();
        loop {
            let passed = self.pass().await;
            let period = (self.rest() / 4).min(Duration::from_secs(if passed.is_ok() { 60 } else { 5 }));
            report(passed, &show);
            sleep(GAP).await;
            _ = timeout(period, changed.notified()).await;
        }
    }

    fn rest(&self) -> Duration {
        (self.lifetime / 10).min(LONGEST_REST)
    }

    async fn pass(&mut self) -> Result<()> {
        let resting = self.resting.take();
        let (secrets, key) = (self.client.of::<Dynamic>(&self.secret.0), &self.secret.1);
        let secret = match secrets.get_opt(key.clone()).await? {
            Some(secret) => secret,
            None => {
                secrets
                    .apply(json!({"metadata": {"name": key.name(), "namespace": key.namespace()}}).into())
                    .await?
            }
        };
        let (stored, now) = (Keyring::read(&secret["data"]), Timestamp::now());
        let since = resting.filter(|(ring, _)| *ring == stored).map(|(_, since)| since);
        let rested = since.is_some_and(|since| since.elapsed() >= self.rest());
        if stored.current.works(&self.host, since_epoch(now)) {
            self.serve(&stored.current)?;
        }

        let ring = stored.advanced(&self.host, self.lifetime, now, &self.serving, rested)?;
        if ring != stored {
            let patch = Patch::Merge(json!({"data": ring.write()}));
            self.client.if_unchanged().patch(&secret, patch).await?;
            self.serve(&ring.current)?;
        }
        let (bundle, mut in_place) = (BASE64_STANDARD.encode(ring.bundle()), Ok(ring == stored));
        for (kind, key) in &self.holders {
            let found = self.inject(kind, key, &bundle).await;
            in_place = in_place.and_then(|others| found.map(|found| others && found));
        }
        let since = if in_place? { since } else { None };
        self.resting = Some((ring, since.unwrap_or_else(Instant::now)));
        Ok(())
    }

    fn serve(&mut self, pair: &Pair) -> Result<()> {
        if self.certificate.set(pair.certificate.as_bytes(), pair.key.as_bytes())? {
            tracing::info!(secret = %self.secret.1, "serving a new certificate");
            self.serving = pair.clone();
        }
        Ok(())
    }

    /// Returns whether there was nothing to do.
    async fn inject(&self, kind: &Kind, key: &Key, bundle: &str) -> Result<bool> {
        let Some(holder) = self.client.of::<Dynamic>(kind).get_opt(key.clone()).await? else {
            return Ok(true);
        };
        let webhooks =
            (0..holder["webhooks"].as_array().map_or(0, Vec::len)).map(|i| format!("/webhooks/{i}"));
        let places = webhooks.chain(["/spec/conversion/webhook".to_owned()]).map(|at| at + "/clientConfig");
        let stale = places.filter(|at| holder.pointer(at).is_some_and(|config| config["caBundle"] != bundle));
        let steps: Vec<Value> =
            stale.map(|at| json!({"op": "add", "path": at + "/caBundle", "value": bundle})).collect();
        if steps.is_empty() {
            return Ok(true);
        }
        self.client.if_unchanged().patch(&holder, Patch::Json(steps.into())).await?;
        tracing::info!(kind = kind.gvk().kind(), name = key.name(), "injected the CA bundle");
        Ok(false)
    }
}

fn report(passed: Result<()>, show: impl Fn(Option<String>)) {
    // A conflict means that another replica was first.
    let error = passed.err().filter(|error| error.reason() != Reason::Conflict);
    let problem = error.map(|error| format!("cannot keep the webhooks' certificate up to date: {error}"));
    problem.iter().for_each(|problem| tracing::warn!("{problem}"));
    show(problem);
}
