use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use hashbrown::HashMap;
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::APIResourceList, version::Info};
use parking_lot::{Mutex, RwLock};
use steersman_wire::Schema;
use tokio::time::Instant;

use super::{Call, Transport, call::group_path};
use crate::{
    error::{Error, Reason, Result},
    object::{Gvk, Resource},
};

/// How long an answer is used before the server is asked again. A miss or a 404 asks at once.
const FRESH_FOR: Duration = Duration::from_secs(10 * 60);

/// What the server serves, fetched one group version at a time as kinds are used.
#[derive(Default)]
pub(super) struct Discovery {
    known: RwLock<HashMap<Gvk, Known>>,
    groups: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Fetch>>>>>,
    minor_version: Mutex<Option<u32>>,
}

struct Known {
    resource: Arc<Resource>,
    fresh_until: Instant,
}

struct Fetch {
    started: Instant,
    ended: Instant,
    result: Result<APIResourceList>,
}

impl Transport {
    /// How the server serves a kind. Fails with [`Reason::UnknownKind`] if it does not.
    pub async fn resolve(&self, gvk: &Gvk) -> Result<Arc<Resource>> {
        let asked = Instant::now();
        let discovery = &self.shared.discovery;
        if let Some(known) = discovery.known.read().get(gvk).filter(|known| asked < known.fresh_until) {
            return Ok(known.resource.clone());
        }
        let api_version = gvk.api_version();
        let group = discovery.groups.lock().entry(api_version.clone()).or_default().clone();
        let mut latest = group.lock().await;
        // Callers share a fetch. But one that began before this call proves no kind absent,
        // as its CRD may have been installed meanwhile.
        let answers = |fetch: &Fetch| match &fetch.result {
            _ if fetch.started > asked => true,
            Ok(list) => fetch.ended > asked && list.resources.iter().any(|r| r.kind == gvk.kind()),
            Err(error) => fetch.ended > asked && error.reason() != Reason::UnknownKind,
        };
        let fetch = match latest.take().filter(answers) {
            Some(fetch) => fetch,
            None => {
                let started = Instant::now();
                let result = self.fetch(&Call::get(group_path(&api_version))).await.and_then(|r| r.json());
                Fetch { started, ended: Instant::now(), result }
            }
        };
        match &latest.insert(fetch).result {
            Ok(list) => discovery.learn(gvk, api_version, list).ok_or_else(|| unknown(gvk)),
            Err(error) if matches!(error.reason(), Reason::UnknownKind | Reason::NotFound) => {
                Err(unknown(gvk))
            }
            Err(error) => Err(error.clone()),
        }
    }

    /// Makes the next [`Self::resolve`] ask the server.
    pub fn forget(&self, gvk: &Gvk) {
        if let Some(known) = self.shared.discovery.known.write().get_mut(gvk) {
            known.fresh_until = Instant::now();
        }
    }

    /// Whether the server encodes lists item by item, so that an unpaged one costs it little memory.
    pub async fn streams_lists(&self) -> bool {
        let cached = &self.shared.discovery.minor_version;
        if cached.lock().is_none()
            && let Ok(info) = self.fetch(&Call::get("/version")).await.and_then(|reply| reply.json::<Info>())
        {
            *cached.lock() = Some(info.minor.trim_end_matches('+').parse().unwrap_or(0));
        }
        cached.lock().is_some_and(|minor| minor >= 33)
    }
}

impl Discovery {
    fn learn(&self, gvk: &Gvk, api_version: String, list: &APIResourceList) -> Option<Arc<Resource>> {
        let served = list.resources.iter().find(|r| r.kind == gvk.kind() && !r.name.contains('/'))?;
        let status = format!("{}/status", served.name);
        let mut known = self.known.write();
        let protobuf = match known.get(gvk) {
            Some(earlier) => earlier.resource.protobuf.clone(),
            None => Arc::new(AtomicBool::new(Schema::of(&api_version, gvk.kind()).is_some())),
        };
        let resource = Arc::new(Resource {
            gvk: gvk.clone(),
            api_version,
            plural: served.name.clone(),
            namespaced: served.namespaced,
            has_status: list.resources.iter().any(|r| r.name == status),
            stored: served.verbs.iter().any(|verb| verb == "get"),
            protobuf,
        });
        known.insert(
            gvk.clone(),
            Known { resource: resource.clone(), fresh_until: Instant::now() + FRESH_FOR },
        );
        Some(resource)
    }
}

pub(super) fn unknown(gvk: &Gvk) -> Error {
    Error::new(Reason::UnknownKind, format!("the server does not serve {gvk}; is its CRD installed?"))
}
