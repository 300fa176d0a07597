use futures::future::BoxFuture;
use http::Method;
use serde::Serialize;
use serde_json::Value;

use super::{
    Client, Patch, Written,
    apply::applied_body,
    write::{APPLY_PATCH, Target, address, set_metadata, to_json},
};
use crate::{
    error::{Error, Reason, Result},
    object::{Key, View},
    transport::JSON,
};

/// A subresource of one object, from [`Client::subresource`] or [`Api::subresource`](super::Api::subresource).
///
/// Each call goes to the server, and its reply is read into the type `R` that you name. Where the
/// object was read, writes check its UID; those to `status` check its version too.
///
/// ```no_run
/// # use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v1::Scale};
/// # use steersman::{Client, Obj, Patch};
/// # async fn example(client: Client, web: Obj<Deployment>) -> steersman::Result<()> {
/// let three = Patch::Merge(serde_json::json!({"spec": {"replicas": 3}}));
/// let scale: Scale = client.subresource(&web, "scale").patch(three).await?;
/// # Ok(()) }
/// ```
pub struct Subresource {
    client: Client,
    target: Target,
    name: String,
}

enum Request {
    Get,
    Create(Value),
    Update(Value),
    Patch(Patch),
    Apply(Value),
}

impl Subresource {
    pub(super) fn new(client: &Client, target: Target, name: &str) -> Self {
        Self { client: client.clone(), target, name: name.to_owned() }
    }

    /// Reads it, as for `scale`.
    pub async fn get<R: View>(&self) -> Result<R> {
        read(self.send("get", Request::Get).await?)
    }

    /// Posts to it, as for `eviction`, `token` and `binding`. The body's name is filled in.
    pub async fn create<R: View>(&self, body: impl Serialize) -> Result<R> {
        read(self.send("create", Request::Create(to_json(&body)?)).await?)
    }

    /// Replaces it.
    pub async fn update<R: View>(&self, body: impl Serialize) -> Result<R> {
        read(self.send("update", Request::Update(to_json(&body)?)).await?)
    }

    /// Patches it.
    pub async fn patch<R: View>(&self, patch: Patch) -> Result<R> {
        read(self.send("patch", Request::Patch(patch)).await?)
    }

    /// Applies the fields that are set in `body`, as [`Api::apply`](super::Api::apply) does.
    pub async fn apply<R: View + Serialize>(&self, body: R) -> Result<R> {
        read(self.send("apply", Request::Apply(applied_body(&body)?)).await?)
    }

    fn send(&self, verb: &'static str, request: Request) -> BoxFuture<'_, Result<Value>> {
        Box::pin(async move {
            let doing = format!("{verb} the {} of", self.name);
            self.exchange(verb, request)
                .await
                .map_err(|error| self.client.failure(error, &doing, &self.target.gvk, &self.target.key))
        })
    }

    async fn exchange(&self, verb: &'static str, request: Request) -> Result<Value> {
        let (client, name) = (&self.client, Some(&*self.name));
        if !Key::named(&self.name).is_valid() {
            return Err(Error::usage("that cannot be the name of a subresource"));
        }
        let target = client.locate(&self.target).await?;
        let (is_status, guards) = (self.name == "status", client.guards(&target, name));
        let whole = |method, content_type, mut body: Value| {
            set_metadata(&mut body, "name", target.key.name())?;
            if is_status {
                address(&mut body, &target.resource, &target.key)?;
            }
            if self.name == "eviction" && body["deleteOptions"].is_null() {
                body["deleteOptions"] = client.delete_options(&guards);
            } else {
                guards.iter().try_for_each(|(field, value)| set_metadata(&mut body, field, value))?;
            }
            Ok::<_, Error>(target.call(method, name).body(content_type, body.to_string()))
        };
        let call = match request {
            Request::Get => return client.transport.fetch(&target.call(Method::GET, name)).await?.json(),
            Request::Apply(body) if is_status => {
                return client.apply_to(target, body, None, name).await?.json(false);
            }
            Request::Apply(body) => whole(Method::PATCH, APPLY_PATCH, body)?
                .param("force", if client.options.force { "true" } else { "" }),
            Request::Create(body) => whole(Method::POST, JSON, body)?,
            Request::Update(body) => whole(Method::PUT, JSON, body)?,
            Request::Patch(patch) => {
                let (content_type, body) = patch.guarded(&guards)?;
                target.call(Method::PATCH, name).body(content_type, body.to_string())
            }
        };
        if is_status {
            return client.write("write status", &target, call, false).await?.json(false);
        }
        // The reply is not the object, so the exchange goes unanswered and the cache asks the server.
        let mut exchange = client.begin(&target.resource, Some(&target.key));
        let reply = client.send(&client.with_write_params(call), &mut exchange, false).await?;
        client.wrote(
            Written { verb, gvk: self.target.gvk.clone(), key: target.key, before: None, after: None },
            Vec::new(),
        );
        reply.json()
    }
}

fn read<R: View>(reply: Value) -> Result<R> {
    let options = steersman_wire::DecodeOptions { api_version: "", kind: "", managed_fields: false };
    let text = reply.to_string();
    let object = steersman_wire::Object { encoding: steersman_wire::Encoding::Json, bytes: text.as_bytes() };
    object.decode(&options).map_err(|error| {
        Error::new(
            Reason::Undecodable,
            format!("the reply does not decode as {}: {error}", std::any::type_name::<R>()),
        )
    })
}
