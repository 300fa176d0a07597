//! Logs in zap's shape: one line each, with the fields of the enclosing spans beside the event's own.
//!
//! tracing-subscriber's own formats nest those fields, which breaks queries written for a Go
//! operator, and cost several times as much for a span in which nothing is logged.

use std::{
    env, fmt,
    io::{self, IsTerminal, Write},
};

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span,
};
use tracing_subscriber::{
    Layer, Registry, filter::Targets, layer::Context, prelude::*, registry::LookupSpan,
};

use super::flags::Switch;
use crate::error::{Error, Result, describe};

/// These drown everything else below `info`, and may show what is on the wire. Only naming them turns them up.
const PLUMBING: [&str; 6] = ["h2", "hyper", "kube_client", "rustls", "tower", "tungstenite"];

#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub(super) struct LogFlags {
    /// debug, info, warn, error, or a verbosity from 1. It overrides the default level of $RUST_LOG
    #[arg(long, value_name = "LEVEL", value_parser = level)]
    zap_log_level: Option<LevelFilter>,

    /// The default is console on a terminal, and json elsewhere
    #[arg(long, value_name = "FORMAT")]
    zap_encoder: Option<Encoder>,

    /// Log at debug level in the console format, unless other flags say otherwise
    #[arg(long, switch = (), default_value = "false")]
    zap_devel: bool,

    /// How times are written
    #[arg(long, value_name = "FORMAT", default_value = "iso8601")]
    zap_time_encoding: Time,

    /// Accepted so that a Go operator's manifests work; there are no stack traces
    #[arg(long, value_name = "LEVEL", hide = true)]
    zap_stacktrace_level: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Encoder {
    Json,
    Console,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "lower")]
enum Time {
    Epoch,
    Millis,
    #[value(alias = "nano")]
    Nanos,
    Iso8601,
    Rfc3339,
    Rfc3339Nano,
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    match (text, text.parse::<u8>()) {
        (_, Ok(1)) => Ok(LevelFilter::DEBUG),
        (_, Ok(2..)) => Ok(LevelFilter::TRACE),
        ("panic", _) => Ok(LevelFilter::OFF),
        (_, Err(_)) if let Ok(level) = text.parse::<Level>() => Ok(level.into()),
        _ => Err("use debug, info, warn, error or a number from 1"),
    }
}

impl LogFlags {
    /// Does nothing if the program has installed a subscriber of its own.
    pub fn install(&self, export: impl Layer<Registry> + Send + Sync) -> Result<()> {
        if tracing::dispatcher::has_been_set() {
            return Ok(());
        }
        let filter = self.filter(&env::var("RUST_LOG").unwrap_or_default())?;
        let terminal = io::stderr().is_terminal();
        let json = self.zap_encoder.map_or(!terminal && !self.zap_devel, |encoder| encoder == Encoder::Json);
        let color = terminal && env::var_os("NO_COLOR").is_none();
        let lines = Lines { json, color, time: self.zap_time_encoding };
        let _ = tracing_subscriber::registry().with(export).with(filter).with(lines).try_init();
        Ok(())
    }

    fn filter(&self, rust_log: &str) -> Result<Targets> {
        let directives: Vec<_> = rust_log.split(',').map(str::trim).filter(|text| !text.is_empty()).collect();
        let named = if directives.is_empty() { Ok(Targets::new()) } else { directives.join(",").parse() };
        let named =
            named.map_err(|error| Error::config(format!("cannot use RUST_LOG={rust_log}: {error}")))?;
        let usual = if self.zap_devel { LevelFilter::DEBUG } else { LevelFilter::INFO };
        let default = self.zap_log_level.or(named.default_level()).unwrap_or(usual);
        let quiet = PLUMBING.map(|target| (target, default.min(LevelFilter::INFO)));
        Ok(Targets::new().with_targets(quiet).with_targets(named).with_default(default))
    }
}

struct Lines {
    json: bool,
    color: bool,
    time: Time,
}

/// Fields as they will stand in a line.
struct Fields {
    json: bool,
    written: Vec<u8>,
    message: String,
}

impl Lines {
    fn fields(&self) -> Fields {
        Fields { json: self.json, written: Vec::with_capacity(256), message: String::new() }
    }

    fn start(&self, line: &mut Vec<u8>, level: Level, target: &str, message: &str) -> io::Result<()> {
        let (now, quote) = (Timestamp::now(), if self.json { "\"" } else { "" });
        let time = match self.time {
            Time::Epoch => format!("{:.6}", now.as_duration().as_secs_f64()),
            Time::Millis => now.as_millisecond().to_string(),
            Time::Nanos => now.as_nanosecond().to_string(),
            Time::Iso8601 => format!("{quote}{now:.3}{quote}"),
            Time::Rfc3339 => format!("{quote}{now:.0}{quote}"),
            Time::Rfc3339Nano => format!("{quote}{now:.9}{quote}"),
        };
        if self.json {
            write!(line, r#"{{"level":"{}","ts":{time},"logger":"#, level.as_str().to_lowercase())?;
            serde_json::to_writer(&mut *line, target)?;
            line.extend(br#","msg":"#);
            return Ok(serde_json::to_writer(line, message)?);
        }
        let color = match level {
            Level::ERROR => 31,
            Level::WARN => 33,
            Level::INFO => 32,
            _ => 34,
        };
        match self.color {
            true => write!(line, "\x1b[2m{time}\x1b[0m \x1b[{color}m{level:5}\x1b[0m ")?,
            false => write!(line, "{time} {level:5} ")?,
        }
        // Text from the cluster must not forge a line or steer the terminal.
        message.chars().try_for_each(|c| match c.is_control() {
            true => write!(line, "{}", c.escape_debug()),
            false => write!(line, "{c}"),
        })
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut fields = self.fields();
        attributes.record(&mut fields);
        context.span(id).inspect(|span| span.extensions_mut().insert(fields));
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, S>) {
        context.span(id).and_then(|span| span.extensions_mut().get_mut::<Fields>().map(|f| values.record(f)));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (mut own, mut line) = (self.fields(), Vec::with_capacity(512));
        event.record(&mut own);
        let _ = self.start(&mut line, *event.metadata().level(), event.metadata().target(), &own.message);
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            span.extensions().get::<Fields>().inspect(|fields| line.extend(&fields.written));
        }
        line.extend(own.written);
        line.extend(if self.json { "}\n" } else { "\n" }.as_bytes());
        let _ = io::stderr().write_all(&line);
    }
}

impl Fields {
    fn name(&mut self, field: &Field) -> &mut Vec<u8> {
        let (before, after) = if self.json { (",\"", "\":") } else { (" ", "=") };
        for part in [before, field.name(), after] {
            self.written.extend(part.as_bytes());
        }
        &mut self.written
    }

    fn bare(&mut self, field: &Field, value: impl fmt::Display) {
        let _ = write!(self.name(field), "{value}");
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'=');
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            _ if self.json => drop(serde_json::to_writer(self.name(field), value)),
            _ if !value.is_empty() && value.bytes().all(plain) => self.bare(field, value),
            _ => self.bare(field, format_args!("{value:?}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        self.record_str(field, &describe(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.bare(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.bare(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.bare(field, serde_json::Value::from(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.bare(field, value);
    }
}
