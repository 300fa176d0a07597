//! Failures, worded as the real server words them.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::{json::Json, resource::Resource, schema::Cause};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: u16,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) details: Value,
}

impl Failure {
    pub(crate) fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self { code, reason: reason.into(), message: message.to_string(), details: Value::Null }
    }

    pub(crate) fn of_code(code: u16, message: impl Display) -> Self {
        let reason = match code {
            400 => "BadRequest",
            409 => "Conflict",
            413 => "RequestEntityTooLarge",
            422 => "Invalid",
            _ => "",
        };
        Self::new(code, reason, message)
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(500, "InternalError", format_args!("Internal error occurred: {message}"))
    }

    /// An error that the real server passes on without classifying it.
    pub(crate) fn unclassified(message: impl Display) -> Self {
        Self::new(500, "", message)
    }

    pub(crate) fn unmodelled(what: impl Display) -> Self {
        Self::new(501, "NotImplemented", format_args!("the in-memory API server does not model {what}"))
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub(crate) fn method_not_allowed() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
    }

    pub(crate) fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub(crate) fn not_found(resource: &Resource, name: &str) -> Self {
        Self::new(404, "NotFound", format_args!("{resource} {name:?} not found")).about(resource, name)
    }

    pub(crate) fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {resource} {name:?}: {why}");
        Self::new(409, "Conflict", message).about(resource, name)
    }

    pub(crate) fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        let subject = if name.is_empty() { resource.to_string() } else { format!("{resource} {name:?}") };
        Self::new(403, "Forbidden", format_args!("{subject} is forbidden: {why}")).about(resource, name)
    }

    pub(crate) fn invalid(group: &str, kind: &str, name: &str, causes: &[Cause]) -> Self {
        let mut lines: Vec<String> = Vec::new();
        for line in causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)) {
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        let list = if lines.len() == 1 { lines.concat() } else { format!("[{}]", lines.join(", ")) };
        let dot = if group.is_empty() { "" } else { "." };
        let mut failure =
            Self::new(422, "Invalid", format_args!("{kind}{dot}{group} {name:?} is invalid: {list}"));
        failure.details = details(group, kind, name);
        failure.because(causes)
    }

    pub(crate) fn invalid_options(kind: &str, cause: Cause) -> Self {
        Self::invalid("meta.k8s.io", kind, "", &[cause])
    }

    pub(crate) fn about(mut self, resource: &Resource, name: &str) -> Self {
        self.details = details(&resource.group, &resource.plural, name);
        self
    }

    pub(crate) fn because(mut self, causes: &[Cause]) -> Self {
        let causes =
            causes.iter().map(|c| json!({"reason": c.reason, "message": c.message, "field": c.field}));
        self.details.put(&["causes"], causes.collect::<Value>());
        self
    }

    pub(crate) fn into_status(self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {},
            "status": "Failure", "message": self.message, "code": self.code,
        });
        status.put(&["reason"], Some(self.reason).filter(|reason| !reason.is_empty()));
        status.put(&["details"], self.details);
        status
    }
}

pub(crate) fn success(details: Value) -> Value {
    let mut status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"});
    status.put(&["details"], details);
    status
}

pub(crate) fn details(group: &str, kind: &str, name: &str) -> Value {
    let fields = [("group", group), ("kind", kind), ("name", name)];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub(crate) fn cause(reason: &'static str, field: &str, message: impl Display) -> Cause {
    Cause { reason, field: field.into(), message: message.to_string() }
}

pub(crate) fn invalid(field: &str, value: impl Into<Value>, why: impl Display) -> Cause {
    Cause::invalid(field, &value.into(), &why.to_string())
}

pub(crate) fn unsupported(field: &str, value: &str, supported: &[&str]) -> Cause {
    Cause::unsupported(field, &value.into(), Value::from(supported).items())
}
