//! The CEL rules of `x-kubernetes-validations`.

use std::{
    cell::Cell,
    collections::HashMap,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
    thread,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube_cel::{
    KubeCelExt,
    cel::{
        Context, ExecutionError, IdedExpr, Value as Cel,
        common::ast::{CallExpr, EntryExpr, Expr, operators},
        objects::{Key, OptionalValue},
        parser::Parser,
    },
};
use serde_json::Value;

use super::{
    Cause, formats,
    node::{Kind, Node},
    value::Path,
};

/// How many turns all the loops in one object's rules may take. It stands in for the server's cost budget.
const MAX_TURNS: u32 = 200_000;
const MAX_RULE_BYTES: usize = 16 * 1024;
const MAX_RULE_DEPTH: u16 = 32;
/// Chains such as `a + b + c` nest without brackets, and the interpreter recurses.
const MAX_TREE_DEPTH: usize = 64;
/// Unoptimised, the parser needs far more stack than a test's thread has.
const PARSER_STACK_BYTES: usize = 64 << 20;

// No rule can name these functions.
const TURN: &str = "#turn";
const SELECT: &str = "#select";

thread_local! {
    static TURNS_LEFT: Cell<u32> = const { Cell::new(0) };
}

static LIBRARY: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    context.add_function(TURN, |proceed: bool| {
        TURNS_LEFT.set(TURNS_LEFT.get().saturating_sub(1));
        proceed && TURNS_LEFT.get() > 0
    });
    context.add_function(SELECT, select_optional);
    context
});

/// `operand.?field`. The interpreter's own fails when the field is missing.
fn select_optional(operand: Cel, field: Arc<String>) -> Result<Cel, ExecutionError> {
    let inner = match &operand {
        Cel::Opaque(opaque) => opaque.downcast_ref::<OptionalValue>().and_then(OptionalValue::value),
        plain => Some(plain),
    };
    Ok(optional(if let Some(Cel::Map(map)) = inner {
        map.map.get(&Key::String(field)).cloned()
    } else {
        None
    }))
}

fn optional(value: Option<Cel>) -> Cel {
    Cel::Opaque(Arc::new(value.map_or_else(OptionalValue::none, OptionalValue::of)))
}

#[derive(Debug)]
pub(super) struct Rule {
    text: String,
    condition: IdedExpr,
    transition: bool,
    optional_old_self: bool,
    message: Option<String>,
    message_expression: Option<IdedExpr>,
    reason: String,
    field_path: String,
}

impl Rule {
    pub(super) fn compile(rule: &Value, path: &Path) -> Result<Self, Cause> {
        let text = |name: &str| rule[name].as_str().map(str::trim).filter(|text| !text.is_empty());
        let compile = |name, source| {
            let refuse =
                |why| Cause::invalid(Path::Field(path, name), rule, &format!("compilation failed: {why}"));
            parse(source).map_err(refuse)
        };
        let source = text("rule")
            .ok_or_else(|| Cause::required(Path::Field(path, "rule"), "rule is not specified"))?;
        let condition = compile("rule", source)?;
        Ok(Self {
            text: source.into(),
            transition: condition.references().has_variable("oldSelf"),
            condition,
            optional_old_self: rule["optionalOldSelf"] == true,
            message: text("message").map(Into::into),
            message_expression: text("messageExpression")
                .map(|source| compile("messageExpression", source))
                .transpose()?,
            reason: text("reason").unwrap_or_default().into(),
            field_path: text("fieldPath").unwrap_or_default().replace("['", "[").replace("']", "]"),
        })
    }

    pub(super) fn is_transition(&self) -> bool {
        self.transition
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.len() > MAX_RULE_BYTES {
        return Err(format!("the in-memory server takes rules of at most {MAX_RULE_BYTES} bytes"));
    }
    let source = source.to_owned();
    let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn(move || {
        let parser = Parser::new().max_recursion_depth(MAX_RULE_DEPTH).enable_optional_syntax(true);
        let mut parsed = parser.parse(&source).map_err(|errors| errors.to_string())?;
        prepare(&mut parsed, 0).map(|()| parsed)
    });
    // The parser panics on some malformed input.
    parser.map_err(|error| error.to_string())?.join().map_err(|_| "syntax error")?
}

/// Makes every loop count its turns, because the interpreter has no limit of its own, and mends `.?`.
fn prepare(expression: &mut IdedExpr, depth: usize) -> Result<(), String> {
    if depth > MAX_TREE_DEPTH {
        return Err(format!("the in-memory server takes rules that nest at most {MAX_TREE_DEPTH} deep"));
    }
    let mut parts: Vec<&mut IdedExpr> = Vec::new();
    match &mut expression.expr {
        Expr::Call(call) => {
            if call.func_name == operators::OPT_SELECT {
                call.func_name = SELECT.into();
            }
            parts.extend(call.target.as_deref_mut().into_iter().chain(&mut call.args));
        }
        Expr::List(list) => parts.extend(&mut list.elements),
        Expr::Select(select) => parts.push(&mut select.operand),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    parts.extend([&mut entry.key, &mut entry.value]);
                }
            }
        }
        Expr::Comprehension(each) => {
            let args = vec![mem::take(&mut each.loop_cond)];
            each.loop_cond.expr = Expr::Call(CallExpr { func_name: TURN.into(), target: None, args });
            parts.extend([&mut each.iter_range, &mut each.loop_step]);
        }
        _ => {}
    }
    parts.into_iter().try_for_each(|part| prepare(part, depth + 1))
}

