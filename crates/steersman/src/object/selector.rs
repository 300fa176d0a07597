use std::{collections::BTreeSet, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::error::{Error, Result};

/// A label selector: requirements that must all hold. The default matches everything.
///
/// Parse one from `kubectl`'s syntax, convert a `LabelSelector`, or build one. Text given to the
/// builder stays data: a key or value that no label could have matches no object.
///
/// ```
/// use steersman::Selector;
///
/// let built = Selector::default().eq("app", "shop").not_in("tier", ["test", "dev"]);
/// assert_eq!(built, "app=shop, tier notin (dev, test)".parse()?);
/// # Ok::<(), steersman::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Test::In(values) => value.is_some_and(|value| values.contains(value)),
            Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Test::Exists => value.is_some(),
            Test::Absent => value.is_none(),
            Test::Above(bound) => number().is_some_and(|n| n > *bound),
            Test::Below(bound) => number().is_some_and(|n| n < *bound),
        }
    }

    fn implies(&self, other: &Test) -> bool {
        match (self, other) {
            (Test::In(values), _) => values.iter().all(|value| other.passes(Some(value))),
            (Test::Absent, _) => other.passes(None),
            (Test::NotIn(more), Test::NotIn(fewer)) => fewer.is_subset(more),
            _ => self == other,
        }
    }
}

impl Selector {
    /// Requires the label to have this value.
    pub fn eq(self, key: &str, value: &str) -> Self {
        self.is_in(key, [value])
    }

    /// Requires the label to have one of these values.
    pub fn is_in(self, key: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.require(key, Test::In(possible(values)))
    }

    /// Requires the label to be absent, or to have none of these values.
    pub fn not_in(self, key: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.require(key, Test::NotIn(possible(values)))
    }

    /// Requires the label to be there.
    pub fn exists(self, key: &str) -> Self {
        self.require(key, Test::Exists)
    }

    /// Requires the label not to be there.
    pub fn absent(self, key: &str) -> Self {
        self.require(key, Test::Absent)
    }

    /// Whether an object matches, given a way to look up its labels.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| test.passes(label(key)))
    }

    fn require(mut self, key: &str, test: Test) -> Self {
        let vacuous = matches!(&test, Test::In(values) | Test::NotIn(values) if values.is_empty());
        if is_key(key) && !vacuous {
            self.insert((key.to_owned(), test));
        } else if !test.passes(None) {
            // The server's syntax has no "nothing", but it accepts a contradiction.
            self = self.exists("none").absent("none");
        }
        self
    }

    fn insert(&mut self, requirement: (String, Test)) {
        if let Err(at) = self.0.binary_search(&requirement) {
            self.0.insert(at, requirement);
        }
    }

    /// As a manifest has it; `None` if it matches everything.
    pub(crate) fn to_label_selector(&self) -> Result<Option<LabelSelector>> {
        let expression = |(key, test): &(String, Test)| {
            let (operator, values) = match test {
                Test::In(values) if !values.is_empty() => ("In", Some(values)),
                Test::NotIn(values) if !values.is_empty() => ("NotIn", Some(values)),
                Test::Exists => ("Exists", None),
                Test::Absent => ("DoesNotExist", None),
                _ => return Err(Error::usage(format!("a LabelSelector cannot hold the test of {key:?}"))),
            };
            let values = values.map(|values| values.iter().cloned().collect());
            Ok(LabelSelectorRequirement { key: key.clone(), operator: operator.into(), values })
        };
        let all = self.0.iter().map(expression).collect::<Result<Vec<_>>>()?;
        Ok((!all.is_empty()).then_some(LabelSelector { match_expressions: Some(all), match_labels: None }))
    }

    pub(crate) fn extend(&mut self, other: Selector) {
        other.0.into_iter().for_each(|requirement| self.insert(requirement));
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// True only if everything that `narrow` matches is sure to match this too.
    pub(crate) fn covers(&self, narrow: &Selector) -> bool {
        self.0.iter().all(|(key, test)| narrow.0.iter().any(|(k, t)| k == key && t.implies(test)))
    }

    /// The labels that must have one exact value, by key.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, test)| match test {
            Test::In(values) if values.len() == 1 => Some((key.as_str(), values.first()?.as_str())),
            _ => None,
        })
    }
}

fn possible(values: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<String> {
    values.into_iter().filter(|value| is_value(value.as_ref())).map(|v| v.as_ref().to_owned()).collect()
}

fn is_word(text: &str, longest: usize, inner: &[u8], edge: fn(&u8) -> bool) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= longest
        && [bytes.first(), bytes.last()].into_iter().all(|byte| byte.is_some_and(edge))
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_value(text: &str) -> bool {
    text.is_empty() || is_word(text, 63, b"-_.", u8::is_ascii_alphanumeric)
}

fn is_key(text: &str) -> bool {
    let is_part = |part| is_word(part, 253, b"-", |b| b.is_ascii_lowercase() || b.is_ascii_digit());
    let is_name = |name: &str| !name.is_empty() && is_value(name);
    match text.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_part) && is_name(name),
        None => is_name(text),
    }
}

