//! The Steersman subject for `default-pods`. It is a program of its own, as an operator without
//! webhooks links none of their code.

use std::io;

use clap::Parser;
use k8s_openapi::api::core::v1::{EnvVar, Pod};
use steersman::{Flags, prelude::*};

#[derive(Parser)]
struct Args {
    #[arg(long, value_parser = ["default-pods"])]
    workload: String,
    #[arg(long)]
    objects: usize,
    /// The port on loopback.
    #[arg(long)]
    webhook_port: u16,
    /// The folder with tls.crt and tls.key.
    #[arg(long)]
    webhook_cert_path: String,
}

async fn default(mut pod: Pod, _: Admission) -> steersman::Result<Pod> {
    pod.metadata.labels.get_or_insert_default().insert("defaulted".into(), "true".into());
    for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
        let region = EnvVar { name: "REGION".into(), value: Some("eu-west-1".into()), ..Default::default() };
        container.env.get_or_insert_default().push(region);
    }
    Ok(pod)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let flags = Flags::from_args([
        "--webhook-host=127.0.0.1",
        &format!("--webhook-port={}", args.webhook_port),
        &format!("--webhook-cert-path={}", args.webhook_cert_path),
        "--health-probe-bind-address=0",
    ])?;
    let operator = Operator::new("bench").webhook(Webhook::defaulting(kind::<Pod>(), default));
    let _manager = operator.configure(Client::connect().await?, &flags)?.start().await?;
    println!("ready");
    tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    Ok(())
}
