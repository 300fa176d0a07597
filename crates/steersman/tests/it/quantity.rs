//! Parsing, printing and arithmetic of quantities.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Unparsed;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use steersman::{Quantity, Reason};

fn q(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn text_becomes_canonical() {
    for (text, canonical) in [
        ("0", "0"),
        ("-0.0Gi", "0"),
        ("+007", "7"),
        ("3.", "3"),
        (".25", "250m"),
        ("1000", "1k"),
        ("1024", "1024"),
        ("2500m", "2500m"),
        ("0.000002", "2u"),
        ("4E", "4E"),
        ("4000E", "4000E"),
        ("1.5Gi", "1536Mi"),
        ("2048Ki", "2Mi"),
        ("0.5Ki", "512"),
        ("0.9765625Ki", "1k"),
        ("1.0005Ki", "1024512m"),
        ("4E3", "4e3"),
        ("45e+4", "450e3"),
        ("1e0", "1"),
        ("1e-2", "10e-3"),
        ("0.1n", "1n"),
        ("-1.0000000001", "-1000000001n"),
        ("0.0000000000001Ki", "1n"),
        ("0.0000000001Gi", "107374183n"),
        ("1e-9223372036854775808", "1e-9"),
        ("0e9223372036854775807", "0"),
        ("8Ei", "9223372036854775807"),
        ("-99999999999999999999999999999999999999999Ki", "-9223372036854775807"),
    ] {
        assert_eq!(q(text).to_string(), canonical, "{text}");
    }
}

#[test]
fn malformed_and_huge_amounts_are_refused() {
    let malformed =
        ["", "-", ".", "Mi", "1K", "1ki", "1 Mi", "1MiB", "1.2.3", "--1", "1e", "1e1.5", "1e3k", "١"];
    for text in malformed.into_iter().chain(["2e29", "1e2147483647", "1e9223372036854775807"]) {
        let error = text.parse::<Quantity>().unwrap_err();
        assert_eq!(error.reason(), Reason::Undecodable);
        assert!(error.to_string().contains(text), "{error}");
    }
    assert!("9".repeat(100_000).parse::<Quantity>().unwrap_err().to_string().len() < 200);
}

#[test]
fn a_sum_keeps_the_notation_of_its_first_term_that_is_not_zero() {
    for (terms, sum) in [
        (&["1Mi", "1048576"][..], "2Mi"),
        (&["1048576", "1Mi"], "2097152"),
        (&["0", "1Gi", "1Gi"], "2Gi"),
        (&["1k", "-1k", "1Ki"], "1Ki"),
        (&["1Ki", "1m"], "1024001m"),
        (&["1e3", "1k"], "2e3"),
        (&["100m", "200m", "0.7"], "1"),
        (&[], "0"),
    ] {
        assert_eq!(terms.iter().copied().map(q).sum::<Quantity>().to_string(), sum, "{terms:?}");
    }
    let mut left = Quantity::default();
    left -= q("1Gi");
    left += q("256Mi") * 2;
    assert_eq!(left.to_string(), "-512Mi");
}

#[test]
fn counts_round_away_from_zero_and_saturate() {
    for (text, units, milli) in [
        ("2", 2, 2000),
        ("1001u", 1, 2),
        ("-1001u", -1, -2),
        ("1E", 10_i64.pow(18), i64::MAX),
        ("-1e25", i64::MIN, i64::MIN),
    ] {
        assert_eq!((q(text).value(), q(text).milli_value()), (units, milli), "{text}");
    }
    assert_eq!(q("1500m").to_f64(), 1.5);
    assert_eq!(Quantity::from_milli(1500).to_string(), "1500m");
    assert_eq!(Quantity::from_bytes(3 << 20).to_string(), "3Mi");
}

#[test]
fn arithmetic_saturates() {
    let most = q("1e29") * i64::MAX;
    assert!(most > q("1.7e29"));
    assert_eq!([most + most, -(-most - most), -(most * i64::MIN), q(&most.to_string())], [most; 4]);
}

#[test]
fn equal_amounts_are_one_key() {
    assert_eq!(HashSet::from(["1Ki", "1024", "1.024k", "1024e0"].map(q)).len(), 1);
}

#[test]
fn json_may_hold_a_string_or_a_number() {
    let read: Vec<Quantity> = serde_json::from_value(json!([" 1.5Gi ", 2000, -3, 0.1, u64::MAX])).unwrap();
    assert_eq!(json!(read), json!(["1536Mi", "2k", "-3", "100m", "18446744073709551615"]));
    for bad in [json!(true), json!("much"), json!(1e300), json!(null)] {
        assert!(serde_json::from_value::<Quantity>(bad).is_err());
    }
    assert_eq!(Unparsed::from(Quantity::try_from(&Unparsed("0.5".into())).unwrap()).0, "500m");
}

fn any_quantity() -> impl Strategy<Value = Quantity> {
    let suffixes = &["n", "u", "m", "", "k", "M", "G", "Ki", "Mi", "Gi", "e-7", "e2", "E+9"][..];
    (any::<i32>(), 0..100_000, prop::sample::select(suffixes))
        .prop_map(|(whole, fraction, suffix)| q(&format!("{whole}.{fraction:05}{suffix}")))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn printing_loses_nothing(a in any_quantity()) {
        prop_assert_eq!(q(&a.to_string()), a);
    }

    #[test]
    fn arithmetic_is_exact(a in any_quantity(), b in any_quantity(), times in 0..20_usize) {
        prop_assert_eq!(a + b - b, a);
        prop_assert_eq!(a.cmp(&b), (a - b).cmp(&Quantity::ZERO));
        prop_assert_eq!(a * times as i64, vec![a; times].iter().sum());
    }

    #[test]
    fn binary_fractions_round_up_to_the_next_nano(fraction in 0..10_u128.pow(20), power in 1..=5_usize) {
        let suffix = ["Ki", "Mi", "Gi", "Ti", "Pi"][power - 1];
        let nanos = (fraction << (10 * power)).div_ceil(10_u128.pow(11));
        prop_assert_eq!(q(&format!("0.{fraction:020}{suffix}")), q(&format!("{nanos}n")));
    }

    #[test]
    fn any_text_is_refused_or_round_trips(
        text in prop::collection::vec(prop::sample::select(&b"00199999..-+eEKim"[..]), 0..12),
    ) {
        if let Ok(parsed) = String::from_utf8(text).unwrap().parse::<Quantity>() {
            prop_assert_eq!(q(&parsed.to_string()), parsed);
        }
    }
}
