//! Turns a refusal by RBAC into the declaration that is missing.

use crate::{error::Error, object::Gvk};

const AGAIN: &str = "apply the output of `manifests` again";

/// The verb and the subresource, from `User "a" cannot patch resource "pods/status" in …`.
fn refused(error: &Error) -> Option<(&str, Option<&str>)> {
    let (verb, rest) = error.rbac_refusal()?.split_once("\" cannot ")?.1.split_once(" resource \"")?;
    // A call that failed within another has been explained already, and was about another kind.
    let fresh = !error.to_string().contains(AGAIN);
    fresh.then_some((verb, rest.split('"').next()?.split_once('/').map(|(_, subresource)| subresource)))
}

/// `doing` is the client's word for the call.
pub(crate) fn hint_for_call(error: Error, doing: &str, gvk: &Gvk) -> Error {
    let Some((verb, subresource)) = refused(&error) else { return error };
    let kind = format!("kind::<{}>()", gvk.kind());
    let declaration = match (verb, subresource) {
        (_, Some(name)) => format!("`.permits(Access::to({kind}).subresource({name:?}), [{verb:?}])`"),
        ("get" | "list" | "watch", _) => format!("`.reads({kind})` or `.permits({kind}, [{verb:?}])`"),
        _ if doing == "apply" => format!("`.owns({kind})` or `.permits({kind}, [\"create\", \"patch\"])`"),
        _ => format!("`.permits({kind}, [{verb:?}])`"),
    };
    error.hint(format_args!("declare {declaration}, and {AGAIN}"))
}

pub(crate) fn hint_for_watch(error: Error, gvk: &Gvk) -> Error {
    if refused(&error).is_none() {
        return error;
    }
    let permits = format!(r#"`.permits(kind::<{}>(), ["get", "list", "watch"])`"#, gvk.kind());
    error.hint(format_args!("{AGAIN}; a watch that is added at run time needs {permits} first"))
}
