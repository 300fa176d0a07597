use std::{env, time::Duration};

use clap::Args;

use super::flags::{Switch, duration};
use crate::leader::LeaderElection;

#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub(super) struct ElectionFlags {
    /// Work only while holding a Lease. The default is true in a Pod, and false elsewhere
    #[arg(long, switch = ())]
    leader_elect: Option<bool>,

    /// The name of the Lease. The default is the operator's
    #[arg(long, value_name = "NAME", alias = "leader-elect-resource-name")]
    leader_election_id: Option<String>,

    /// The namespace of the Lease. The default is the Pod's, or the kubeconfig's
    #[arg(long, value_name = "NAME", alias = "leader-elect-resource-namespace")]
    leader_election_namespace: Option<String>,

    /// How long a standby must see no renewal before it takes over [default: 15s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    leader_elect_lease_duration: Option<Duration>,

    /// How long after a renewal the leader may go on writing [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    leader_elect_renew_deadline: Option<Duration>,

    /// How often the leader renews [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    leader_elect_retry_period: Option<Duration>,
}

impl ElectionFlags {
    /// The operator's own settings with those of the flags on top, if there is to be an election.
    pub fn apply(&self, election: LeaderElection) -> Option<LeaderElection> {
        let in_a_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        self.in_a_pod(election).filter(|_| in_a_pod || self.leader_elect.is_some())
    }

    /// What [`apply`](Self::apply) gives in a Pod.
    pub fn in_a_pod(&self, mut election: LeaderElection) -> Option<LeaderElection> {
        let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        election.name = given(&self.leader_election_id).unwrap_or(election.name);
        election.namespace = given(&self.leader_election_namespace).or(election.namespace);
        election =
            self.leader_elect_lease_duration.into_iter().fold(election, LeaderElection::lease_duration);
        election =
            self.leader_elect_renew_deadline.into_iter().fold(election, LeaderElection::renew_deadline);
        election = self.leader_elect_retry_period.into_iter().fold(election, LeaderElection::retry_period);
        self.leader_elect.unwrap_or(true).then_some(election)
    }
}
