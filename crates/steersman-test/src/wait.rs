//! Waiting for a condition, with a deadline.

use std::{fmt::Display, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use crate::error::{Error, Result};

/// Checks again and again until `check` succeeds, for up to 30 seconds.
///
/// `check` returns `bool` or `Option<T>`, or a `Result` of either or of `()`. The wait ends on `true`,
/// `Some` or `Ok(())`; an `Err` means "not yet". For another deadline, use [`Wait`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), steersman_test::Error> {
/// let mut counter = 0..;
/// let n = steersman_test::eventually("a third try", async || counter.next().filter(|n| *n == 2)).await?;
/// assert_eq!(n, 2);
/// # Ok(()) }
/// ```
///
/// # Errors
/// [`Error::Timeout`], with `what` and the last `Err` that `check` returned.
pub async fn eventually<O: Outcome>(what: impl Display, check: impl AsyncFnMut() -> O) -> Result<O::Value> {
    Wait::up_to(Duration::from_secs(30)).until(what, check).await
}

/// [`eventually`] with a deadline of your choice.
#[derive(Clone, Copy, Debug)]
pub struct Wait(Duration);

impl Wait {
    /// Gives up after `limit`, even in the middle of a check.
    pub fn up_to(limit: Duration) -> Self {
        Self(limit)
    }

    /// Waits as [`eventually`] does.
    pub async fn until<O: Outcome>(
        self,
        what: impl Display,
        mut check: impl AsyncFnMut() -> O,
    ) -> Result<O::Value> {
        let deadline = Instant::now() + self.0;
        let mut pause = Duration::from_millis(2);
        let mut last = None;
        while let Ok(outcome) = timeout_at(deadline, check()).await {
            match outcome.into_result() {
                Ok(value) => return Ok(value),
                Err(reason) => last = reason,
            }
            if Instant::now() >= deadline {
                break;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        Err(Error::Timeout { what: what.to_string(), waited: self.0, last })
    }
}

/// What a check may return. Not just any `Result`, or `Ok(false)` would pass for success.
#[diagnostic::on_unimplemented(note = "return `bool`, `Option<T>`, or a `Result` of either or of `()`")]
pub trait Outcome {
    /// What a successful wait yields.
    type Value;
    /// The value, or else the reason for waiting on, if there is one.
    fn into_result(self) -> Result<Self::Value, Option<String>>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), Option<String>> {
        self.then_some(()).ok_or(None)
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, Option<String>> {
        self.ok_or(None)
    }
}

impl<T, E: Display> Outcome for Result<Option<T>, E> {
    type Value = T;
    fn into_result(self) -> Result<T, Option<String>> {
        self.map_err(|error| format!("{error:#}"))?.into_result()
    }
}

impl<E: Display> Outcome for Result<bool, E> {
    type Value = ();
    fn into_result(self) -> Result<(), Option<String>> {
        self.map_err(|error| format!("{error:#}"))?.into_result()
    }
}

impl<E: Display> Outcome for Result<(), E> {
    type Value = ();
    fn into_result(self) -> Result<(), Option<String>> {
        self.map(Some).into_result()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_true_result_ends_the_wait() {
        let mut answers = [Err("down"), Ok(false), Ok(true)].into_iter();
        eventually("truth", async || answers.next().unwrap()).await.unwrap();
        assert_eq!(answers.len(), 0);
    }

    #[tokio::test]
    async fn a_timeout_gives_the_condition_and_the_last_error() {
        let wait = Wait::up_to(Duration::from_millis(20));
        let error = wait.until("the Site", async || Err::<(), _>("not found")).await.unwrap_err();
        assert_eq!(error.to_string(), "waited 20ms for the Site; last: not found");
    }
}