/// Runs the rules of one object.
pub(super) struct Evaluator<'a> {
    causes: &'a mut Vec<Cause>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(causes: &'a mut Vec<Cause>) -> Self {
        TURNS_LEFT.set(MAX_TURNS);
        Self { causes }
    }

    pub(super) fn check(&mut self, rule: &Rule, node: &Node, new: &Value, old: Option<&Value>, path: &Path) {
        if TURNS_LEFT.get() == 0 || rule.transition && old.is_none() && !rule.optional_old_self {
            return;
        }
        let mut scope = LIBRARY.new_inner_scope();
        scope.add_variable_from_value("self", convert(Some(node), new));
        let old = old.filter(|_| rule.transition).map(|old| convert(Some(node), old));
        if rule.optional_old_self {
            scope.add_variable_from_value("oldSelf", optional(old));
        } else if let Some(old) = old {
            scope.add_variable_from_value("oldSelf", old);
        }

        let kind = Value::from(node.kind.name());
        let name = rule.message.as_ref().unwrap_or(&rule.text);
        let cause = match evaluate(&rule.condition, &scope) {
            _ if TURNS_LEFT.get() == 0 => {
                let detail = "validation failed due to running out of cost budget, no further validation rules will be run";
                Cause::invalid(path, &kind, detail)
            }
            Ok(Cel::Bool(true)) => return,
            Err(error) => Cause::invalid(path, &kind, &format!("{error} evaluating rule: {name}")),
            Ok(_) => {
                let message = match rule.message_expression.as_ref().map(|message| evaluate(message, &scope))
                {
                    Some(Ok(Cel::String(text))) if !text.trim().is_empty() && !text.contains('\n') => {
                        text.trim().into()
                    }
                    _ => rule.message.clone().unwrap_or_else(|| format!("failed rule: {}", rule.text)),
                };
                let field = format!("{path}{}", rule.field_path);
                let field = field.trim_start_matches('.');
                match &*rule.reason {
                    "FieldValueForbidden" => Cause::forbidden(field, &message),
                    "FieldValueRequired" => Cause::required(field, &message),
                    "FieldValueDuplicate" => Cause::duplicate(field, &kind),
                    _ => Cause::invalid(field, &kind, &message),
                }
            }
        };
        self.causes.push(cause);
    }
}

fn evaluate(expression: &IdedExpr, scope: &Context) -> Result<Cel, String> {
    // The interpreter panics on what it has not implemented.
    match catch_unwind(AssertUnwindSafe(|| scope.resolve(expression))) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(ExecutionError::NoSuchKey(key))) => Err(format!("no such key: {key}")),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("the in-memory server's CEL interpreter failed".into()),
    }
}

fn convert(node: Option<&Node>, value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) if node.is_none_or(|node| node.kind != Kind::Number) => Cel::Int(integer),
            _ => Cel::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => {
            node.and_then(|node| formatted(&node.format, text)).unwrap_or_else(|| text.as_str().into())
        }
        Value::Array(items) => {
            let schema = node.and_then(|node| node.items.as_deref());
            Cel::List(Arc::new(items.iter().map(|item| convert(schema, item)).collect()))
        }
        Value::Object(fields) => {
            let mut converted = HashMap::new();
            for (key, value) in fields {
                match node.and_then(|node| node.properties.get(key)) {
                    // To a rule, a null property is an absent one.
                    Some(_) if value.is_null() => {}
                    Some(property) => {
                        let value = convert(Some(property), value);
                        if RESERVED.contains(&key.as_str()) {
                            converted.insert(format!("__{key}__"), value.clone());
                        }
                        converted.insert(escape(key), value);
                    }
                    None => {
                        _ = converted
                            .insert(key.clone(), convert(node.and_then(|node| node.child(key)), value))
                    }
                }
            }
            converted.into()
        }
    }
}

fn formatted(format: &str, text: &str) -> Option<Cel> {
    Some(match format {
        "date-time" => Cel::Timestamp(text.parse().ok()?),
        "date" => Cel::Timestamp(format!("{text}T00:00:00Z").parse().ok()?),
        "duration" => Cel::Duration(chrono::TimeDelta::nanoseconds(
            formats::duration(text)?.as_nanos().try_into().ok()?,
        )),
        "byte" => Cel::Bytes(Arc::new(STANDARD.decode(text).ok()?)),
        _ => return None,
    })
}

const RESERVED: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];

fn escape(name: &str) -> String {
    name.replace("__", "__underscores__")
        .replace('.', "__dot__")
        .replace('-', "__dash__")
        .replace('/', "__slash__")
}
