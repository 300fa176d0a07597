//! Who is calling: users, tokens, and the reviews that ask about them.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, header};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    call::Call,
    json::{Json, time_in},
    rbac::Access,
    state::State,
    status::{Failure, Result, invalid},
    store::Object,
};

/// The identity that requests are made under.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
}

impl User {
    /// A member of `system:masters`, who may do anything.
    pub fn admin() -> Self {
        Self::new("admin", &["system:masters"])
    }

    /// A user who may do what RBAC grants to the name, to `groups` or to `system:authenticated`.
    pub fn new(name: impl Into<String>, groups: &[&str]) -> Self {
        let groups = groups.iter().chain(&["system:authenticated"]).map(|group| (*group).into()).collect();
        Self { name: name.into(), groups }
    }

    /// The user that a token of this ServiceAccount stands for.
    pub fn service_account(namespace: &str, name: &str) -> Self {
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        Self::new(format!("system:serviceaccount:{namespace}:{name}"), &groups)
    }

    pub(crate) fn info(&self) -> Value {
        json!({"username": self.name, "groups": self.groups})
    }
}

/// What a token stands for.
pub(crate) struct Grant {
    user: Arc<User>,
    /// The ServiceAccount that must still exist, and when the token expires.
    bound: Option<(Object, Instant)>,
}

impl State {
    pub(crate) fn issue_token(
        &mut self,
        user: User,
        bound: Option<(Object, Instant)>,
    ) -> std::io::Result<String> {
        let mut bytes = [0; 16];
        let random = crate::webhook::provider().secure_random;
        random.fill(&mut bytes).map_err(|_| std::io::Error::other("the system gave no random bytes"))?;
        let token = format!("{:032x}", u128::from_le_bytes(bytes));
        self.tokens.insert(token.clone(), Grant { user: Arc::new(user), bound });
        Ok(token)
    }

    fn bearer(&self, token: &str) -> Option<Arc<User>> {
        let grant = self.tokens.get(token)?;
        let valid = grant.bound.as_ref().is_none_or(|(account, expiry)| {
            let current = self.store.get("serviceaccounts", &crate::store::key_of(account));
            Instant::now() < *expiry
                && current.is_some_and(|current| current.meta("uid") == account.meta("uid"))
        });
        valid.then(|| grant.user.clone())
    }

    pub(crate) fn authenticate(
        &self,
        headers: &HeaderMap,
        tokenless: Option<Arc<User>>,
    ) -> Result<Arc<User>> {
        let values = |name: &str| -> Vec<&str> {
            headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default()).collect()
        };
        let user = match values(header::AUTHORIZATION.as_str()).first() {
            Some(value) => value.strip_prefix("Bearer ").and_then(|token| self.bearer(token)),
            None => tokenless,
        };
        let user = user.ok_or_else(|| Failure::new(401, "Unauthorized", "Unauthorized"))?;
        let Some(&name) = values("impersonate-user").first() else { return Ok(user) };
        let groups = values("impersonate-group");
        let account = name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        let target =
            account.map_or(("users", "", name), |(namespace, name)| ("serviceaccounts", namespace, name));
        for (resource, namespace, name) in groups.iter().map(|group| ("groups", "", *group)).chain([target]) {
            let access = Access { verb: "impersonate", resource, namespace, name, ..Access::default() };
            if !self.allows(&user, &access) {
                let message = format!("{resource} {name:?} is forbidden: {}", access.refusal(&user));
                return Err(Failure::new(403, "Forbidden", message));
            }
        }
        Ok(Arc::new(match account {
            Some((namespace, name)) if groups.is_empty() => User::service_account(namespace, name),
            _ => User::new(name, &groups),
        }))
    }
}

impl Call {
    pub(crate) fn request_token(&self) -> Result<Value> {
        let mut request = self.document()?;
        let account = self.stored().ok_or_else(|| self.not_found())?;
        if !request["spec"]["boundObjectRef"].is_null() || !request["spec"]["audiences"].items().is_empty() {
            return Err(Failure::unmodelled("tokens with audiences or a bound object"));
        }
        let asked = request["spec"]["expirationSeconds"].as_i64().unwrap_or(3600);
        let Some(seconds) = u32::try_from(asked).ok().filter(|seconds| *seconds >= 600) else {
            let cause =
                invalid("spec.expirationSeconds", asked, "must be between 10 minutes and 2^32 seconds");
            return Err(Failure::invalid("authentication.k8s.io", "TokenRequest", &self.name, &[cause]));
        };
        let bound = Some((account, Instant::now() + Duration::from_secs(seconds.into())));
        let user = User::service_account(&self.namespace, &self.name);
        let token = self.server.state.lock().issue_token(user, bound).map_err(Failure::internal)?;
        request["apiVersion"] = "authentication.k8s.io/v1".into();
        request["kind"] = "TokenRequest".into();
        request["metadata"] = json!({"name": self.name, "namespace": self.namespace});
        request["spec"] =
            json!({"audiences": ["https://kubernetes.default.svc"], "expirationSeconds": seconds});
        request["status"] = json!({"token": token, "expirationTimestamp": time_in(asked)});
        Ok(request)
    }

    pub(crate) fn review(&self) -> Result<Value> {
        let mut review = self.sent_object()?;
        let (spec, state) = (&review["spec"], self.server.state.lock());
        let status = match self.resource.kind.as_str() {
            "SelfSubjectReview" => json!({"userInfo": self.user.info()}),
            "TokenReview" => match state.bearer(spec["token"].text()) {
                Some(user) => json!({"authenticated": true, "user": user.info()}),
                None => json!({"user": {}, "error": "invalid bearer token"}),
            },
            "SelfSubjectRulesReview" => {
                let rules = state.rules(&self.user, spec["namespace"].text()).into_iter();
                let (resources, paths): (Vec<_>, Vec<_>) =
                    rules.partition(|rule| rule["nonResourceURLs"].is_null());
                json!({"resourceRules": resources, "nonResourceRules": paths, "incomplete": false})
            }
            "SelfSubjectAccessReview" => {
                json!({"allowed": state.allows(&self.user, &Access::of_review(spec))})
            }
            _ => {
                let groups = spec["groups"].items().iter().map(|group| group.text().into()).collect();
                let user = User { name: spec["user"].text().into(), groups };
                json!({"allowed": state.allows(&user, &Access::of_review(spec))})
            }
        };
        review["status"] = status;
        Ok(review)
    }
}
