//! Lists and watches, however their bytes are cut.

use fastrand::Rng;
use serde_json::{Value, json};
use steersman_wire::{
    Encoding, Error, EventType, Format, ListMeta, ListReader, MAX_DEPTH, MAX_OBJECT_BYTES, Object,
    WatchReader,
};

use crate::samples::{self, FORMATS, envelope, text, varint};

type Item = (Encoding, Vec<u8>);

pub fn read_list<'a>(
    format: Format,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Vec<Item>, ListMeta), Error> {
    let (mut reader, mut items) = (ListReader::new(format), Vec::new());
    for chunk in chunks {
        reader.push(chunk, &mut |item| items.push(owned(item)))?;
    }
    Ok((items, reader.finish()?))
}

pub fn read_watch<'a>(
    format: Format,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<(EventType, Item)>, Error> {
    let (mut reader, mut events) = (WatchReader::new(format), Vec::new());
    for chunk in chunks {
        reader.push(chunk, &mut |event_type, object| events.push((event_type, owned(object))))?;
    }
    reader.finish().map(|()| events)
}

fn owned(object: Object<'_>) -> Item {
    (object.encoding, object.bytes.to_vec())
}

fn cut<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let longest = 1 << rng.u32(..12);
    let mut chunks = Vec::new();
    while !bytes.is_empty() {
        chunks.push(bytes.split_off(..rng.usize(..=longest).min(bytes.len())).unwrap());
    }
    chunks
}

#[test]
fn any_chunking_of_a_list_gives_the_same_items() {
    let (pod, mut rng) = (samples::pod(), Rng::with_seed(1));
    let meta =
        ListMeta { resource_version: "7".into(), continue_token: Some("next".into()), remaining: Some(300) };
    for (format, empty) in [(Format::Json, &b"{}"[..]), (Format::Protobuf, b"")] {
        let pod = pod.object(format);
        let items = [pod.bytes, empty, pod.bytes, empty];
        let body = samples::list(format, &items);
        let expected = Ok((items.map(|bytes| (pod.encoding, bytes.to_vec())).to_vec(), meta.clone()));
        for _ in 0..200 {
            assert_eq!(read_list(format, cut(&body, &mut rng)), expected);
        }
    }
}

#[test]
fn any_chunking_of_a_watch_gives_the_same_events() {
    use EventType::{Added, Bookmark, Deleted, Modified};
    let (pod, mut rng) = (samples::pod(), Rng::with_seed(2));
    let types = [("ADDED", Added), ("MODIFIED", Modified), ("DELETED", Deleted), ("BOOKMARK", Bookmark)];
    for format in FORMATS {
        let pod = pod.object(format);
        let body = types.map(|(name, _)| samples::event(format, name, "Pod", pod.bytes)).concat();
        let expected = Ok(types.map(|(_, event_type)| (event_type, owned(pod))).to_vec());
        for _ in 0..200 {
            assert_eq!(read_watch(format, cut(&body, &mut rng)), expected);
        }
    }
}

#[test]
fn an_error_event_holds_a_status() {
    let status = samples::Sample::new("v1", "Status", &[samples::int(6, 410)], json!({"code": 410}));
    for format in FORMATS {
        let status = status.object(format);
        let body = samples::event(format, "ERROR", "Status", status.bytes);
        assert_eq!(read_watch(format, [&body[..]]), Ok(vec![(EventType::Error, owned(status))]));
    }
}

#[test]
fn strings_full_of_punctuation_do_not_confuse_the_framing() {
    fn tree(rng: &mut Rng, depth: u32) -> Value {
        let noise: String = (0..rng.usize(..90))
            .map(|_| rng.choice(['\\', '"', '{', '}', '[', ']', ',', 'é']).unwrap())
            .collect();
        match depth {
            0 => noise.into(),
            _ => json!({noise: (0..rng.usize(..3)).map(|_| tree(rng, depth - 1)).collect::<Vec<_>>()}),
        }
    }
    let mut rng = Rng::with_seed(3);
    for _ in 0..300 {
        let items = [1, 3, 2].map(|depth| tree(&mut rng, depth).to_string().into_bytes());
        let body = samples::list(Format::Json, &items.each_ref().map(Vec::as_slice));
        let (read, _) = read_list(Format::Json, cut(&body, &mut rng)).unwrap();
        assert_eq!(read, items.map(|bytes| (Encoding::Json, bytes)));
    }
}

