//! The page. `html!` escapes everything that is spliced in, and every link is relative, so that it
//! also works behind `kubectl proxy`.

use std::time::Duration;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::snapshot::{Row, Rows, Selection, Snapshot, State};
use crate::controller::history::Record;

pub(super) fn render(snapshot: &Snapshot, selection: &Selection) -> Markup {
    let Snapshot { status, now, queue, recent, missing } = snapshot;
    let operator = plain(&status["operator"]);
    let home = Selection { live: selection.live, ..Selection::default() };
    let subject = [&selection.key, &selection.controller].into_iter().find(|text| !text.is_empty());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if selection.live { meta http-equiv="refresh" content="2"; }
                title { @if let Some(subject) = subject { (subject) " · " } (operator) " inspector" }
                link rel="stylesheet" href="style.css";
            }
            body {
                header {
                    nav {
                        a.brand href=(home.link("./")) { (operator) }
                        @if !selection.controller.is_empty() {
                            a href=(home.at(&selection.controller, "")) { (selection.controller) }
                        }
                    }
                    (role(status))
                    form action="./" role="search" {
                        input type="search" name="q" value=(selection.search) placeholder="Find an object" aria-label="Find an object";
                        @if !selection.controller.is_empty() {
                            input type="hidden" name="controller" value=(selection.controller);
                        }
                    }
                    a.button.on[selection.live] href=(Selection { live: !selection.live, ..selection.clone() }.link("./")) {
                        @if selection.live { "Pause" } @else { "Go live" }
                    }
                    a.button href=(selection.link("json")) { "JSON" }
                }
                main {
                    @if let Some(missing) = missing {
                        p.empty { (missing) }
                    } @else if !selection.key.is_empty() {
                        @for row in recent.shown.iter().chain(queue.shown.iter().filter(|row| row.total == 0)) {
                            (object(row, *now))
                        }
                    } @else {
                        @for problem in items(&status["problems"]) { p.problem { (plain(problem)) } }
                        (controllers(status, selection, &home))
                        @if queue.total > 0 { (table("Queue", queue, &home, *now)) }
                        (table("Reconciled", recent, &home, *now))
                        (watches(status))
                    }
                }
                footer { "As of " (format!("{now:.0}")) }
            }
        }
    }
}

fn role(status: &Value) -> Markup {
    let holder = plain(&status["election"]["holder"]);
    html! {
        @if status["stopping"] == true {
            span.pill.warn { "stopping" }
        } @else if status["leading"] != true {
            span.pill.warn { "standby" @if !holder.is_empty() { ": " (holder) " leads" } }
        } @else if !status["election"].is_null() {
            span.pill.good { "leader" }
        }
    }
}

fn controllers(status: &Value, selection: &Selection, home: &Selection) -> Markup {
    html! {
        div.cards {
            @for controller in items(&status["controllers"]) {
                @let name = plain(&controller["name"]);
                a.card.on[name == selection.controller] href=(home.at(&name, "")) {
                    h3 { (name) }
                    @for count in ["running", "ready", "delayed"] {
                        span.zero[controller[count] == 0] { b { (plain(&controller[count])) } " " (count) }
                    }
                }
            }
        }
    }
}

fn table(title: &str, rows: &Rows, home: &Selection, now: Timestamp) -> Markup {
    html! {
        h2 {
            (title)
            small { @if rows.shown.len() < rows.total { "first " (rows.shown.len()) " of " } (rows.total) }
        }
        @if rows.total == 0 {
            p.empty { "No reconciles to show." }
        } @else {
            div.panel { table.keys {
                thead { tr { @for name in ["Object", "Controller", "History", "Last run", "Woken by", "Next"] { th { (name) } } } }
                tbody { @for row in &rows.shown { tr {
                    td { a href=(home.at(&row.controller, &row.key)) { (row.key) } }
                    td.dim { (row.controller) }
                    td { (strip(row)) }
                    @if let Some(last) = row.records.first() {
                        td.whole title=[&last.message] { (outcome(last)) " " (ago(last.ended, now)) }
                        td.dim { (last.causes.first().map_or("", String::as_str)) @if last.causes.len() > 1 { " …" } }
                    } @else {
                        td.dim { "none yet" } td {}
                    }
                    td.whole { (next(row)) }
                } } }
            } }
        }
    }
}

fn watches(status: &Value) -> Markup {
    html! {
        h2 { "Watches" small { (items(&status["watches"]).len()) } }
        div.panel { table {
            thead { tr { th { "Kind" } th { "Namespace" } th { "Selector" } th { "State" } th.number { "Objects" } th.number { "Size" } } }
            tbody { @for watch in items(&status["watches"]) { tr {
                @let state = plain(&watch["state"]);
                td { (plain(&watch["kind"])) }
                td.dim { (watch["namespace"].as_str().unwrap_or("all")) }
                td.dim { (plain(&watch["selector"])) }
                td { span.pill.good[state == "current"].bad[state == "failing"] { (state) } }
                td.number { (plain(&watch["objects"])) }
                td.number { (size(watch["bytes"].as_f64().unwrap_or_default())) }
            } } }
        } }
    }
}

