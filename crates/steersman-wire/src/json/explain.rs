//! Turns the line and column of a `serde_json` error into a path.

use serde::de::Error as _;

use super::Cursor;
use crate::{DecodeError, Error, MAX_DEPTH};

#[cold]
pub(crate) fn explain(error: &serde_json::Error, text: &[u8]) -> DecodeError {
    let full = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let message = full.strip_suffix(&place).unwrap_or(&full);
    let explained = match message {
        _ if error.is_data() => DecodeError::custom(message),
        "recursion limit exceeded" => Error::TooDeep.into(),
        // Syntax errors have fixed texts.
        _ => DecodeError::new(message.to_owned()),
    };

    let lines = text.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    let mut offset = lines.map(<[u8]>::len).sum::<usize>() + error.column();
    // An unwanted map or list is reported at its start. Anything else is reported at its end, or, by the
    // list around it, after the comma that follows.
    let at_start = message.starts_with("invalid type: map") || message.starts_with("invalid type: sequence");
    if !at_start && let Some([before @ .., b',']) = text.get(..offset).map(<[u8]>::trim_ascii_end) {
        offset = before.trim_ascii_end().len();
    }

    let mut steps = Vec::new();
    // Malformed text ends the path early, which is the best that can be said of it.
    _ = follow(text, offset, &mut steps);
    steps.iter().rev().fold(explained, |error, step| match step {
        Step::Key(key) => error.under(key),
        Step::Index(index) => error.under_index(*index),
    })
}

enum Step {
    Key(String),
    Index(usize),
}

/// Descends to the innermost value that reaches `offset`.
fn follow(mut text: &[u8], mut offset: usize, steps: &mut Vec<Step>) -> Result<(), Error> {
    while steps.len() < MAX_DEPTH {
        let mut cursor = Cursor::new(text);
        let bracket @ (b'{' | b'[') = cursor.peek()? else { break };
        if offset <= cursor.offset() {
            break;
        }
        cursor.enter(bracket)?;
        for index in 0.. {
            let step = match bracket {
                b'{' => cursor.next_key()?.map(|key| Step::Key(key.into())),
                _ => cursor.next_item()?.then_some(Step::Index(index)),
            };
            let Some(step) = step else { return Ok(()) };
            let value = cursor.skip()?;
            if offset <= cursor.offset() {
                steps.push(step);
                (text, offset) = (value, offset.saturating_sub(cursor.offset() - value.len()));
                break;
            }
        }
    }
    Ok(())
}
