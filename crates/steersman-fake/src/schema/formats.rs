//! The string formats that the server checks, and its dialect of regular expressions.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, civil::Date};

/// Whether the text has the format. Any text has a format that is not known.
pub(super) fn holds(format: &str, text: &str) -> bool {
    let hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match format.replace('-', "").as_str() {
        "byte" => !text.is_empty() && STANDARD.decode(text).is_ok(),
        "date" => is_date(text),
        "datetime" => is_date_time(text),
        "duration" => duration(text).is_some(),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => {
            text.split_once('/').is_some_and(|(address, bits)| match (address.parse(), bits.parse::<u8>()) {
                (Ok(IpAddr::V4(_)), Ok(bits)) => bits <= 32,
                (Ok(IpAddr::V6(_)), Ok(bits)) => bits <= 128,
                _ => false,
            })
        }
        "mac" => [':', '-'].into_iter().any(|separator| {
            matches!(text.split(separator).count(), 6 | 8 | 20)
                && text.split(separator).all(|pair| pair.len() == 2 && hex(pair))
        }),
        name @ ("uuid" | "uuid3" | "uuid4" | "uuid5") => {
            let digits = text.replace('-', "");
            digits.len() == 32 && hex(&digits) && digits[12..].starts_with(&name[4..])
        }
        "bsonobjectid" => text.len() == 24 && hex(text),
        "hexcolor" => Some(text.strip_prefix('#').unwrap_or(text))
            .is_some_and(|digits| matches!(digits.len(), 3 | 6) && hex(digits)),
        "hostname" => {
            text.len() <= 255
                && text.split('.').all(|label| label.len() <= 63 && is_label(label, char::is_alphanumeric))
        }
        "k8sshortname" => text.len() <= 63 && is_label(text, is_lower),
        "k8slongname" => text.len() <= 253 && text.split('.').all(|label| is_label(label, is_lower)),
        "email" => text
            .rsplit_once('@')
            .is_some_and(|(user, host)| !user.is_empty() && !host.is_empty() && !host.contains(' ')),
        "uri" => {
            text.starts_with('/')
                || text.split_once(':').is_some_and(|(scheme, _)| {
                    scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
                })
        }
        _ => true,
    }
}

fn is_lower(character: char) -> bool {
    character.is_ascii_lowercase() || character.is_ascii_digit()
}

fn is_label(label: &str, allowed: fn(char) -> bool) -> bool {
    label.starts_with(allowed) && label.ends_with(allowed) && label.chars().all(|c| c == '-' || allowed(c))
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && text.get(4..5) == Some("-") && text.parse::<Date>().is_ok()
}

fn is_date_time(text: &str) -> bool {
    let clock = |text: &str, limits: &[u8]| {
        let within =
            |(part, limit): (&str, &u8)| part.len() == 2 && part.parse::<u8>().is_ok_and(|n| n <= *limit);
        text.split(':').count() == limits.len() && text.split(':').zip(limits).all(within)
    };
    let Some((date, time)) = text.split_once(['T', 't']) else { return false };
    let Some((time, rest)) = time.split_at_checked(8) else { return false };
    let zone =
        rest.strip_prefix('.').map_or(rest, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    let zoned = matches!(zone, "Z" | "z")
        || zone.strip_prefix(['+', '-']).is_some_and(|offset| clock(offset, &[99, 99]));
    is_date(date) && clock(time, &[23, 59, 59]) && zoned
}

/// Go's `1h30m`, or words such as `3 days`.
pub(super) fn duration(text: &str) -> Option<SignedDuration> {
    if text == "0" {
        return Some(SignedDuration::ZERO);
    }
    let (mut rest, mut seconds) = (text.strip_prefix(['+', '-']).unwrap_or(text), None);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let unit = unit.to_lowercase();
        let (.., length) =
            UNITS.iter().find(|(short, long, _)| short.contains(&&*unit) || unit.starts_with(long))?;
        seconds = Some(seconds.unwrap_or(0.0) + number.parse::<f64>().ok()? * length);
        rest = tail.trim_start();
    }
    SignedDuration::try_from_secs_f64(if text.starts_with('-') { -seconds? } else { seconds? }).ok()
}

const UNITS: [(&[&str], &str, f64); 8] = [
    (&["ns"], "nano", 1e-9),
    (&["us", "µs"], "micro", 1e-6),
    (&["ms"], "milli", 1e-3),
    (&["s"], "sec", 1.0),
    (&["m"], "min", 60.0),
    (&["h", "hr"], "hour", 3600.0),
    (&["d"], "day", 86400.0),
    (&["w", "wk"], "week", 604800.0),
];

/// Rewrites a Go pattern for the regex crate. Go's `\d`, `\w` and `\s` are ASCII, its classes do not nest,
/// and a brace that starts no repetition is a literal.
pub(super) fn from_go_syntax(pattern: &str) -> String {
    let (mut out, mut in_class, mut characters) = (String::new(), false, pattern.chars());
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match character {
            '\\' => match characters.next() {
                Some(class @ ('d' | 'w' | 's' | 'D' | 'W' | 'S')) => {
                    let name = match class.to_ascii_lowercase() {
                        'd' => "digit",
                        'w' => "word",
                        _ => "space",
                    };
                    out += &format!("[[:{}{name}:]]", if class.is_uppercase() { "^" } else { "" });
                }
                Some(literal @ ('<' | '>')) => out.push(literal),
                Some('p' | 'P' | 'x') if characters.as_str().starts_with('{') => {
                    let end = rest.find('}').map_or(rest.len(), |end| end + 1);
                    out.extend(["\\", &rest[..end]]);
                    characters = rest[end..].chars();
                }
                escaped => out.extend(Some('\\').into_iter().chain(escaped)),
            },
            '[' if in_class && rest.starts_with(':') && rest.contains(":]") => {
                let end = rest.find(":]").map_or(0, |end| end + 2);
                out.extend(["[", &rest[..end]]);
                characters = rest[end..].chars();
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', character]),
            '{' if !rest.starts_with(|c: char| c.is_ascii_digit()) => out.push_str("\\{"),
            _ => {
                in_class = character == '[' || in_class && character != ']';
                out.push(character);
            }
        }
    }
    out
}
