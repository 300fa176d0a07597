//! Shapes that Kubernetes cannot hold are errors that name the field.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use steersman::{Reason, schema::Crd};

/// A test that a spec whose `field` has this type fails with this text.
macro_rules! unfit {
    ($test:ident, $(#[$marker:meta])* $type:ty, $expected:literal) => {
        #[test]
        fn $test() {
            resource!(JsonSchema, "Odd", "v1", struct OddSpec { $(#[$marker])* field: $type });
            let error = Crd::of::<Odd>().build().unwrap_err();
            assert_eq!(error.reason(), Reason::Usage);
            let expected = concat!("cannot build the CRD odds.schemas.example.com: version v1: ", $expected);
            assert!(error.to_string().starts_with(expected), "{error}");
        }
    };
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Tree {
    name: Option<String>,
    children: Vec<Tree>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
enum Mixed {
    Off,
    On { level: u8 },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "value")]
enum Setting {
    Flag(bool),
    Names(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Counts {
    name: Option<String>,
    #[serde(flatten)]
    counts: BTreeMap<String, u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = "self.size > 0")]
struct Checked {
    size: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type")]
enum PartlyChecked {
    Checked(Checked),
    Free,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Item {
    name: Option<String>,
}

unfit!(recursion, Tree, "spec.field.children[*] is recursive");
unfit!(unit_and_struct_variants, Vec<Mixed>, "spec.field[*] is object or string");
unfit!(content_of_two_types, Setting, "spec.field.value is array or boolean");
unfit!(a_mixed_tuple, (u8, String), "spec.field[*] differ in type");
unfit!(a_unit, (), "spec.field can only be null");
unfit!(a_typed_map_among_other_fields, Counts, "spec.field flattens a map");
unfit!(a_rule_on_one_variant, PartlyChecked, "spec.field has CEL rules in only some variants");
unfit!(
    an_optional_list_key,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    Vec<Item>,
    "spec.field is keyed by name, which must be required or have a default"
);
unfit!(
    a_missing_list_key,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["id"]))]
    Vec<Item>,
    "spec.field is keyed by id, which its items lack"
);
unfit!(
    a_set_of_structs,
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    Vec<Item>,
    "spec.field is a set, so its items must be"
);
unfit!(
    a_misspelled_extension,
    #[schemars(extend("x-kubernetes-listtype" = "set"))]
    Vec<String>,
    "spec.field has x-kubernetes-listtype"
);
