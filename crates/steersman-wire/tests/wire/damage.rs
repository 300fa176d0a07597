//! Truncated and corrupt bytes give errors, never panics.

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use steersman_wire::{DecodeOptions, Format, Object, reply};

use crate::samples::{self, FORMATS, envelope};
use crate::stream::{read_list, read_watch};

/// Two empty fields end an envelope. Nothing is lost without them.
const TRAILER: usize = 4;

fn corrupt(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..3));
        let replacement = match rng.u8(..5) {
            0 => vec![],
            1 => vec![rng.choice(*b"\"\\{}[],:\n").unwrap()],
            2 => vec![0xff; rng.usize(1..12)],
            3 => bytes[rng.usize(..=at)..at].to_vec(),
            _ => (at..end).map(|_| rng.u8(..)).collect(),
        };
        bytes.splice(at..end, replacement);
    }
    bytes
}

#[test]
fn every_truncation_is_an_error() {
    let sample = samples::pod();
    for (format, trailer, newline) in [(Format::Json, 0, 1), (Format::Protobuf, TRAILER, 0)] {
        let pod = sample.object(format).bytes;
        let single = if format == Format::Json { pod.to_vec() } else { envelope("v1", "Pod", pod) };
        for end in 0..single.len() - trailer {
            assert!(reply(format, &single[..end]).is_err(), "{format:?} reply cut at {end}");
        }
        let list = samples::list(format, &[pod, pod]);
        for end in 0..list.len() - trailer {
            assert!(read_list(format, [&list[..end]]).is_err(), "{format:?} list cut at {end}");
        }
        let event = samples::event(format, "ADDED", "Pod", pod);
        for end in 1..event.len() - newline {
            assert!(read_watch(format, [&event[..end]]).is_err(), "{format:?} event cut at {end}");
        }
    }
}

#[test]
fn a_corrupt_object_decodes_only_if_it_is_still_well_formed() {
    let mut rng = Rng::with_seed(4);
    for (sample, format) in samples::all().iter().flat_map(|sample| FORMATS.map(|format| (sample, format))) {
        let intact = sample.object(format);
        for _ in 0..500 {
            let bytes = &corrupt(intact.bytes, &mut rng);
            let object = Object { bytes, ..intact };
            let well_formed = match format {
                Format::Json => serde_json::from_slice::<Value>(bytes).is_ok(),
                Format::Protobuf => object.check().is_ok(),
            };
            assert!(well_formed || object.decode::<Value>(&sample.options()).is_err(), "{bytes:?}");

            let header = object.header();
            let lean = object.decode::<Pod>(&DecodeOptions { managed_fields: false, ..sample.options() });
            if let (Format::Protobuf, "Pod", Ok(pod)) = (format, sample.kind, lean) {
                assert_eq!(header.unwrap().name, pod.metadata.name.unwrap_or_default());
            }
        }
    }
}

#[test]
fn a_corrupt_stream_has_the_same_outcome_however_it_is_cut() {
    let (sample, mut rng) = (samples::secret(), Rng::with_seed(5));
    for format in FORMATS {
        let item = sample.object(format).bytes;
        let (list, watch) =
            (samples::list(format, &[item; 2]), samples::event(format, "ADDED", "Secret", item).repeat(2));
        for _ in 0..2000 {
            let (list, watch, size) = (corrupt(&list, &mut rng), corrupt(&watch, &mut rng), rng.usize(1..70));
            assert_eq!(read_list(format, list.chunks(size)), read_list(format, [&list[..]]));
            assert_eq!(read_watch(format, watch.chunks(size)), read_watch(format, [&watch[..]]));
        }
    }
}