#[test]
fn json_lists_may_be_laid_out_in_any_way() {
    let meta = ListMeta { resource_version: "9".into(), ..ListMeta::default() };
    for (body, count) in [
        (r#"{"items":[{"items":[]}],"kind":"SiteList","metadata":{"continue":"","resourceVersion":"9"}}"#, 1),
        (
            " {\n \"n\\\"\" : -1.5e3 , \"metadata\" : { \"resourceVersion\" : \"9\" } , \"items\" : [ { } , null ] }\n",
            1,
        ),
        (r#"{"metadata":{"resourceVersion":"9"},"items":null}"#, 0),
        (r#"{"metadata":{"resourceVersion":"9"},"items":[]}"#, 0),
        (r#"{"metadata":{"resourceVersion":"9"},"kind":"SiteList"}"#, 0),
    ] {
        for size in [1, body.len()] {
            let read = read_list(Format::Json, body.as_bytes().chunks(size));
            assert_eq!(read.map(|(items, meta)| (items.len(), meta)), Ok((count, meta.clone())), "{body}");
        }
    }
}

#[test]
fn other_replies_are_not_taken_for_lists() {
    for body in [r#"{"kind":"Status"}"#, "[]", r#"{"items":[1]}"#, r#"{"items":[{},]}"#, r#"{"items":[]}{"#] {
        assert!(matches!(read_list(Format::Json, [body.as_bytes()]), Err(Error::Malformed(_))), "{body}");
    }
    let read = |kind| read_list(Format::Protobuf, [&envelope("v1", kind, &[])[..]]).unwrap_err();
    assert!(matches!(read("Status"), Error::Malformed(_)));
    assert_eq!(read("SiteList"), Error::UnknownKind { api_version: "v1".into(), kind: "SiteList".into() });
}

#[test]
fn an_item_inside_one_chunk_is_not_copied() {
    let pod = samples::pod();
    for format in FORMATS {
        let body = samples::list(format, &[pod.object(format).bytes]);
        let mut borrowed = false;
        let mut on_item = |item: Object<'_>| borrowed = body.as_ptr_range().contains(&item.bytes.as_ptr());
        ListReader::new(format).push(&body, &mut on_item).unwrap();
        assert!(borrowed);
    }
}

/// Scanning the item afresh for each chunk would take hours.
#[test]
fn a_large_item_may_arrive_in_tiny_chunks() {
    let long = "x".repeat(1 << 20);
    for (format, item) in
        [(Format::Json, json!({"a": long}).to_string().into()), (Format::Protobuf, text(1, &long))]
    {
        let (items, _) = read_list(format, samples::list(format, &[&item]).chunks(16)).unwrap();
        assert!(items.len() == 1 && items[0].1 == item);
    }
}

#[test]
fn oversized_objects_are_refused() {
    let length = MAX_OBJECT_BYTES as u32 + 1;
    assert_eq!(read_watch(Format::Protobuf, [&length.to_be_bytes()[..]]), Err(Error::TooLarge));

    let start =
        [b"k8s\0", &samples::entry(1, "v1", "PodList")[..], b"\x12", &varint(1 << 40), b"\x12"].concat();
    assert_eq!(read_list(Format::Protobuf, [&start[..], &varint(length.into())]), Err(Error::TooLarge));

    let endless = vec![b' '; MAX_OBJECT_BYTES];
    assert_eq!(read_list(Format::Json, [&br#"{"a":""#[..], &endless]), Err(Error::TooLarge));
}

#[test]
fn a_reader_that_has_failed_stays_failed() {
    let mut reader = WatchReader::new(Format::Json);
    let error = reader.push(b"{}", &mut |_, _| panic!("no event")).unwrap_err();
    let event = samples::event(Format::Json, "ADDED", "Pod", b"{}");
    assert_eq!(reader.push(&event, &mut |_, _| panic!("no event")), Err(error.clone()));
    assert_eq!(reader.finish(), Err(error));
}

#[test]
fn an_over_deep_object_fails_only_its_own_decoding() {
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        format!(r#"{{"data":{open}{close},"metadata":{{"name":"deep"}}}}"#).into_bytes()
    };
    let body = samples::list(Format::Json, &[&nested(20_000), &nested(MAX_DEPTH + 1), &nested(MAX_DEPTH)]);
    let (items, _) = read_list(Format::Json, body.chunks(1000)).unwrap();
    let outcomes = items.iter().map(|(encoding, bytes)| {
        let object = Object { encoding: *encoding, bytes };
        assert_eq!(object.header().unwrap().name, "deep");
        object.decode::<Value>(&samples::pod().options()).err().map(|error| error.message().to_owned())
    });
    let too_deep = Some(Error::TooDeep.to_string());
    assert_eq!(outcomes.collect::<Vec<_>>(), [too_deep.clone(), too_deep, None]);
}
