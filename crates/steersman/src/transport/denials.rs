//! The requests that RBAC has lately refused, so that a missing permission can be shown.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Call, Transport};
use crate::error::Error;

const MOST: usize = 32;
/// Longer than the longest back-off, after which a lasting cause is met again.
const KEPT_FOR: Duration = Duration::from_secs(20 * 60);

#[derive(Default)]
pub(super) struct Denials(Mutex<Vec<Denial>>);

struct Denial {
    /// The latest request that was refused so. Its success shows that the permission has come.
    method: http::Method,
    path: String,
    /// Such as `User "a" cannot get resource "pods" in API group "" in the namespace "b"`.
    text: String,
    at: Instant,
}

impl Denials {
    pub fn allowed(&self, call: &Call) {
        self.0.lock().retain(|denial| denial.method != call.method || denial.path != call.path());
    }

    pub fn refused(&self, call: &Call, error: &Error) {
        // Only RBAC's wording is kept: an admission webhook's could quote the object.
        let Some(text) = error.rbac_refusal() else { return };
        let mut all = self.0.lock();
        all.retain(|denial| denial.text != text);
        if all.len() == MOST {
            all.remove(0);
        }
        let (method, path) = (call.method.clone(), call.path().to_owned());
        all.push(Denial { method, path, text: text.to_owned(), at: Instant::now() });
    }
}

impl Transport {
    pub fn denials(&self) -> Vec<String> {
        let all = self.shared.denials.0.lock();
        all.iter().filter(|denial| denial.at.elapsed() < KEPT_FOR).map(|denial| denial.text.clone()).collect()
    }
}
