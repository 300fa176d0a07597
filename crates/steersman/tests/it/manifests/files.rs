use std::{env, fs, io::Write, path::PathBuf};

use super::*;

fn documents(text: &str) -> Vec<Value> {
    let mut all: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
    all.retain(|object| !object.is_null());
    sorted(all)
}

fn sorted(mut objects: Vec<Value>) -> Vec<Value> {
    objects.sort_by_key(|o| {
        [&o["kind"], &o["metadata"]["name"], &o["metadata"]["namespace"]].map(Value::to_string)
    });
    objects
}

/// As Go reads them, which writes `1.0` as `1`.
fn plain(objects: &[Value]) -> Vec<Value> {
    sorted(serde_json::from_str(&serde_json::to_string(objects).unwrap().replace(".0,", ",")).unwrap())
}

#[tokio::test]
async fn kustomize_builds_the_same_objects() -> Result {
    let (plane, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    shops().manifests(["--format=kustomize", "--cert-manager"])?.write(&folder)?;
    let built = run(plane, &plane.program("kubectl")?, &[&"kustomize", &folder.path()], "").await?;
    let kinds = |all: &[Value]| all.iter().map(|o| o["metadata"].clone()).collect::<Vec<_>>();
    let expected = plain(shops().manifests(["--cert-manager"])?.objects());
    assert_eq!(kinds(&documents(&built)), kinds(&expected));

    // Only Go's own parser tells what the server will be sent.
    shops().manifests(["--format=kustomize"])?.write(&folder)?;
    let args: [&dyn AsRef<OsStr>; 5] = [&"create", &"--dry-run=client", &"-ojson", &"-k", &folder.path()];
    let sent = run(plane, &plane.program("kubectl")?, &args, "").await?;
    assert_eq!(json_stream(&sent), plain(shops().manifests([""; 0])?.objects()));
    Ok(())
}

fn json_stream(text: &str) -> Vec<Value> {
    sorted(serde_json::Deserializer::from_str(text).into_iter().map(|object| object.unwrap()).collect())
}

#[tokio::test]
async fn helm_renders_the_same_objects_for_its_release() -> Result {
    let Some(helm) = env::var_os("STEERSMAN_HELM").filter(|path| !path.is_empty()).map(PathBuf::from) else {
        return Ok(writeln!(std::io::stderr(), "STEERSMAN_HELM is not set: skipped rendering a chart")?);
    };
    let (plane, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let flags = ["--single-namespace", "--zap-stacktrace-level", AWKWARD];
    let chart = shops().manifests([&flags[..], &["--format=helm"]].concat())?;
    chart.write(&folder)?;
    run(plane, &helm, &[&"lint", &"--strict", &folder.path()], "").await?;
    let args: [&dyn AsRef<OsStr>; 5] =
        [&"template", &folder.path(), &"--namespace=123", &"--set", &"image=r/s:2"];
    let rendered = run(plane, &helm, &args, "").await?;
    let read = [&"create" as _, &"--dry-run=client" as _, &"-ojson" as _, &"-f" as _, &"-" as _];
    let mut actual = json_stream(&run(plane, &plane.program("kubectl")?, &read, &rendered).await?);

    for object in &mut actual {
        if object["kind"] == "CustomResourceDefinition" {
            let annotations = object["metadata"].as_object_mut().unwrap().remove("annotations").unwrap();
            assert_eq!(annotations["helm.sh/resource-policy"], "keep");
        } else if let Some(Value::Object(pod)) = object.pointer_mut("/spec/template/spec") {
            pod.retain(|_, value| !matches!(&*value.to_string(), "{}" | "[]"));
        }
    }
    let mut expected = plain(
        shops().manifests([&flags[..], &["--install-namespace=123", "--image=r/s:2"]].concat())?.objects(),
    );
    expected.retain(|object| object["kind"] != "Namespace");
    assert_eq!(actual, expected);

    let namespace = format!("--namespace={}", plane.namespace("helm").await?);
    run(plane, &helm, &[&"install", &"shops", &folder.path(), &namespace], "").await?;
    run(plane, &helm, &[&"upgrade", &"shops", &folder.path(), &namespace, &"--set=replicas=3"], "").await?;
    run(plane, &helm, &[&"uninstall", &"shops", &namespace], "").await?;
    run(plane, &plane.program("kubectl")?, &[&"get", &"crd/shops.install.example.com"], "").await?;
    Ok(())
}

#[test]
fn a_check_sees_meaning_and_not_how_a_file_was_saved() -> Result {
    for format in ["--format=yaml", "--format=kustomize", "--format=helm"] {
        let (manifests, folder) = (shops().manifests([format])?, tempfile::tempdir()?);
        assert!(manifests.check(&folder).unwrap_err().to_string().contains("is missing"));
        manifests.write(&folder)?;
        let ways: [fn(&str) -> Vec<u8>; 3] = [
            |text| format!("\u{feff}{}", text.replace('\n', " \r\n")).into(),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| format!("# A licence\n---\n{}", text.trim_end()).into(),
        ];
        for save in ways {
            for (name, text) in manifests.files() {
                fs::write(folder.path().join(name), save(text))?;
            }
            manifests.check(&folder)?;
            manifests.write(&folder)?;
        }
        let error = shops().manifests([format, "--replicas=5"])?.check(&folder).unwrap_err().to_string();
        assert!(
            error.contains("is stale") && error.contains(".replicas") && !error.contains("breaking"),
            "{error}"
        );
    }
    Ok(())
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "install.example.com", version = "v1", kind = "Shop", root = "Later", namespaced)]
struct LaterSpec {
    motto: i32,
}

#[test]
fn a_check_reports_what_would_break_stored_objects() -> Result {
    for format in ["--format=yaml", "--format=kustomize", "--format=helm"] {
        let folder = tempfile::tempdir()?;
        shops().manifests([format])?.write(&folder)?;
        let error = Operator::new("shops")
            .crd::<Later>()
            .manifests([format])?
            .check(&folder)
            .unwrap_err()
            .to_string();
        for change in ["v1: spec.motto: ", "v2: removed while still served"] {
            assert!(
                error.contains(&format!("breaking change: shops.install.example.com: {change}")),
                "{error}"
            );
        }
        let error = Operator::new("shops").manifests([format])?.check(&folder).unwrap_err().to_string();
        assert!(error.contains("shops.install.example.com: no longer defined"), "{error}");
    }
    Ok(())
}

#[test]
fn writing_removes_its_own_leftovers_and_spares_what_others_wrote() -> Result {
    let folder = tempfile::tempdir()?;
    let at = |name| folder.path().join(name);
    shops().manifests(["--format=kustomize"])?.write(&folder)?;
    fs::write(at("rbac/mine.yaml"), "kind: Role")?;
    let fewer = Operator::new("shops").manifests(["--format=kustomize"])?;
    assert!(
        fewer.check(&folder).unwrap_err().to_string().contains("webhook/service.yaml is no longer generated")
    );
    fewer.write(&folder)?;
    fewer.check(&folder)?;
    assert!(at("rbac/mine.yaml").exists() && !at("webhook/service.yaml").exists());

    fs::write(at("kustomization.yaml"), "resources: [")?;
    assert!(fewer.check(&folder).unwrap_err().to_string().contains("kustomization.yaml is not valid YAML"));
    assert!(fewer.write(&folder).unwrap_err().to_string().contains("cannot replace"));
    assert_eq!(fs::read_to_string(at("kustomization.yaml"))?, "resources: [");
    Ok(())
}
