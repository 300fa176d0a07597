//! Decoding errors name the place and hide the value.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use steersman_wire::{Encoding, Format, Object};

use crate::samples::{self, FORMATS, Sample};

/// The error, which must be the same from protobuf, compact JSON and indented JSON.
#[track_caller]
fn failure<T: DeserializeOwned>(sample: &Sample) -> String {
    let [json, protobuf] = FORMATS.map(|format| sample.decode::<T>(format).err().unwrap());
    let indented = format!("{:#}", sample.value());
    let indented = Object { encoding: Encoding::Json, bytes: indented.as_bytes() };
    assert_eq!(json, protobuf);
    assert_eq!(indented.decode::<T>(&sample.options()).err().unwrap(), json);
    json.to_string()
}

/// Defines a struct with one field of any type.
macro_rules! views {
    ($($name:ident.$field:ident)*) => {$(
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[expect(dead_code)]
        struct $name<T> {
            $field: T,
        }
    )*};
}

views!(Spec.spec Containers.containers Ports.ports Port.container_port Name.name Type.r#type Data.data);

type InPorts<T> = Spec<Containers<Vec<Ports<Vec<T>>>>>;

#[test]
fn errors_have_the_path_of_the_field() {
    let pod = samples::pod();
    assert_eq!(
        failure::<InPorts<Port<u8>>>(&pod),
        "spec.containers[0].ports[1].containerPort: invalid value: integer, expected u8"
    );
    assert_eq!(failure::<InPorts<Name<String>>>(&pod), "spec.containers[0].ports[0]: missing field `name`");
    assert_eq!(
        failure::<InPorts<bool>>(&pod),
        "spec.containers[0].ports[0]: invalid type: map, expected a boolean"
    );
    assert_eq!(failure::<Spec<Containers<u8>>>(&pod), "spec.containers: invalid type: sequence, expected u8");
    assert_eq!(failure::<Name<String>>(&pod), "missing field `name`");
}

#[test]
fn paths_continue_into_embedded_json() {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Nothing {
        Null(()),
    }
    let revision = samples::revision(r#"{"a":[null,[],null]}"#);
    assert_eq!(
        failure::<Data<BTreeMap<String, Vec<Option<u8>>>>>(&revision),
        "data.a[1]: invalid type: sequence, expected u8"
    );
    assert_eq!(
        failure::<Data<BTreeMap<String, Vec<Nothing>>>>(&revision),
        "data.a[1]: data did not match any variant of untagged enum Nothing"
    );
}

#[test]
fn errors_never_quote_a_value() {
    #[derive(Deserialize)]
    enum Known {
        Opaque,
    }
    #[derive(Deserialize)]
    #[serde(try_from = "String")]
    struct Talkative;
    impl TryFrom<String> for Talkative {
        type Error = String;
        fn try_from(value: String) -> Result<Self, String> {
            Err(format!("{value} is wrong"))
        }
    }

    let secret = samples::secret();
    assert_eq!(failure::<Type<u8>>(&secret), "type: invalid type: string, expected u8");
    assert_eq!(failure::<Type<Known>>(&secret), "type: unknown variant, expected `Opaque`");
    assert_eq!(failure::<Type<Ipv4Addr>>(&secret), "type: the value is not valid for its type");
    for format in FORMATS {
        let error = secret.decode::<Type<Talkative>>(format).err().unwrap();
        assert_eq!(error.message(), "the value is not valid for its type");
    }
    assert!(!format!("{:?}", secret.object(Format::Json)).contains("hunter2"));
}
