//! kubectl and helm against the loopback port.

use std::{fs, path::PathBuf};

use serde_json::json;
use steersman_fake::{Endpoint, FakeServer};
use steersman_test::ControlPlane;
use tempfile::TempDir;

use crate::support::crd;

const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: 'IMAGE', ports: [{containerPort: 80}]}]
";

struct Shell {
    program: PathBuf,
    home: TempDir,
    _endpoint: Endpoint,
}

impl Shell {
    async fn new(server: &FakeServer, program: PathBuf) -> Self {
        let (endpoint, home) = (server.listen().await.unwrap(), TempDir::new().unwrap());
        fs::write(home.path().join("kubeconfig"), endpoint.kubeconfig()).unwrap();
        Self { program, home, _endpoint: endpoint }
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    async fn attempt(&self, line: &str) -> Result<String, String> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(line.split(' ')).current_dir(&self.home).env_clear().kill_on_drop(true);
        command.env("HOME", self.home.path()).env("KUBECONFIG", self.home.path().join("kubeconfig"));
        let output = command.output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(out + &err) } else { Err(err) }
    }

    async fn run(&self, line: &str) -> String {
        self.attempt(line).await.unwrap_or_else(|error| panic!("{line}: {error}"))
    }
}

fn definition() -> String {
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer", "default": 7}}});
    let mut crd =
        crd("example.com", "Gear", &json!({"type": "object", "properties": {"spec": spec}}), &json!({}));
    crd["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}]);
    crd.to_string()
}

const GEAR: &str = "apiVersion: example.com/v1\nkind: Gear\nmetadata: {name: a}\nspec: {}\n";

#[tokio::test]
async fn kubectl_works() {
    let kubectl = ControlPlane::shared().await.unwrap().program("kubectl").unwrap();
    let shell = Shell::new(&FakeServer::new(), kubectl).await;
    assert_eq!(shell.run("create namespace shop").await, "namespace/shop created\n");
    shell.run("create secret generic key --from-literal=a=x").await;
    assert_eq!(shell.run("get secret key -o jsonpath={.data.a}").await, "eA==");

    for (image, outcome) in [("app:1", "created"), ("app:1", "unchanged"), ("app:2", "configured")] {
        shell.write("web.yaml", &DEPLOYMENT.replace("IMAGE", image));
        assert_eq!(shell.run("apply -f web.yaml").await, format!("deployment.apps/web {outcome}\n"));
    }
    shell.run("apply --server-side -f web.yaml").await;
    shell.run("scale deploy web --replicas=3").await;
    shell.run("label deploy web tier=front").await;
    assert_eq!(shell.run("get deploy -l tier=front -o jsonpath={..replicas},{..image}").await, "3,app:2");
    assert!(shell.run("get all").await.contains("web"));
    assert!(shell.run("describe deploy web").await.contains("app:2"));

    shell.write("crd.json", &definition());
    shell.run("apply -f crd.json").await;
    shell.run("wait --for=condition=Established crd/gears.example.com").await;
    shell.write("gear.yaml", &GEAR.replace("{}", "{sise: 1}"));
    assert!(shell.attempt("create -f gear.yaml").await.unwrap_err().contains(r#"unknown field "spec.sise""#));
    shell.write("gear.yaml", GEAR);
    shell.run("apply -f gear.yaml").await;
    assert_eq!(shell.run("get gears").await, "NAME   SIZE\na      7\n");

    assert_eq!(shell.run("auth can-i list gears").await, "yes\n");
    assert!(shell.attempt("get gears --as=stranger").await.unwrap_err().contains("Forbidden"));
    shell.run("delete -f gear.yaml -f web.yaml -f crd.json").await;
    assert!(!shell.run("api-resources").await.contains("gears"));
}

#[tokio::test]
async fn helm_works() {
    let Some(helm) = std::env::var_os("STEERSMAN_HELM") else {
        eprintln!("skipped: STEERSMAN_HELM does not name a helm program");
        return;
    };
    let server = FakeServer::new();
    let (shell, http) = (Shell::new(&server, helm.into()).await, crate::support::Http::fake(&server));
    shell.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    shell.write("chart/crds/gears.json", &definition());
    shell.write("chart/templates/gear.yaml", GEAR);
    shell.write("chart/templates/web.yaml", &DEPLOYMENT.replace("IMAGE", "{{ .Values.image }}"));
    for (line, image) in [
        ("install web chart -n shop --create-namespace --set image=app:1", json!("app:1")),
        ("upgrade web chart -n shop --set image=app:2", json!("app:2")),
        ("rollback web 1 -n shop", json!("app:1")),
        ("uninstall web -n shop", json!(null)),
    ] {
        shell.run(line).await;
        let web = http.get("/apis/apps/v1/namespaces/shop/deployments/web").await.body;
        assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["image"], image, "{line}");
        let gear = http.get("/apis/example.com/v1/namespaces/shop/gears/a").await;
        assert_eq!(gear.code == 200, image.is_string(), "{line}");
    }
}
