//! The whole operator: a Site publishes a copy of its theme, and says whether it is ready.

use k8s_openapi::api::core::v1::ConfigMap;
use steersman::prelude::*;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
pub struct SiteSpec {
    /// The name of a ConfigMap in the same namespace.
    pub theme: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SiteStatus {
    #[serde(default)]
    pub conditions: Conditions,
}

async fn reconcile(site: Obj<Site>, cx: Ctx) -> anyhow::Result<Action> {
    // Runs again when this ConfigMap appears, changes or goes.
    let theme = cx.get_opt::<ConfigMap>(site.sibling(&site.spec.theme)).await?;
    if let Some(theme) = &theme {
        let page = ConfigMap { metadata: site.child("page"), data: theme.data.clone(), ..Default::default() };
        cx.apply_owned(&site, page).await?;
    }
    let reason = if theme.is_some() { "Published" } else { "ThemeMissing" };
    cx.edit_status(&site, |status| status.conditions.set("Ready", theme.is_some(), reason)).await?;
    Ok(Action::Done)
}

/// To run it in a cluster, the whole of `main` is `operator().main().await`.
pub fn operator() -> Operator {
    let sites = Controller::new("site", kind::<Site>(), reconcile).owns(kind::<ConfigMap>());
    Operator::new("sites").crd::<Site>().controller(sites)
}
