use std::time::Duration;

use crate::error::{Error, Result};

/// The Lease that replicas compete for, and its timing. Go's client-go can compete for the same one.
///
/// It needs `get`, `create` and `update` on Leases in the namespace. With `watch` too, a standby
/// takes over at once, rather than at its next poll.
#[derive(Clone, Debug)]
#[must_use]
pub struct LeaderElection {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(super) identity: String,
    pub(super) lease_duration: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) retry_period: Duration,
}

impl LeaderElection {
    /// An election on the Lease of this name.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: None,
            identity: format!("{}_{}", hostname::get().unwrap_or_default().to_string_lossy(), uuid()),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }

    /// The Lease's namespace. The default is the Pod's, or that of the kubeconfig's context.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// This replica's name in the Lease, which no other may share. The default is `<hostname>_<uuid>`.
    pub fn identity(mut self, identity: &str) -> Self {
        identity.clone_into(&mut self.identity);
        self
    }

    /// How long a standby must see no renewal before it takes over, rounded up to seconds. The default is 15 s.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.lease_duration = duration;
        self
    }

    /// How long after a renewal the leader may go on writing. The default is 10 s, and it must be
    /// less than the lease duration.
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.renew_deadline = deadline;
        self
    }

    /// How often the leader renews. The default is 2 s, and 1.2 times it must be less than the renew deadline.
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.retry_period = period;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { lease_duration: lease, renew_deadline: deadline, retry_period: retry, .. } = *self;
        let is_name = |name: &str| {
            let is_label = |label: &str| {
                label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
                    && !label.is_empty()
                    && label.trim_matches('-') == label
            };
            name.len() <= 253 && name.split('.').all(is_label)
        };
        let problem = if let Some(name) = self.namespace.iter().chain([&self.name]).find(|n| !is_name(n)) {
            format!("{name:?} is not a name of lower-case letters, digits, dashes and dots")
        } else if self.identity.is_empty() {
            "the identity is empty".to_owned()
        } else if lease.as_secs() >= i32::MAX as u64 {
            format!("the lease duration of {lease:?} is too long")
        } else if deadline >= lease {
            format!("the renew deadline ({deadline:?}) must be less than the lease duration ({lease:?})")
        } else if retry.is_zero() || retry.saturating_add(retry / 5) >= deadline {
            format!(
                "1.2 times the retry period ({retry:?}) must be between 0 and the renew deadline ({deadline:?})"
            )
        } else {
            return Ok(());
        };
        Err(Error::config(format!("cannot elect a leader: {problem}")))
    }
}

/// From the system's randomness: replicas that start together must not share an identity.
fn uuid() -> String {
    use std::hash::{BuildHasher, RandomState};
    let [a, b] = [0, 1].map(|n| RandomState::new().hash_one(n));
    let (time, rest) = (a >> 32, b & 0xffff_ffff_ffff);
    format!("{time:08x}-{:04x}-4{:03x}-{:04x}-{rest:012x}", (a >> 16) & 0xffff, a & 0xfff, b >> 50 | 0x8000)
}
