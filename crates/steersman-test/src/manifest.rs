//! Reading Kubernetes objects from YAML and JSON.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use serde_json::Value;

use crate::{
    error::{Context, Error, Result},
    plane::CRD,
};

/// Reads a file, or the `.yaml`, `.yml` and `.json` files directly in a folder, in name order.
pub(crate) fn read(path: &Path) -> Result<Vec<Value>> {
    if !path.is_dir() {
        return read_file(path);
    }
    let mut files = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>())
        .cannot(format_args!("list {}", path.display()))?;
    files.retain(|file| {
        // Editors and macOS leave hidden companions with the same extension.
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.')
            && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
            && file.is_file()
    });
    files.sort();
    Ok(files.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?.concat())
}

/// The CRDs among what [`read`] finds, of which there must be one.
pub(crate) fn read_crds(path: &Path) -> Result<Vec<Value>> {
    let mut crds = read(path)?;
    crds.retain(|object| object["kind"] == CRD);
    if crds.is_empty() {
        return Err(Error::Manifest {
            origin: path.display().to_string(),
            problem: format!("holds no {CRD}"),
        });
    }
    Ok(crds)
}

fn read_file(path: &Path) -> Result<Vec<Value>> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).read_to_string(&mut text))
        .cannot(format_args!("read {}", path.display()))?;
    parse(&path.display().to_string(), &text)
}

/// The documents of `text`, with empty ones left out and lists replaced by their items.
pub(crate) fn parse(origin: &str, text: &str) -> Result<Vec<Value>> {
    let text = text.trim_start_matches('\u{feff}');
    // Several JSON values in a row, as jq prints them, are not YAML.
    let json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = json.or_else(|_| {
        // kubectl reads `0644` as octal. A snippet in an error could show a Secret.
        let options =
            serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, budget: None };
        serde_saphyr::from_multiple_with_options(text, options)
    });
    let documents =
        documents.map_err(|error| Error::Manifest { origin: origin.into(), problem: error.to_string() })?;
    Ok(documents.into_iter().flat_map(flatten).collect())
}

fn flatten(mut document: Value) -> Vec<Value> {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    match (document.get("items").is_some(), item_kind) {
        (true, Some(kind)) => {
            let mut items = flatten(document["items"].take());
            // The server leaves the type out of a typed list's items.
            for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty()) {
                item.entry("kind").or_insert_with(|| kind.clone().into());
                item.entry("apiVersion").or_insert_with(|| document["apiVersion"].clone());
            }
            items
        }
        _ => match document {
            Value::Null => Vec::new(),
            Value::Array(items) => items.into_iter().flat_map(flatten).collect(),
            object => vec![object],
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const YAML: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: é\n";

    fn pod() -> Value {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "é"}})
    }

    #[test]
    fn reads_files_however_they_were_saved() {
        let utf16 = format!("\u{feff}{YAML}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files: [Vec<u8>; _] = [
            format!("\u{feff}{}", YAML.replace('\n', "\r\n")).into(),
            format!("# licence\n---\n---\n{YAML}...\n---\n# nothing\n").into(),
            format!("\u{feff}{:#}", pod()).replace("  ", "\t").into(),
            json!({"apiVersion": "v1", "kind": "List", "items": [pod()]}).to_string().into(),
            json!({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "é"}}]})
                .to_string()
                .into(),
            json!([pod()]).to_string().into(),
            utf16,
        ];
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("._pod.yaml"), [0, 5, 22, 7, 255]).unwrap();
        fs::write(folder.path().join("README.md"), "a: b: c").unwrap();
        for (n, bytes) in files.iter().enumerate() {
            fs::write(folder.path().join("pod.YML"), bytes).unwrap();
            assert_eq!(read(folder.path()).unwrap(), [pod()], "file {n}");
        }
    }

    #[test]
    fn reads_scalars_as_kubectl_does() {
        let objects = parse("text", "mode: 0644\nflag: yes\nquoted: '0644'\nbig: 9007199254740993").unwrap();
        assert_eq!(
            objects,
            [json!({"mode": 420, "flag": true, "quoted": "0644", "big": 9007199254740993_u64})]
        );
    }

    #[test]
    fn reads_a_stream_of_json_values() {
        assert_eq!(parse("text", &format!("{0}\n{0}", pod())).unwrap(), [pod(), pod()]);
    }

    #[test]
    fn a_syntax_error_gives_the_place_but_not_the_content() {
        let error = parse("secret.yaml", "kind: Secret\ndata:\n  key: hunter2: x\n").unwrap_err().to_string();
        assert!(error.starts_with("secret.yaml: ") && error.contains("line 3"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
