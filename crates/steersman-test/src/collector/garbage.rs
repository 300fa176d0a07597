//! Deleting objects whose owners are gone, and carrying out foreground and orphaning deletions.
//!
//! The cache only says when to look. Whatever leads to a deletion is confirmed by the server.

use std::{fmt, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use steersman::{Action, Ctx, Gvk, Key, Metadata, Obj, Propagation, Reason, Result};

use super::kinds::{self, Kinds, metadata};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
/// For a kind whose watch is not open yet.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const STILL_BLOCKED: Duration = Duration::from_secs(10);

type Object = Obj<Metadata>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node(Gvk, Key);

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.kind(), self.1)
    }
}

fn references(object: &Object) -> &[OwnerReference] {
    object.metadata.owner_references.as_deref().unwrap_or_default()
}

fn awaits_dependants(object: &Object) -> bool {
    object.is_deleting() && object.has_finalizer(FOREGROUND)
}

/// The object itself, if there could be anything to do, and the owners that it may be holding up.
pub(super) fn affected(object: &Object) -> Vec<Node> {
    let blocked = references(object).iter().filter(|owner| owner.block_owner_deletion == Some(true));
    let blocked = blocked.filter_map(|owner| {
        Some(Node(Gvk::new(&owner.api_version, &owner.kind).ok()?, object.sibling(&owner.name)))
    });
    let matters = object.is_deleting() || !references(object).is_empty();
    blocked.chain(matters.then(|| Node(object.gvk().clone(), object.key()))).collect()
}

pub(super) async fn collect(Node(gvk, key): Node, cx: Ctx<Kinds>) -> Result<Action> {
    let gvk = cx.state().watched(&gvk).unwrap_or(gvk);
    let found = match cx.of(metadata(&gvk)).get_opt(key).await {
        Err(error) if matches!(error.reason(), Reason::UnknownKind | Reason::Usage) => None,
        found => found?,
    };
    match found {
        Some(object) if !object.is_deleting() => follow_owners(&object, &cx).await,
        Some(object) if object.has_finalizer(ORPHAN) => {
            for dependant in dependants(&object, &cx).await? {
                change(&dependant, &cx, |meta| disown(meta, |owner| owner.uid == object.uid())).await?;
            }
            release(&object, ORPHAN, &cx).await
        }
        // The dependants have read this object, so they wake and delete themselves.
        Some(object) if object.has_finalizer(FOREGROUND) => {
            let blocks = |r: &OwnerReference| r.uid == object.uid() && r.block_owner_deletion == Some(true);
            if dependants(&object, &cx).await?.iter().flat_map(references).any(blocks) {
                return Ok(Action::RequeueAfter(STILL_BLOCKED));
            }
            release(&object, FOREGROUND, &cx).await
        }
        _ => Ok(Action::Done),
    }
}

async fn follow_owners(object: &Object, cx: &Ctx<Kinds>) -> Result<Action> {
    let (mut lost, mut awaited, mut next) = (Vec::new(), false, Action::Done);
    for reference in references(object) {
        let named = Gvk::new(&reference.api_version, &reference.kind)?;
        let watched = cx.state().watched(&named);
        let (kind, key) = (metadata(watched.as_ref().unwrap_or(&named)), object.sibling(&reference.name));
        let is_it = |owner: &Object| owner.uid() == reference.uid;
        let owner = match cx.of(&kind).get_opt(&key).await {
            // An object without a namespace cannot name an owner that has one, and is never collected.
            Err(error) if error.reason() == Reason::Usage => return Ok(Action::Done),
            Ok(Some(owner)) if is_it(&owner) && !awaits_dependants(&owner) => Some(owner),
            Ok(_) => cx.live().of(&kind).get_opt(&key).await?.filter(is_it),
            Err(error) => return Err(error),
        };
        if watched.is_none() {
            cx.state().add(named);
            next = Action::RequeueAfter(LOOK_AGAIN);
        }
        awaited |= owner.as_ref().is_some_and(awaits_dependants);
        if owner.as_ref().is_none_or(awaits_dependants) {
            lost.push(&reference.uid);
        }
    }
    if lost.is_empty() {
        return Ok(next);
    }
    if lost.len() < references(object).len() {
        change(object, cx, |meta| disown(meta, |owner| lost.contains(&&owner.uid))).await?;
        return Ok(next);
    }

    let below = if awaited { dependants(object, cx).await? } else { Vec::new() };
    let mut object = object.clone();
    // This may be a cycle, in which each would wait for the other.
    if below.iter().any(awaits_dependants) {
        let unblock = |meta: &mut ObjectMeta| {
            let owners = meta.owner_references.iter_mut().flatten();
            owners.filter_map(|owner| owner.block_owner_deletion.as_mut()).for_each(|blocks| *blocks = false);
        };
        object = change(&object, cx, unblock).await?;
    }
    let propagation = match (object.has_finalizer(ORPHAN), object.has_finalizer(FOREGROUND)) {
        _ if !below.is_empty() => Propagation::Foreground,
        (true, _) => Propagation::Orphan,
        (_, true) => Propagation::Foreground,
        _ => Propagation::Background,
    };
    cx.if_unchanged().propagation(propagation).delete(&object).await.map(|_| Action::Done)
}

async fn dependants(owner: &Object, cx: &Ctx<Kinds>) -> Result<Vec<Object>> {
    let mut all = kinds::objects(cx, &cx.state().all(), owner.namespace()).await?;
    all.retain(|object| references(object).iter().any(|reference| reference.uid == owner.uid()));
    Ok(all)
}

fn disown(meta: &mut ObjectMeta, unwanted: impl Fn(&OwnerReference) -> bool) {
    meta.owner_references.iter_mut().for_each(|owners| owners.retain(|owner| !unwanted(owner)));
    meta.owner_references.take_if(|owners| owners.is_empty());
}

async fn release(object: &Object, finalizer: &str, cx: &Ctx<Kinds>) -> Result<Action> {
    let remove =
        |meta: &mut ObjectMeta| meta.finalizers.iter_mut().for_each(|f| f.retain(|f| f != finalizer));
    change(object, cx, remove).await.map(|_| Action::Done)
}

async fn change(object: &Object, cx: &Ctx<Kinds>, change: impl FnOnce(&mut ObjectMeta)) -> Result<Object> {
    cx.edit(object, |object| change(&mut object.metadata)).await
}
