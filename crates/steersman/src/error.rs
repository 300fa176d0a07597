//! The one error type, and the reasons by which it is matched.

use std::{error::Error as StdError, fmt, iter, time::Duration};

use kube::core::Status;

/// A result whose error is a Steersman [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a handler's error becomes: anyhow's, eyre's and any enum convert into it.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Why something failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The object does not exist.
    NotFound,
    /// The server does not serve this kind, for instance because its CRD is not installed.
    UnknownKind,
    /// An object of this name exists.
    AlreadyExists,
    /// The object changed, was replaced or went since it was read. Controllers retry these quietly.
    Conflict,
    /// Another field manager owns a field that an apply would change.
    FieldConflict,
    /// The object belongs to another owner, or to none.
    NotOwned,
    /// The server's validation refused the object.
    Invalid,
    /// The server could not make sense of the request, or does not allow the method.
    BadRequest,
    /// The object is larger than the server accepts.
    TooLarge,
    /// The credentials were refused.
    Unauthorized,
    /// RBAC, a quota or an admission check denied the request.
    Forbidden,
    /// The resource version or continue token can no longer be served.
    Expired,
    /// The server is shedding load, or a disruption budget refused an eviction.
    TooManyRequests,
    /// The server, or the reconcile, ran out of time.
    Timeout,
    /// The server failed in another way.
    Server,
    /// No connection could be made, or it broke.
    Unreachable,
    /// An object or a reply does not fit the type that it was read into.
    Undecodable,
    /// This replica does not hold the lease, so the write was not sent.
    NotLeader,
    /// A kubeconfig, flag or other setting is missing or wrong.
    Config,
    /// The call cannot work as it was made; nothing was sent.
    Usage,
    /// Marked by [`terminal`]: the reconcile is not retried.
    Terminal,
}

impl Reason {
    /// Finds the reason of the first Steersman error in a chain, however it was boxed or wrapped.
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Reason> {
        chain(error).find_map(|link| link.downcast_ref::<Reason>().copied())
    }

    fn from_status(status: &Status) -> Reason {
        let details = status.details.as_ref();
        let caused_by = |cause| details.is_some_and(|d| d.causes.iter().any(|c| c.reason == cause));
        match status.code {
            401 => Reason::Unauthorized,
            403 => Reason::Forbidden,
            // A path that is not served gets a 404 that names no object.
            404 if details.is_none_or(|d| d.name.is_empty()) => Reason::UnknownKind,
            404 => Reason::NotFound,
            409 if status.is_already_exists() => Reason::AlreadyExists,
            409 if caused_by("FieldManagerConflict") => Reason::FieldConflict,
            409 => Reason::Conflict,
            410 => Reason::Expired,
            413 => Reason::TooLarge,
            // A patch that carries the UID of a replaced object reads as an attempt to change the UID.
            422 if details.is_some_and(|d| d.causes.iter().any(|c| c.field == "metadata.uid")) => {
                Reason::Conflict
            }
            422 => Reason::Invalid,
            429 => Reason::TooManyRequests,
            504 if caused_by("ResourceVersionTooLarge") => Reason::Expired,
            408 | 504 => Reason::Timeout,
            400..500 => Reason::BadRequest,
            _ if status.message.contains("etcdserver: request is too large") => Reason::TooLarge,
            _ => Reason::Server,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reason {self:?}")
    }
}

impl StdError for Reason {}

/// A failure, with a message that names the verb, the kind, the object and the cause.
///
/// Match on [`Error::reason`]. Messages never hold the contents of a Secret.
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    reason: Reason,
    message: String,
    status: Option<Status>,
    retry_after: Option<Duration>,
    /// The request may have been carried out all the same.
    unsure: bool,
}

impl Error {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self(Box::new(Inner {
            reason,
            message: message.into(),
            status: None,
            retry_after: None,
            unsure: false,
        }))
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(Reason::Usage, message)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(Reason::Config, message)
    }

    pub(crate) fn from_status(status: Status, retry_after: Option<Duration>) -> Self {
        let reason = Reason::from_status(&status);
        let hinted = status.details.as_ref().map(|d| d.retry_after_seconds).filter(|&s| s > 0);
        Self(Box::new(Inner {
            reason,
            message: format!("{} (HTTP {})", status.message, status.code),
            retry_after: retry_after.or(hinted.map(|s| Duration::from_secs(s.into()))),
            unsure: matches!(reason, Reason::Server | Reason::Timeout),
            status: Some(status),
        }))
    }

    /// Why it failed.
    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    /// The server's own answer, where there was one.
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_ref()
    }

    /// How long the server asked its clients to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The authorizer's words, such as `User "a" cannot get resource "pods" in API group ""`.
    /// A quota, an admission check or a webhook that quotes a refusal of its own gives none.
    pub(crate) fn rbac_refusal(&self) -> Option<&str> {
        let status = self.status().filter(|_| self.reason() == Reason::Forbidden)?;
        let (subject, text) = status.message.split_once("forbidden: ")?;
        // As in `pods "web" is `.
        let is_direct = subject.split(' ').count() <= 4;
        (is_direct && text.starts_with("User \"") && text.contains("\" cannot ")).then_some(text)
    }

    pub(crate) fn is_unsure(&self) -> bool {
        self.0.unsure
    }

    pub(crate) fn unsure(mut self) -> Self {
        self.0.unsure = true;
        self
    }

    pub(crate) fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    pub(crate) fn hint(mut self, fix: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {fix}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints a returned error with `Debug`, so this too is for people.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.reason, self.0.message)
    }
}

impl StdError for Error {
    // anyhow and `#[error(transparent)]` hide the error that they wrap from downcasts,
    // but never its source. So the reason travels as the source.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0.reason)
    }
}

impl From<steersman_wire::Error> for Error {
    fn from(error: steersman_wire::Error) -> Self {
        Self::new(Reason::Undecodable, format!("the server's reply cannot be read: {error}")).unsure()
    }
}

/// Marks an error as one that retrying cannot mend, such as an invalid spec.
///
/// The reconcile is logged as failed, and runs again only when something wakes it.
/// The mark survives boxing and added context.
pub fn terminal(error: impl Into<BoxError>) -> Error {
    Error::new(Reason::Terminal, describe(&*error.into()))
}

fn chain<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |link| (*link).source())
}

/// An error and its causes on one line, without those that a wrapper has already quoted.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut line = String::new();
    for link in chain(error).filter(|link| !link.is::<Reason>()) {
        let text = link.to_string();
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
    }
    line
}

/// The text of a caught panic.
pub(crate) fn describe_panic(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    enum Own {
        #[error(transparent)]
        Cluster(#[from] Error),
    }

    #[test]
    fn reasons_survive_boxing_and_context() {
        let conflict = || Error::new(Reason::Conflict, "changed");
        let wrapped: [BoxError; 4] = [
            conflict().into(),
            anyhow::Error::from(conflict()).into(),
            Err::<(), _>(conflict()).context("while publishing").unwrap_err().into(),
            Own::from(conflict()).into(),
        ];
        for error in &wrapped {
            assert_eq!(Reason::of(&**error), Some(Reason::Conflict));
        }
        assert_eq!(describe(&*wrapped[2]), "while publishing: changed");
    }

    #[test]
    fn terminal_outranks_the_reason_inside() {
        let error = anyhow::Error::from(terminal(Error::new(Reason::Conflict, "changed"))).context("outer");
        assert_eq!(Reason::of(error.as_ref()), Some(Reason::Terminal));
    }
}
