//! Checks a custom resource against its schema.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    Cause,
    cel::Evaluator,
    formats,
    node::{Checks, Kind, ListType, Node},
    value::{Object, Path, go_float, go_json, same, whole},
};

pub(super) fn object(root: &Node, has_rules: bool, new: &Value, old: Option<&Value>) -> Vec<Cause> {
    let mut causes = Vec::new();
    value(root, new, old, &Path::Root, &mut causes);

    // An object that has duplicates already may keep them, and get more.
    let duplicates = duplicates_in(root, new);
    if !duplicates.is_empty() && old.is_none_or(|old| duplicates_in(root, old).is_empty()) {
        causes.extend(duplicates);
    }

    if has_rules {
        if causes.iter().all(|cause| matches!(cause.reason, "FieldValueInvalid" | "FieldValueDuplicate")) {
            rules(root, new, old, false, &Path::Root, &mut Evaluator::new(&mut causes));
        } else {
            let detail = "some validation rules were not checked because the object was invalid; \
                          correct the existing errors to complete validation";
            causes.push(Cause::invalid("", &Value::Null, detail));
        }
    }
    causes
}

type Visit<'v> = dyn FnMut(&Node, &Value, Option<&Value>, &Path) + 'v;

/// Visits each child that has a schema, with its old self. Only in a keyed list does an item have one.
fn children(node: &Node, new: &Value, old: Option<&Value>, path: &Path, brackets: bool, visit: &mut Visit) {
    match (new, &node.items) {
        (Value::Object(fields), _) => {
            for (key, value) in fields {
                let Some(child) = node.child(key) else { continue };
                let keyed = brackets && !node.properties.contains_key(key);
                let path = if keyed { Path::Key(path, key) } else { Path::Field(path, key) };
                visit(child, value, old.and_then(|old| old.get(key)), &path);
            }
        }
        (Value::Array(items), Some(schema)) => {
            let key = |item| go_json(&node.key_of(item));
            let old = old.and_then(Value::as_array).filter(|_| node.list_type == ListType::Map);
            let old: Option<HashMap<_, _>> =
                old.map(|old| old.iter().rev().map(|item| (key(item), item)).collect());
            for (index, item) in items.iter().enumerate() {
                let old = old.as_ref().and_then(|old| old.get(&key(item)).copied());
                visit(schema, item, old, &Path::Index(path, index));
            }
        }
        _ => {}
    }
}

fn rules(
    node: &Node,
    new: &Value,
    old: Option<&Value>,
    unchanged: bool,
    path: &Path,
    evaluator: &mut Evaluator,
) {
    let unchanged = unchanged || old.is_some_and(|old| same(old, new));
    for rule in node.checks.iter().flat_map(|checks| &checks.rules).filter(|_| !new.is_null()) {
        if rule.is_transition() || !unchanged {
            evaluator.check(rule, node, new, old.filter(|old| !old.is_null()), path);
        }
    }
    children(node, new, old, path, true, &mut |node, new, old, path| {
        rules(node, new, old, unchanged, path, evaluator)
    });
}

fn duplicates_in(root: &Node, object: &Value) -> Vec<Cause> {
    fn walk(node: &Node, value: &Value, path: &Path, causes: &mut Vec<Cause>) {
        if let Some(items) =
            value.as_array().filter(|items| items.len() > 1 && node.list_type != ListType::Atomic)
        {
            let mut seen = HashMap::new();
            for (index, item) in items.iter().enumerate() {
                let key = if node.list_type == ListType::Map { node.key_of(item) } else { item.clone() };
                if *seen.entry(go_json(&key)).and_modify(|count| *count += 1).or_insert(1) == 2 {
                    causes.push(Cause::duplicate(Path::Index(path, index), &key));
                }
            }
        }
        children(node, value, None, path, true, &mut |node, value, _, path| walk(node, value, path, causes));
    }
    let mut causes = Vec::new();
    walk(root, object, &Path::Root, &mut causes);
    causes
}

/// Everything but list types and rules.
pub(super) fn value(node: &Node, new: &Value, old: Option<&Value>, path: &Path, causes: &mut Vec<Cause>) {
    if old.is_some_and(|old| same(old, new)) {
        return;
    }
    let none = Checks::default();
    let checks = node.checks.as_deref().unwrap_or(&none);
    let mut at = Place { node, checks, value: new, path, causes };
    at.kind();
    if !new.is_null() {
        at.branches();
    }
    match new {
        Value::String(text) => at.string(text),
        Value::Number(number) => at.number(number.as_f64().unwrap_or_default()),
        _ => {}
    }
    if !checks.allowed.is_empty()
        && !checks.allowed.iter().any(|allowed| !new.is_null() && same(allowed, new))
    {
        at.causes.push(Cause::unsupported(path, new, &checks.allowed));
    }
    children(node, new, old, path, false, &mut |node, new, old, path| value(node, new, old, path, at.causes));
    match new {
        Value::Array(items) => at.count(items.len(), checks.items.min, checks.items.max, "items"),
        Value::Object(fields) => at.fields(fields),
        _ => {}
    }
}

struct Place<'a> {
    node: &'a Node,
    checks: &'a Checks,
    value: &'a Value,
    path: &'a Path<'a>,
    causes: &'a mut Vec<Cause>,
}

