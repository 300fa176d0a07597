use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::Gvk;

/// How one cluster serves a kind, as discovery reports it.
#[derive(Debug)]
pub(crate) struct Resource {
    pub gvk: Gvk,
    pub api_version: String,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    /// False for kinds such as TokenReview, which are answered and never stored.
    pub stored: bool,
    /// Shared by every refresh of the kind, so that it stays off once it has been turned off.
    pub protobuf: Arc<AtomicBool>,
}

impl Resource {
    pub fn speaks_protobuf(&self) -> bool {
        self.protobuf.load(Ordering::Relaxed)
    }

    /// The server sent a field that the table lacks, which only JSON can carry without loss.
    pub fn fall_back_to_json(&self, cause: &steersman_wire::Error) {
        if self.protobuf.swap(false, Ordering::Relaxed) {
            tracing::info!(kind = %self.gvk, %cause, "the server is newer than the protobuf table; using JSON");
        }
    }

    /// Secrets are kept apart from other objects' bytes, and out of messages.
    pub fn is_secret(&self) -> bool {
        self.gvk.is_core("Secret")
    }

    /// `Kind.group`, or `Kind` in the core group.
    pub fn group_kind(&self) -> String {
        match self.gvk.group() {
            "" => self.gvk.kind().to_owned(),
            group => format!("{}.{group}", self.gvk.kind()),
        }
    }

    #[cfg(test)]
    pub fn example(api_version: &str, kind: &str) -> Arc<Self> {
        Arc::new(Self {
            gvk: Gvk::new(api_version, kind).unwrap(),
            api_version: api_version.to_owned(),
            plural: format!("{}s", kind.to_lowercase()),
            namespaced: true,
            has_status: false,
            stored: true,
            protobuf: Arc::default(),
        })
    }
}