fn parse_requirement(text: &str) -> Result<(String, Test), String> {
    let value = |text: &str| match text.trim() {
        value if is_value(value) => Ok(value.to_owned()),
        value => Err(format!("{value:?} is not a label value")),
    };
    let one = |text| Ok::<_, String>(BTreeSet::from([value(text)?]));
    let set = |text: &str| {
        let inside = text.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        inside.ok_or("values must stand in parentheses")?.split(',').map(value).collect::<Result<_, _>>()
    };
    let number = |text: &str| value(text)?.parse().map_err(|_| format!("{text:?} is not an integer"));

    let (key, test) = if let Some(key) = text.strip_prefix('!') {
        (key.trim(), Test::Absent)
    } else {
        let end = text.find(|c: char| c.is_whitespace() || "!=<>(".contains(c)).unwrap_or(text.len());
        let (key, rest) = (&text[..end], text[end..].trim_start());
        let operators = ["==", "!=", "=", ">", "<", "notin", "in"];
        let test = match operators.iter().find_map(|op| Some((*op, rest.strip_prefix(op)?))) {
            Some(("=" | "==", operand)) => Test::In(one(operand)?),
            Some(("!=", operand)) => Test::NotIn(one(operand)?),
            Some((">", operand)) => Test::Above(number(operand)?),
            Some(("<", operand)) => Test::Below(number(operand)?),
            Some(("in", operand)) => Test::In(set(operand)?),
            Some((_, operand)) => Test::NotIn(set(operand)?),
            None if rest.is_empty() => Test::Exists,
            None => return Err(format!("expected =, !=, in, notin, < or > before {rest:?}")),
        };
        (key, test)
    };
    if is_key(key) { Ok((key.to_owned(), test)) } else { Err(format!("{key:?} is not a label key")) }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let between_requirements = |c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        let parsed = text.split(between_requirements).map(|part| parse_requirement(part.trim()));
        match parsed.collect::<Result<BTreeSet<_>, _>>() {
            Ok(requirements) => Ok(Self(requirements.into_iter().collect())),
            Err(problem) => Err(Error::usage(format!("label selector {text:?} is not valid: {problem}"))),
        }
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = Error;

    /// Fails on an operator that Kubernetes does not have.
    fn try_from(selector: &LabelSelector) -> Result<Self> {
        let labels = selector.match_labels.iter().flatten();
        let mut all = labels.fold(Self::default(), |all, (key, value)| all.eq(key, value));
        for expression in selector.match_expressions.iter().flatten() {
            let (key, values) = (&expression.key, expression.values.iter().flatten());
            all = match expression.operator.as_str() {
                "In" => all.is_in(key, values),
                "NotIn" => all.not_in(key, values),
                "Exists" => all.exists(key),
                "DoesNotExist" => all.absent(key),
                other => {
                    return Err(Error::usage(format!(
                        "the operator for label {key:?} is {other:?}, not In, NotIn, Exists or DoesNotExist"
                    )));
                }
            };
        }
        Ok(all)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(",");
        for (i, (key, test)) in self.0.iter().enumerate() {
            f.write_str(if i == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", join(values)),
                Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", join(values)),
                Test::In(values) => write!(f, "{key} in ({})", join(values)),
                Test::NotIn(values) => write!(f, "{key} notin ({})", join(values)),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Selector {
        text.parse().unwrap()
    }

    #[test]
    fn prints_what_it_parses() {
        let text = " a==1 , b != 2,c in (y, x),d notin (z,w), e, !f, g>3,example.com/h=";
        let printed = "a=1,b!=2,c in (x,y),d notin (w,z),e,example.com/h=,!f,g>3";
        assert_eq!(parse(text).to_string(), printed);
        assert_eq!(parse(printed), parse(text));
    }

    #[test]
    fn refuses_malformed_text() {
        for text in ["a=b=c", "a in x", "a,,b", "a b", "=x", "a in (x", "A/b=c", "a>x", "!a=b", "é"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn built_values_cannot_add_requirements() {
        let selector = Selector::default().eq("app", "x,admin=true");
        assert_eq!(selector.to_string(), "none,!none");
        assert_eq!(Selector::default().not_in("app", ["x)"]), Selector::default());
    }

    #[test]
    fn covers_only_what_is_implied() {
        assert!(parse("a").covers(&parse("a=1,b=2")));
        assert!(parse("a notin (1)").covers(&parse("a in (2,3)")));
        assert!(!parse("a=1").covers(&parse("a in (1,2)")));
        assert!(!parse("a").covers(&parse("a!=1")));
        assert!(!parse("a=1").covers(&Selector::default()));
    }
}