fn object(row: &Row, now: Timestamp) -> Markup {
    html! {
        h1 { (row.key) }
        p.summary {
            (strip(row))
            span.dim {
                (row.total) @if row.total == 1 { " reconcile" } @else { " reconciles" } " by " (row.controller)
                @if row.total > row.records.len() as u64 { ", of which the last " (row.records.len()) " are kept" }
            }
        }
        ol.timeline {
            li.next { div.when { "next" } div.what { (next(row)) } }
            @for record in &row.records { (reconcile(record, now)) }
        }
    }
}

fn reconcile(record: &Record, now: Timestamp) -> Markup {
    html! {
        li class=(tone(record)) {
            div.when { (ago(record.ended, now)) }
            div.what.panel {
                div.head {
                    (outcome(record))
                    @if record.slowed { span.pill.warn { "slowed: only its own writes wake it" } }
                    span.dim {
                        "took " (span(record.took))
                        @if let Some(delay) = record.requeue_after { ", asked to run again after " (span(delay)) }
                    }
                    code.id title="The reconcileID in the logs" { (format!("{:016x}", record.id)) }
                }
                dl {
                    dt { "Woken by" }
                    @for same in record.causes.chunk_by(|a, b| a == b) {
                        dd { (same[0]) @if same.len() > 1 { span.dim { " ×" (same.len()) } } }
                    }
                    @if !record.writes.is_empty() { dt { "Wrote" } }
                    @for write in &record.writes {
                        dd { b { (write.verb) } " " (write.object) @for field in &write.fields { " " code { (field) } } }
                    }
                    @if let Some(message) = &record.message { dt { "Error" } dd.message { (message) } }
                }
            }
        }
    }
}

fn next(row: &Row) -> Markup {
    html! {
        @match row.state {
            State::Running { since } => { span.pill.busy { "running" } " for " (span(since.0)) }
            State::Ready { waited, .. } => { span.pill.busy { "ready" } " for " (span(waited.0)) }
            State::Delayed { due_in } if row.failures > 0 => { "retry " (row.failures) " in " (span(due_in)) }
            State::Delayed { due_in } => { "in " (span(due_in)) }
            State::Idle => span.dim { "when something changes" },
        }
    }
}

/// One mark for each reconcile, the oldest first. Those that wrote are taller.
fn strip(row: &Row) -> Markup {
    html! {
        span.strip { @for record in row.records.iter().rev() {
            i.(tone(record)).wrote[!record.writes.is_empty()] title={ (record.outcome) ", writes: " (record.writes.len()) } {}
        } }
    }
}

fn outcome(record: &Record) -> Markup {
    html! { span.pill.(tone(record)) { (record.outcome) } }
}

fn tone(record: &Record) -> &'static str {
    match record.outcome {
        _ if record.failed => "bad",
        "conflict" | "cancelled" => "warn",
        _ => "good",
    }
}

fn ago(time: Timestamp, now: Timestamp) -> Markup {
    let (exact, passed) = (format!("{time:.3}"), now.duration_since(time).try_into().unwrap_or_default());
    html! { time datetime=(exact) title=(exact) { (span(passed)) " ago" } }
}

fn span(time: Duration) -> String {
    let (seconds, millis) = (time.as_secs(), time.as_secs_f64() * 1e3);
    match seconds {
        0 if millis < 10.0 => format!("{millis:.1} ms"),
        0 => format!("{millis:.0} ms"),
        1..10 => format!("{:.1} s", time.as_secs_f64()),
        10..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", (seconds + 30) / 60),
        7200..172_800 => format!("{} h", (seconds + 1800) / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

fn size(bytes: f64) -> String {
    let kib = bytes / 1024.0;
    if kib < 1024.0 { format!("{kib:.1} KiB") } else { format!("{:.1} MiB", kib / 1024.0) }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Selection {
    fn at(&self, controller: &str, key: &str) -> String {
        Self { controller: controller.to_owned(), key: key.to_owned(), ..self.clone() }.link("./")
    }

    fn link(&self, path: &str) -> String {
        let live = if self.live { "1" } else { "" };
        let pairs =
            [("controller", &*self.controller), ("key", &self.key), ("q", &self.search), ("live", live)];
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        given.fold(path.to_owned(), |link, (name, value)| {
            let separator = if link.contains('?') { '&' } else { '?' };
            format!("{link}{separator}{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        })
    }
}
