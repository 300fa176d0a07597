use std::{convert::Infallible, env, fs};

use http::{HeaderValue, Request, Response, header::USER_AGENT};
use kube::{
    Config,
    client::{AuthError, Body, ConfigExt},
};
use tower::{ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::error::{BoxError, Error, Reason, Result, describe};

/// Gives a request the server's address, the credentials and the User-Agent.
#[derive(Clone)]
pub(super) struct Signer {
    /// kube's layers around a service that hands the finished request back.
    layers: BoxCloneSyncService<Request<Body>, Response<Request<Body>>, BoxError>,
    user_agent: HeaderValue,
}

impl Signer {
    /// Blocks while it reads the token file or runs a credential plugin.
    pub fn new(config: &Config) -> Result<Self> {
        let mut config = config.clone();
        let user = &mut config.auth_info;
        // kube would send the file's last newline, and keep a refused token for up to a minute.
        if let Some(file) = &user.token_file {
            match fs::read_to_string(file) {
                Ok(token) => user.token = Some(token.trim().into()),
                Err(_) if user.token.is_some() => {}
                Err(cause) => {
                    return Err(Error::config(format!("cannot read the token file {file}: {cause}")));
                }
            }
        }
        let layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().map_err(|error| unusable(&error))?)
            .layer(config.extra_headers_layer().map_err(|error| unusable(&error))?)
            .map_err(|never: Infallible| -> BoxError { match never {} })
            .service_fn(|request| async { Ok(Response::new(request)) });
        Ok(Self { layers: BoxCloneSyncService::new(layers), user_agent: user_agent() })
    }

    pub async fn sign(&self, request: Request<Body>) -> Result<Request<Body>> {
        let signed = self.layers.clone().oneshot(request).await.map_err(|error| {
            let cause = error.downcast_ref().map_or_else(|| describe(&*error), describe_auth);
            Error::new(Reason::Unauthorized, format!("cannot renew the credentials: {cause}"))
        })?;
        let mut request = signed.into_body();
        request.headers_mut().entry(USER_AGENT).or_insert_with(|| self.user_agent.clone());
        Ok(request)
    }
}

/// The name of the running program.
pub(crate) fn program_name() -> String {
    let name = env::current_exe().ok().and_then(|path| Some(path.file_stem()?.to_str()?.to_owned()));
    name.filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic())).unwrap_or_else(|| "steersman".into())
}

fn user_agent() -> HeaderValue {
    let (os, arch, version) = (env::consts::OS, env::consts::ARCH, env!("CARGO_PKG_VERSION"));
    let text = format!("{} ({os}/{arch}) steersman/{version}", program_name());
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static("steersman"))
}

pub(super) fn unusable(error: &kube::Error) -> Error {
    let cause = match error {
        kube::Error::Auth(error) => describe_auth(error),
        other => describe(other),
    };
    Error::config(format!("cannot use the kubeconfig's credentials: {cause}"))
}

/// kube quotes a plugin's standard output, which may hold a token.
fn describe_auth(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => {
            format!(
                "the credential plugin {cmd} failed ({}): {}",
                out.status,
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        AuthError::AuthExecParse(_) => "the credential plugin did not print an ExecCredential".to_owned(),
        other => describe(other),
    }
}
