use std::{env, path::Path, path::PathBuf};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::error::{Error, Result, describe};

/// Finds the cluster as controller-runtime does, taking the first of:
///
/// 1. the file `kubeconfig`,
/// 2. the files in `$KUBECONFIG`, merged, of which missing ones are skipped,
/// 3. the Pod's service account,
/// 4. `~/.kube/config`.
///
/// A source that is there but wrong is an error; the search never goes on to another cluster.
/// `context` replaces the file's current context.
pub async fn load_config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let files = match (kubeconfig, listed) {
        (Some(file), _) => vec![file.to_owned()],
        (None, Some(list)) => {
            let files: Vec<_> = env::split_paths(&list).filter(|file| file.exists()).collect();
            if files.is_empty() {
                return Err(Error::config(format!(
                    "no kubeconfig: KUBECONFIG is {list:?}, which does not exist"
                )));
            }
            files
        }
        (None, None) if env::var_os("KUBERNETES_SERVICE_HOST").is_some() && context.is_none() => {
            return Config::incluster().map_err(|error| {
                Error::config(format!("cannot use this Pod's service account: {}", describe(&error)))
            });
        }
        (None, None) => {
            let file = env::home_dir().unwrap_or_else(|| "~".into()).join(".kube").join("config");
            if !file.exists() {
                return Err(Error::config(format!(
                    "no kubeconfig: {} does not exist, KUBECONFIG is not set, and this is not a Pod",
                    file.display()
                )));
            }
            vec![file]
        }
    };
    from_files(&files, context).await
}

async fn from_files(files: &[PathBuf], context: Option<&str>) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    for file in files {
        let next = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
        merged = next.map_err(|error| unusable(std::slice::from_ref(file), &error))?;
    }
    let ca_file = ca_file(&merged, context);
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let mut config =
        Config::from_custom_kubeconfig(merged, &options).await.map_err(|e| unusable(files, &e))?;
    // kube reads the file once; naming it lets a rotated CA be picked up.
    config.root_cert_file = ca_file;
    Ok(config)
}

fn ca_file(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<PathBuf> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    let inline = cluster.certificate_authority_data.is_some();
    cluster.certificate_authority.as_ref().filter(|_| !inline).map(PathBuf::from)
}

fn unusable(files: &[PathBuf], error: &KubeconfigError) -> Error {
    let cause = match error {
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        // The parser's message quotes the lines around the mistake, and those may hold a token.
        KubeconfigError::Parse(cause) => match cause.location() {
            Some(at) => format!("it is not a valid kubeconfig at line {}, column {}", at.line(), at.column()),
            None => "it is not a valid kubeconfig".to_owned(),
        },
        KubeconfigError::CurrentContextNotSet => "it has no current-context".to_owned(),
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        other => describe(other),
    };
    let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    Error::config(format!("cannot use the kubeconfig {}: {cause}", names.join(", ")))
}
