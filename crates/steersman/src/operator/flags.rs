use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, Command, CommandFactory, Parser};

use super::{election::ElectionFlags, logs::LogFlags};
use crate::{
    error::{Error, Result},
    manifests::{Task, hoist},
    object::Filter,
    server::BindAddress,
};

/// The command line of an [`Operator`](super::Operator), with kubebuilder's names.
///
/// A program with flags of its own includes these:
///
/// ```no_run
/// use clap::Parser;
/// use steersman::{Flags, Operator};
///
/// #[derive(Parser)]
/// struct Args {
///     #[arg(long)]
///     theme: String,
///     #[command(flatten)]
///     flags: Flags,
/// }
///
/// # async fn example() -> steersman::Result<()> {
/// let args = Args::parse_from(Flags::args::<Args>());
/// Operator::new("sites").run(args.flags).await
/// # }
/// ```
#[derive(Clone, Debug, Parser)]
#[command(about = None, long_about = None, args_override_self = true)]
#[group(skip)]
#[non_exhaustive]
pub struct Flags {
    /// The kubeconfig file. Without it: $KUBECONFIG, the Pod's service account, ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context, in place of its current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// The namespaces to watch, separated by commas. Without any, all of them
    #[arg(long = "namespace", env = "WATCH_NAMESPACE", value_name = "NAMES", value_delimiter = ',')]
    pub namespaces: Vec<String>,

    /// Where to serve /healthz, /readyz and /statusz; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    pub health_probe_bind_address: BindAddress,

    /// Where to serve /metrics, such as :8443; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    pub metrics_bind_address: BindAddress,

    /// Serve metrics over TLS, and only to callers whom RBAC lets get /metrics
    #[arg(long, switch = (), default_value = "true")]
    pub metrics_secure: bool,

    /// The folder with the metrics server's certificate. Without one, it signs its own
    #[arg(long, value_name = "FOLDER")]
    pub metrics_cert_path: Option<String>,

    /// The certificate's file in that folder
    #[arg(long, value_name = "NAME", default_value = "tls.crt")]
    pub metrics_cert_name: String,

    /// The key's file in that folder
    #[arg(long, value_name = "NAME", default_value = "tls.key")]
    pub metrics_cert_key: String,

    /// Also keep histograms of the times and sizes of requests to the API server
    #[arg(long, switch = (), default_value = "false")]
    pub metrics_request_histograms: bool,

    /// Where to serve the inspector, such as 127.0.0.1:8082; 0 for nowhere. It asks for no credentials
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    pub inspect_bind_address: BindAddress,

    /// How long stopping waits for running work [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub graceful_shutdown_timeout: Option<Duration>,

    /// Offer HTTP/2 on the servers that speak TLS
    #[arg(long, switch = (), default_value = "false")]
    pub enable_http2: bool,

    #[command(flatten)]
    pub(super) election: ElectionFlags,

    #[command(flatten)]
    pub(super) webhooks: super::webhook_flags::WebhookFlags,

    #[command(flatten)]
    pub(super) logs: LogFlags,

    #[command(subcommand)]
    pub(super) task: Option<Task>,
}

impl Flags {
    /// The process's arguments for the parser `P`, with Go's `-flag` rewritten to `--flag`, and
    /// arranged so that the `manifests` subcommand takes all of `P`'s flags and passes them to the Deployment.
    pub fn args<P: CommandFactory>() -> Vec<OsString> {
        arranged(P::command(), env::args_os())
    }

    /// Reads flags from a list that does not begin with the program's name.
    /// Fails with `Config` if one is unknown or has a wrong value.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        let args = [OsString::from("operator")].into_iter().chain(args.into_iter().map(Into::into));
        Self::try_parse_from(arranged(Self::command(), args)).map_err(|error| refused(&error))
    }

    pub(super) fn watched_namespaces(&self) -> Result<Vec<&str>> {
        let names: Vec<_> =
            self.namespaces.iter().map(|name| name.trim()).filter(|n| !n.is_empty()).collect();
        let invalid = |name: &&&str| !Filter::in_namespace(Some(name.to_string())).has_valid_namespace();
        match names.iter().find(invalid) {
            Some(name) => Err(Error::config(format!("--namespace: {name:?} is not the name of a namespace"))),
            None => Ok(names),
        }
    }
}

fn arranged(command: Command, args: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let args = with_two_dashes(&command, args);
    hoist(command, args)
}

pub(super) fn refused(error: &clap::Error) -> Error {
    Error::config(error.to_string().trim_start_matches("error: ").trim_end())
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = if text == "0" { Ok(jiff::SignedDuration::ZERO) } else { text.parse() };
    signed.ok().and_then(|signed| signed.try_into().ok()).ok_or("use a time such as 500ms, 15s or 1m30s")
}

fn with_two_dashes(command: &Command, args: impl Iterator<Item = OsString>) -> Vec<OsString> {
    fn has_long(command: &Command, name: &str) -> bool {
        command.get_arguments().any(|arg| {
            arg.get_long() == Some(name) || arg.get_all_aliases().is_some_and(|all| all.contains(&name))
        }) || command.get_subcommands().any(|subcommand| has_long(subcommand, name))
    }
    let mut ended = false;
    let rewrite = |arg: OsString| {
        ended |= arg == "--";
        let name = arg.to_str().and_then(|arg| arg.strip_prefix('-')?.split('=').next());
        if !ended && name.is_some_and(|name| name == "help" || has_long(command, name)) {
            [OsString::from("-"), arg].into_iter().collect()
        } else {
            arg
        }
    };
    args.map(rewrite).collect()
}

/// Lets `#[arg(switch = ())]` make a boolean flag as Go has them: `--flag`, `--flag=true` or `--flag=false`.
pub(crate) trait Switch {
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, (): ()) -> Self {
        self.action(ArgAction::Set)
            .value_parser(clap::builder::BoolishValueParser::new())
            .value_name("BOOL")
            .hide_possible_values(true)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    }
}
