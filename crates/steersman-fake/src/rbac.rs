//! Role-based access control.

use serde_json::Value;

use crate::{
    User,
    call::Call,
    json::Json,
    selector::Selector,
    state::State,
    status::{Failure, Result},
    store::key,
};

const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";

/// Something that a user wants to do, to a resource or else to a `path`.
#[derive(Default)]
pub(crate) struct Access<'a> {
    pub(crate) verb: &'a str,
    pub(crate) group: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) path: &'a str,
}

impl<'a> Access<'a> {
    pub(crate) fn of_review(spec: &'a Value) -> Self {
        let asked = spec.get("resourceAttributes").unwrap_or(&spec["nonResourceAttributes"]);
        let [verb, group, resource, subresource, namespace, name, path] =
            ["verb", "group", "resource", "subresource", "namespace", "name", "path"]
                .map(|field| asked[field].text());
        Self { verb, group, resource, subresource, namespace, name, path }
    }

    fn target(&self) -> String {
        format!("{}/{}", self.resource, self.subresource).trim_end_matches('/').into()
    }

    fn is_granted_by(&self, rule: &Value) -> bool {
        let lists = |field: &str, value: &str| rule[field].has("*") || rule[field].has(value);
        if !self.path.is_empty() {
            let covers = |url: &str| {
                url.strip_suffix('*').map_or(url == self.path, |start| self.path.starts_with(start))
            };
            return lists("verbs", self.verb)
                && rule["nonResourceURLs"].items().iter().map(Json::text).any(covers);
        }
        lists("verbs", self.verb)
            && lists("apiGroups", self.group)
            && (lists("resources", &self.target())
                || rule["resources"].has(&format!("*/{}", self.subresource)))
            && (rule["resourceNames"].items().is_empty() || rule["resourceNames"].has(self.name))
    }

    pub(crate) fn refusal(&self, user: &User) -> String {
        let place = match self.namespace {
            "" => "at the cluster scope".into(),
            namespace => format!("in the namespace {namespace:?}"),
        };
        let Self { verb, group, .. } = self;
        format!(
            "User {:?} cannot {verb} resource {:?} in API group {group:?} {place}",
            user.name,
            self.target()
        )
    }
}

impl State {
    pub(crate) fn allows(&self, user: &User, access: &Access<'_>) -> bool {
        let about_self = ["authentication.k8s.io", "authorization.k8s.io"].contains(&access.group)
            && access.resource.starts_with("selfsubject");
        about_self
            || user.groups.iter().any(|group| group == "system:masters")
            || self.rules(user, access.namespace).into_iter().any(|rule| access.is_granted_by(rule))
    }

    /// The rules of every role that is bound to the user, everywhere or in `namespace`.
    pub(crate) fn rules(&self, user: &User, namespace: &str) -> Vec<&Value> {
        let everywhere = self.store.scan("clusterrolebindings.rbac.authorization.k8s.io", "");
        let here = self.store.scan("rolebindings.rbac.authorization.k8s.io", &format!("{namespace}/"));
        let mut roles = Vec::new();
        for (_, binding) in everywhere.chain(here) {
            let home = binding.meta("namespace").text();
            if binding["subjects"].items().iter().any(|subject| is_subject(user, subject, home)) {
                let name = binding["roleRef"]["name"].text();
                roles.extend(match binding["roleRef"]["kind"].text() {
                    "Role" => self.store.get("roles.rbac.authorization.k8s.io", &key(home, name)),
                    _ => self.store.get(CLUSTER_ROLES, name),
                });
            }
        }
        // In a cluster, a controller copies these roles' rules into the role that aggregates them.
        let selectors = roles.iter().flat_map(|role| role["aggregationRule"]["clusterRoleSelectors"].items());
        for selector in selectors.map(Selector::of_labels).collect::<Vec<_>>() {
            roles.extend(
                self.store
                    .scan(CLUSTER_ROLES, "")
                    .map(|(_, role)| role)
                    .filter(|role| selector.matches(role)),
            );
        }
        roles.into_iter().flat_map(|role| role["rules"].items()).collect()
    }
}

fn is_subject(user: &User, subject: &Value, home: &str) -> bool {
    let name = subject["name"].text();
    match subject["kind"].text() {
        "User" => user.name == name,
        "Group" => user.groups.iter().any(|group| group == name),
        "ServiceAccount" => {
            user.name
                == format!("system:serviceaccount:{}:{name}", subject["namespace"].as_str().unwrap_or(home))
        }
        _ => false,
    }
}

impl Call {
    pub(crate) fn authorize(&self, verb: &str) -> Result<()> {
        let selector = ["list", "watch"].contains(&verb).then(|| self.selector().ok()).flatten();
        let name = selector.as_ref().and_then(Selector::name).unwrap_or(&self.name);
        let access = Access {
            verb,
            group: &self.resource.group,
            resource: &self.resource.plural,
            subresource: &self.subresource,
            // A Namespace counts as being in itself.
            namespace: if self.resource.built_in_kind() == "Namespace" {
                &self.name
            } else {
                &self.namespace
            },
            name,
            path: "",
        };
        if self.server.state.lock().allows(&self.user, &access) {
            return Ok(());
        }
        Err(Failure::forbidden(&self.resource, name, access.refusal(&self.user)))
    }
}
