use std::{path::PathBuf, time::Duration};

type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a test helper failed. The message includes the cause.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program is not where it was said to be.
    #[error("{name} is not at {} ({origin})", path.display())]
    MissingProgram {
        /// The program's name.
        name: String,
        /// Where it was looked for.
        path: PathBuf,
        /// The setting that chose this place.
        origin: String,
    },
    /// The control plane's programs could not be installed.
    #[error(
        "cannot install the control plane: {0}; \
         set KUBEBUILDER_ASSETS to a folder with etcd and kube-apiserver to use your own"
    )]
    Install(String),
    /// A server exited, or did not become ready in time.
    #[error("{program} {problem}; its log ends with:\n{log}")]
    Start {
        /// The program's name.
        program: &'static str,
        /// What went wrong.
        problem: String,
        /// The last lines that it printed.
        log: String,
    },
    /// A file or text does not hold the expected manifests.
    #[error("{origin}: {problem}")]
    Manifest {
        /// The file or object at fault.
        origin: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A condition did not come true in time.
    #[error("waited {waited:?} for {what}{}", last.as_ref().map(|e| format!("; last: {e}")).unwrap_or_default())]
    Timeout {
        /// The condition.
        what: String,
        /// How long it was given.
        waited: Duration,
        /// Why the last check failed, if it said.
        last: Option<String>,
    },
    /// The cluster or the operator did not do what a test expected. It says what they did instead.
    #[error("{0}")]
    Unmet(String),
    /// An [`Exploration`](crate::Exploration) found a fault that the operator does not survive.
    #[error(
        "seed {seed}, step {step}: {}\n{problem}\n\nrepeat it with STEERSMAN_SEED={seed} STEERSMAN_STEP={step}",
        faults.join("; ")
    )]
    Fault {
        /// The exploration's seed.
        seed: u64,
        /// The step that failed, counting from 1.
        step: u64,
        /// The faults that struck, in order.
        faults: Vec<String>,
        /// What went wrong.
        problem: String,
    },
    /// A helper cannot work as it was called.
    #[error("{0}")]
    Usage(String),
    /// A call of the client, or a declaration of the operator, failed.
    #[error(transparent)]
    Steersman(#[from] steersman::Error),
    /// A request, file operation or other step failed.
    #[error("cannot {action}: {cause}")]
    Failed {
        /// The step.
        action: String,
        /// The underlying error.
        cause: Cause,
    },
}

/// Tests print errors through `unwrap` and `?`, where a log's tail must stay readable.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

pub(crate) trait Context<T> {
    /// Names the step that failed, completing "cannot ...".
    fn cannot(self, action: impl ToString) -> Result<T>;
}

impl<T, E: Into<Cause>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl ToString) -> Result<T> {
        self.map_err(|cause| Error::Failed { action: action.to_string(), cause: cause.into() })
    }
}
