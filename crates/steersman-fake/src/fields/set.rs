//! A set of paths into an object, and its `FieldsV1` form.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::schema::{
    Form, Type,
    value::{Object, go_json},
};

/// A tree of steps, spelled as in `FieldsV1`: `f:name`, `k:{"port":80}` or `v:"item"`. No branch is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Set {
    /// Whether the path that ends here is in the set.
    pub(super) member: bool,
    children: BTreeMap<String, Set>,
}

pub(super) fn field(name: &str) -> String {
    ["f:", name].concat()
}

impl Set {
    pub(super) fn leaf() -> Self {
        Self { member: true, children: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn get(&self, step: &str) -> Option<&Self> {
        self.children.get(step)
    }

    /// Adds the paths of `child`, under one step.
    pub(super) fn put(&mut self, step: String, child: Self) {
        if !child.is_empty() {
            self.children.entry(step).or_default().add(child);
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.member |= other.member;
        if self.children.is_empty() {
            self.children = other.children;
        } else {
            other.children.into_iter().for_each(|(step, child)| self.put(step, child));
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            if let Some(other) = other.get(step) {
                child.subtract(other);
            }
            !child.is_empty()
        });
    }

    pub(super) fn intersection(&self, other: &Self) -> Self {
        let mut both = Self { member: self.member && other.member, ..Self::default() };
        for (step, child) in &self.children {
            if let Some(other) = other.get(step) {
                both.put(step.clone(), child.intersection(other));
            }
        }
        both
    }

    /// Takes out a field such as `metadata.labels`, and everything under it if `whole`.
    pub(super) fn remove(&mut self, dotted: &str, whole: bool) {
        let (name, rest) = dotted.split_once('.').unwrap_or((dotted, ""));
        let step = field(name);
        let Some(child) = self.children.get_mut(&step) else { return };
        match rest {
            "" if whole => *child = Self::default(),
            "" => child.member = false,
            _ => child.remove(rest, whole),
        }
        if child.is_empty() {
            self.children.remove(&step);
        }
    }

    /// Adds each field of a struct that has something of the set under it.
    pub(super) fn with_structs(mut self, of: Type) -> Self {
        self.walk(of, &|set, named, _| set.member |= named);
        self
    }

    /// Whoever owned part of a value that the schema has since made atomic owns all of it.
    pub(super) fn collapse_atomic(&mut self, of: Type) {
        self.walk(of, &|set, _, of| {
            if matches!(of.form(&Value::Null), Form::List { atomic: true } | Form::Map { atomic: true }) {
                *set = Self::leaf();
            }
        });
    }

    /// Visits each branch with its type, and whether a struct names it.
    fn walk(&mut self, of: Type, visit: &dyn Fn(&mut Self, bool, Type)) {
        for (step, child) in self.children.iter_mut().filter(|(_, child)| !child.children.is_empty()) {
            let (named, of) = match step.strip_prefix("f:") {
                Some(name) => (of.named(name).is_some(), of.child(name)),
                None => (false, of.item()),
            };
            visit(child, named, of);
            child.walk(of, visit);
        }
    }

    /// As conflicts name them: `.spec.ports[port=80].name`.
    pub(super) fn paths(&self) -> Vec<String> {
        let members = self.children.iter().filter(|(_, child)| child.member).map(|(step, _)| spell(step));
        let deeper = self
            .children
            .iter()
            .flat_map(|(step, child)| child.paths().into_iter().map(|rest| spell(step) + &rest));
        members.chain(deeper).collect()
    }

    pub(super) fn to_json(&self) -> Value {
        let own = (self.member && !self.children.is_empty()).then(|| (".".into(), Object::new().into()));
        Value::Object(
            own.into_iter()
                .chain(self.children.iter().map(|(step, child)| (step.clone(), child.to_json())))
                .collect(),
        )
    }

    pub(super) fn from_json(fields: &Value) -> Option<Self> {
        let fields = fields.as_object()?;
        let mut set = Self { member: fields.is_empty(), ..Self::default() };
        for (step, child) in fields {
            match step.split_at_checked(2) {
                None if step == "." => set.member = true,
                Some(("f:" | "i:", _)) => set.put(step.clone(), Self::from_json(child)?),
                Some((prefix @ ("k:" | "v:"), json)) => {
                    set.put(
                        [prefix, &go_json(&serde_json::from_str(json).ok()?)].concat(),
                        Self::from_json(child)?,
                    );
                }
                // Steps of unknown kinds are dropped, for the sake of later versions.
                Some((prefix, _)) if prefix.ends_with(':') => {}
                _ => return None,
            }
        }
        Some(set)
    }
}

pub(super) fn spell(step: &str) -> String {
    let show = |value: &Value| value.as_str().map_or_else(|| go_json(value), |text| format!("{text:?}"));
    match step.split_at_checked(2).unwrap_or_default() {
        ("f:", name) => format!(".{name}"),
        (prefix, json) => match (prefix, serde_json::from_str(json).unwrap_or_default()) {
            ("k:", Value::Object(keys)) => {
                let keys: Vec<_> =
                    keys.iter().map(|(name, value)| format!("{name}={}", show(value))).collect();
                format!("[{}]", keys.join(","))
            }
            ("v:", value) => format!("[={}]", show(&value)),
            _ => format!("[{json}]"),
        },
    }
}
