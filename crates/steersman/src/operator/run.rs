use clap::Parser;

use super::{Flags, Operator, flags::refused, probes, scrape, signals::Signals};
use crate::{
    client::Client,
    error::{Error, Reason, Result},
    manager::ManagerBuilder,
    manifests::Task,
    metrics,
    object::Namespaces,
    transport::load_config,
};

impl Operator {
    /// Reads the [`Flags`] from the command line and [runs](Self::run). For `--help` it prints and returns.
    pub async fn main(self) -> Result<()> {
        match Flags::try_parse_from(Flags::args::<Flags>()) {
            Ok(flags) => self.run(flags).await,
            Err(error) if error.use_stderr() => Err(refused(&error)),
            Err(help) => {
                // A reader that has gone, as with `| head`, is no failure.
                let _ = help.print();
                Ok(())
            }
        }
    }

    /// Sets up logs, connects, and runs until SIGINT or SIGTERM. Then it lets running work finish.
    /// With the subcommand `manifests`, it prints or checks [those](Self::manifests) and returns.
    ///
    /// Fails if the kubeconfig, a flag, a port or a controller's set-up is unusable, if a task fails for
    /// good, if the work outlasts the shutdown timeout, or if a second signal comes. An unreachable
    /// server and a missing permission are logged and retried.
    pub async fn run(self, flags: Flags) -> Result<()> {
        #[cfg(feature = "otlp")]
        let exporter = super::otlp::Exporter::from_env(&self.name)?;
        #[cfg(feature = "otlp")]
        flags.logs.install(exporter.layer())?;
        #[cfg(not(feature = "otlp"))]
        flags.logs.install(tracing_subscriber::layer::Identity::new())?;
        let ended = match &flags.task {
            Some(Task::Manifests(options)) => self.plan(&flags, options).and_then(|all| all.deliver(options)),
            None => self.run_until_signalled(flags).await,
        };
        #[cfg(feature = "otlp")]
        exporter.close().await;
        ended
    }

    async fn run_until_signalled(self, flags: Flags) -> Result<()> {
        let mut signals =
            Signals::catch().map_err(|error| Error::config(format!("cannot catch signals: {error}")))?;
        let start = async {
            let config = load_config(flags.kubeconfig.as_deref(), flags.context.as_deref()).await?;
            tracing::info!(operator = self.name, server = config.cluster_url.host(), "starting");
            self.configure(Client::new(config)?, &flags)?.start().await
        };
        let manager = tokio::select! {
            started = Box::pin(start) => started?,
            _ = signals.next() => return Ok(()),
        };
        let (cause, outcome) = tokio::select! {
            signal = signals.next() => (signal, Ok(())),
            error = manager.failed() => ("a task failed", Err(error)),
        };
        tracing::info!(cause, "stopping");
        tokio::select! {
            stopped = manager.stop() => outcome.and(stopped).inspect(|()| tracing::info!("stopped")),
            signal = signals.next() => {
                Err(Error::new(Reason::Timeout, format!("{signal} came while stopping, so work was cut short")))
            }
        }
    }

    /// [`manager`](Self::manager) with the namespaces, servers and Lease that the flags ask for, but
    /// without their kubeconfig and logs, and without signals. Fails if a flag is unusable.
    pub fn configure(mut self, client: Client, flags: &Flags) -> Result<ManagerBuilder> {
        let names = flags.watched_namespaces()?;
        if !names.is_empty() {
            self.namespaces = Namespaces::named(names);
        }
        if flags.metrics_request_histograms {
            metrics::enable_request_histograms();
        }
        let election = flags.election.apply(self.election.clone());
        let webhooks = self.serve_webhooks.map(|serve| serve(&mut self, &client, flags)).transpose()?;
        let mut builder = webhooks.flatten().into_iter().fold(self.manager(client), ManagerBuilder::part);
        builder = election.into_iter().fold(builder, ManagerBuilder::leader_election);
        builder = flags.graceful_shutdown_timeout.into_iter().fold(builder, ManagerBuilder::shutdown_timeout);
        Ok(builder
            .part(probes::part(flags.health_probe_bind_address.clone()))
            .part(crate::inspect::part(flags.inspect_bind_address.clone()))
            .part(scrape::part(flags.clone())))
    }
}
