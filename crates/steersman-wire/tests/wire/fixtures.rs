//! Kubernetes' own compatibility fixtures, in which every field of every kind is set.

use std::path::Path;
use std::{env, fs};

use serde_json::Value;
use steersman_wire::{DecodeOptions, Format, reply};

#[test]
fn upstream_fixtures_decode_to_their_json() {
    let Some(upstream) = env::var_os("STEERSMAN_UPSTREAM") else {
        eprintln!("skipped: STEERSMAN_UPSTREAM is not set");
        return;
    };
    let files = fs::read_dir(Path::new(&upstream).join("api-fixtures")).unwrap();
    let mut pairs = 0;
    for path in
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|e| e == "pb"))
    {
        let (protobuf, json) = (fs::read(&path).unwrap(), fs::read(path.with_extension("json")).unwrap());
        let expected: Value = serde_json::from_slice(&json).unwrap();
        let field = |name: &str| expected[name].as_str().unwrap_or_default();
        let options =
            DecodeOptions { api_version: field("apiVersion"), kind: field("kind"), managed_fields: true };

        let object =
            reply(Format::Protobuf, &protobuf).unwrap_or_else(|error| panic!("{path:?}: {error}")).object;
        assert_eq!(object.check(), Ok(()), "{path:?}");
        assert_eq!(object.decode::<Value>(&options).as_ref(), Ok(&expected), "{path:?}");
        if expected["metadata"].get("name").is_some() {
            assert_eq!(object.header(), reply(Format::Json, &json).unwrap().object.header(), "{path:?}");
        }
        pairs += 1;
    }
    assert!(pairs > 0);
    eprintln!("{pairs} pairs are equal");
}
