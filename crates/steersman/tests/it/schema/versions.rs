//! Several versions in one definition, and the length of descriptions.

use schemars::JsonSchema;
use serde_json::json;
use steersman::schema::Crd;

use super::{Served, schema_of};

resource!(
    JsonSchema,
    "Lamp",
    "v1alpha1",
    #[kube(root = "AlphaLamp", served = false, storage = false, shortname = "lp")]
    struct AlphaSpec {}
);

resource!(
    JsonSchema,
    "Lamp",
    "v1beta1",
    #[kube(root = "BetaLamp", deprecated = "use v1", shortname = "lp", category = "lights")]
    struct BetaSpec {}
);

resource!(
    JsonSchema,
    "Lamp",
    "v1",
    /// Gives light. Since v1.2 it is warm.
    struct LampSpec {
        /// Größe in Watt
        watts: u8,
    }
);

resource!(JsonSchema, "Torch", "v2", struct TorchSpec {});

#[tokio::test]
async fn version_markers() {
    let lamps = Crd::of::<AlphaLamp>().version::<BetaLamp>().version::<Lamp>();
    let by_default = lamps.build().unwrap().spec.versions;
    assert_eq!(Vec::from_iter(by_default.iter().filter(|v| v.storage).map(|v| &v.name)), ["v1beta1"]);

    let crd = lamps.storage("v1").build().unwrap();
    assert_eq!(crd, Crd::of::<Lamp>().version::<BetaLamp>().version::<AlphaLamp>().build().unwrap());
    let flags = crd.spec.versions.iter().map(|v| json!([v.name, v.served, v.storage, v.deprecation_warning]));
    assert_eq!(
        json!(Vec::from_iter(flags)),
        json!([
            ["v1", true, true, null],
            ["v1alpha1", false, false, null],
            ["v1beta1", true, false, "use v1"]
        ]),
    );
    assert_eq!(json!([crd.spec.names.short_names, crd.spec.names.categories]), json!([["lp"], ["lights"]]));

    Served::install(crd.clone(), "v1beta1").await.accepts::<BetaSpec>(&[json!({})]).await;
    Served::install(crd, "v1").await.refuses(&[(json!({}), "spec.watts")]).await;
}

#[test]
fn versions_that_do_not_belong_together_are_refused() {
    for (crd, why) in [
        (Crd::of::<Lamp>().version::<Lamp>(), "version v1 is added twice"),
        (Crd::of::<Lamp>().version::<Torch>(), "Torch (torches.schemas.example.com, Namespaced) is not Lamp"),
        (Crd::of::<Lamp>().storage("v2"), "the storage version v2 was not added"),
        (Crd::of::<AlphaLamp>(), "every version says `storage = false`"),
    ] {
        let error = crd.build().unwrap_err().to_string();
        assert!(error.contains("lamps.schemas.example.com") && error.contains(why), "{error}");
    }
}

#[test]
fn descriptions_are_cut_at_a_sentence_or_a_character() {
    for (limit, expected) in [
        (99, json!(["Gives light. Since v1.2 it is warm.", "Größe in Watt"])),
        (25, json!(["Gives light.", "Größe in Watt"])),
        (4, json!(["Give", "Größ"])),
        (0, json!([null, null])),
    ] {
        let root = schema_of(&Crd::of::<Lamp>().max_description(limit).build().unwrap(), 0);
        let watts = &root["properties"]["spec"]["properties"]["watts"];
        assert_eq!(json!([root["description"], watts["description"]]), expected);
    }
}
