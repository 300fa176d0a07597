//! Who is calling.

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
}
