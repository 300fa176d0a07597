//! The command line of the scheduling operator.

use std::num::NonZeroUsize;

use clap::Parser;
use steersman::Flags;

/// Keeps the status of PodGroups and ElasticQuotas up to date.
#[derive(Parser)]
#[command(version, mut_arg("leader_elect", |flag| flag.visible_alias("enableLeaderElection")))]
struct Args {
    /// How many objects each controller reconciles at once
    #[arg(long, value_name = "COUNT", default_value = "1")]
    workers: NonZeroUsize,

    #[command(flatten)]
    flags: Flags,
}

#[tokio::main]
async fn main() -> steersman::Result<()> {
    let args = Args::parse_from(Flags::args::<Args>());
    scheduling_operator::operator(args.workers.get()).run(args.flags).await
}