impl Place<'_> {
    fn invalid(&mut self, value: &Value, demand: &str) {
        self.causes.push(Cause::invalid(self.path, value, &format!("{} in body {demand}", self.path)));
    }

    fn wrong_type(&mut self, expected: &str, found: &str) {
        let detail = format!("{} in body must be of type {expected}: {found:?}", self.path);
        self.causes.push(Cause {
            reason: "FieldValueTypeInvalid",
            ..Cause::invalid(self.path, &found.into(), &detail)
        });
    }

    /// A failure that the server ties to no field.
    fn unplaced(&mut self, detail: &str) {
        self.causes.push(Cause::invalid("", &"".into(), detail));
    }

    fn kind(&mut self) {
        let (node, found) = (self.node, Kind::of(self.value));
        let integer = whole(self.value).is_some();
        let fits = match node.kind {
            _ if self.value.is_null() && node.nullable => true,
            _ if node.int_or_string => integer || found == Kind::String,
            Kind::Any => true,
            Kind::Integer => integer,
            Kind::Number => self.value.is_number(),
            expected => expected == found,
        };
        if !fits {
            let expected = if node.int_or_string { "integer,string" } else { node.kind.name() };
            self.wrong_type(expected, if self.value.is_null() { "null" } else { found.name() });
        }
    }

    fn branches(&mut self) {
        let checks = self.checks;
        let try_each = |branches: &[Node]| -> (usize, Vec<Vec<Cause>>) {
            let mut failures = Vec::new();
            for branch in branches {
                let mut causes = Vec::new();
                value(branch, self.value, None, self.path, &mut causes);
                failures.extend((!causes.is_empty()).then_some(causes));
            }
            (branches.len() - failures.len(), failures)
        };
        let closest =
            |failures: Vec<Vec<Cause>>| failures.into_iter().min_by_key(Vec::len).unwrap_or_default();
        let mut found = Vec::new();
        if let (0, failures) = try_each(&checks.any_of)
            && !failures.is_empty()
        {
            found.push(("must validate at least one schema (anyOf)".into(), closest(failures)));
        }
        let only_one = "must validate one and only one schema (oneOf). Found";
        match try_each(&checks.one_of) {
            (0, failures) if !failures.is_empty() => {
                found.push((format!("{only_one} none valid"), closest(failures)))
            }
            (valid @ 2.., _) => found.push((format!("{only_one} {valid} valid alternatives"), Vec::new())),
            _ => {}
        }
        if let (valid, failures) = try_each(&checks.all_of)
            && !failures.is_empty()
        {
            let none = if valid == 0 { ". None validated" } else { "" };
            found.push((format!("must validate all the schemas (allOf){none}"), failures.concat()));
        }
        if try_each(checks.not.as_slice()).0 == 1 {
            found.push(("must not validate the schema (not)".into(), Vec::new()));
        }
        for (demand, causes) in found {
            self.unplaced(&format!("{:?} {demand}", self.path.to_string()));
            for cause in causes {
                if !self.causes.contains(&cause) {
                    self.causes.push(cause);
                }
            }
        }
    }

    fn string(&mut self, text: &str) {
        let (checks, length) = (self.checks, text.chars().count());
        if let Some(max) = checks.length.max.filter(|max| length > *max) {
            self.causes.push(Cause::too_long(self.path, max));
        } else if let Some(min) = checks.length.min.filter(|min| length < *min) {
            self.invalid(self.value, &format!("should be at least {min} chars long"));
        } else if let Some((pattern, _)) = checks.pattern.as_ref().filter(|(_, regex)| !regex.is_match(text))
        {
            self.invalid(self.value, &format!("should match '{pattern}'"));
        }
        if !self.node.format.is_empty() && !formats::holds(&self.node.format, text) {
            self.wrong_type(&self.node.format, text);
        }
    }

    /// The server does not hold a number to its format, such as `int32`.
    fn number(&mut self, number: f64) {
        if let Some(factor) = self.checks.multiple_of {
            let times = number / factor;
            if (times - times.round()).abs() > 1e-9 {
                self.invalid(self.value, &format!("should be a multiple of {}", go_float(factor)));
            }
        }
        for (bound, sign, side) in
            [(self.checks.minimum, 1.0, "greater"), (self.checks.maximum, -1.0, "less")]
        {
            let Some(mut bound) = bound else { continue };
            // The server compares an integer with the bound's whole part.
            if self.value.is_i64() {
                bound.value = bound.value.trunc();
            }
            if sign * number < sign * bound.value || bound.exclusive && number == bound.value {
                let or_equal = if bound.exclusive { "" } else { " or equal to" };
                self.invalid(
                    self.value,
                    &format!("should be {side} than{or_equal} {}", go_float(bound.value)),
                );
            }
        }
    }

    fn count(&mut self, count: usize, min: Option<usize>, max: Option<usize>, things: &str) {
        if let Some(min) = min.filter(|min| count < *min) {
            self.invalid(&count.into(), &format!("should have at least {min} {things}"));
        }
        if let Some(max) = max.filter(|max| count > *max) {
            self.causes.push(Cause::too_many(self.path, count, max));
        }
    }

    fn fields(&mut self, fields: &Object) {
        self.count(fields.len(), self.checks.properties.min, self.checks.properties.max, "properties");
        let missing = |name: &&str| !fields.contains_key(*name);
        for name in self.checks.required.iter().map(String::as_str).filter(missing) {
            self.causes.push(Cause::required(Path::Field(self.path, name), ""));
        }
        if self.node.resource && !matches!(self.path, Path::Root) {
            for name in ["apiVersion", "kind"].into_iter().filter(missing) {
                self.causes.push(Cause::required(Path::Field(self.path, name), "must not be empty"));
            }
        }
    }
}
