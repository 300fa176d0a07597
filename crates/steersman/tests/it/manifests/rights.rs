use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, ServiceAccount},
};
use steersman::{Namespaces, Reason};
use steersman_test::eventually;

use super::*;
use crate::support::Fixture;

const BARE: [&str; 2] = ["--leader-elect=false", "--metrics-bind-address=0"];

/// Each rule as `<namespace or *> <resource>.<group>[names] <verbs>`.
fn rules(operator: &Operator, args: &[&str]) -> Vec<String> {
    let list =
        |value: &Value| serde_json::from_value::<Vec<String>>(value.clone()).unwrap_or_default().join(",");
    let mut lines = Vec::new();
    for role in operator.manifests(args).unwrap().objects() {
        for rule in role["rules"].as_array().into_iter().flatten().filter(|rule| rule["resources"].is_array())
        {
            let place = role["metadata"]["namespace"].as_str().unwrap_or("*");
            let [resource, group, names, verbs] =
                ["resources", "apiGroups", "resourceNames", "verbs"].map(|field| list(&rule[field]));
            lines.push(
                format!("{place} {resource}.{group}[{names}] {verbs}").replace(".[", "[").replace("[]", ""),
            );
        }
    }
    lines
}

fn runtime(text: &str) -> Kind {
    text.parse().unwrap()
}

#[test]
fn every_declaration_has_its_rights_and_no_more() {
    let expected = [
        "* configmaps create,delete,get,list,patch,update,watch",
        "* pods/eviction create",
        "* mutatingwebhookconfigurations.admissionregistration.k8s.io[shops.shops-system] get,list,patch,watch",
        "* validatingwebhookconfigurations.admissionregistration.k8s.io[shops.shops-system] get,list,patch,watch",
        "* customresourcedefinitions.apiextensions.k8s.io[shops.install.example.com] get,list,patch,watch",
        "* tokenreviews.authentication.k8s.io create",
        "* subjectaccessreviews.authorization.k8s.io create",
        "* events.events.k8s.io create,patch",
        "* shops.install.example.com get,list,patch,update,watch",
        "* shops/finalizers.install.example.com update",
        "* shops/status.install.example.com patch,update",
        "default secrets get,list,watch",
        "shops-system secrets[shops-webhook-cert] create,get,list,patch,watch",
        "shops-system leases.coordination.k8s.io create",
        "shops-system leases.coordination.k8s.io[shops] get,update,watch",
    ];
    assert_eq!(rules(&shops(), &[]), expected);
    let with_cert_manager = rules(&shops(), &["--cert-manager"]).join("\n");
    assert!(!with_cert_manager.contains("webhook") && !with_cert_manager.contains("definitions"));
}

#[test]
fn namespaces_make_roles_and_leave_only_cluster_scoped_kinds_to_the_cluster_role() {
    let maps = || Controller::new("maps", kind::<ConfigMap>(), idle);
    let single = [&BARE[..], &["--single-namespace", "--install-namespace=team"]].concat();
    assert_eq!(
        rules(&Operator::new("o").controller(maps()), &single),
        ["team configmaps get,list,patch,update,watch", "team events.events.k8s.io create,patch"]
    );
    let nodes =
        Controller::new("nodes", kind::<Node>(), idle).reads(kind::<Secret>().field("metadata.name", "key"));
    assert_eq!(
        rules(&Operator::new("o").controller(nodes), &[&BARE[..], &["--namespace", "b,a"]].concat()),
        [
            "* nodes get,list,patch,update,watch",
            "* nodes/status patch,update",
            "a secrets[key] get,list,watch",
            "b secrets[key] get,list,watch",
            "default events.events.k8s.io create,patch",
        ]
    );
    let labelled =
        Operator::new("o").namespaces(Namespaces::labelled("team".parse().unwrap())).controller(maps());
    assert_eq!(
        rules(&labelled, &BARE),
        [
            "* configmaps get,list,patch,update,watch",
            "* namespaces list,watch",
            "* events.events.k8s.io create,patch"
        ]
    );
}

#[test]
fn kinds_named_at_run_time_get_their_plural_and_scope() {
    let kinds = [
        runtime("Endpoints.v1"),
        runtime("IngressClass.v1.networking.k8s.io"),
        runtime("Node.v1.a.example.com"),
        runtime("Policy.v1.b.example.com"),
        runtime("Cactus.v1.c.example.com").plural("cacti").cluster_scoped(),
        runtime("Mouse.v1.d.example.com"),
    ];
    let operator =
        kinds.into_iter().fold(Operator::new("o"), |operator, kind| operator.permits(kind, ["get"]));
    let stated =
        ["--namespace=a", "--plural=Mouse.v1.d.example.com=mice", "--cluster-scoped=Mouse.v1.d.example.com"];
    assert_eq!(
        rules(&operator, &[&BARE[..], &stated].concat()),
        [
            "* cacti.c.example.com get",
            "* mice.d.example.com get",
            "* ingressclasses.networking.k8s.io get",
            "a endpoints get",
            "a nodes.a.example.com get",
            "a policies.b.example.com get",
        ]
    );
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "install.example.com", version = "v1", kind = "Goose", plural = "geese")]
struct GooseSpec {}

#[test]
fn a_declared_crd_tells_of_its_kind() {
    let operator =
        Operator::new("o").crd::<Goose>().permits(runtime("Goose.v1.install.example.com"), ["get"]);
    assert_eq!(
        rules(&operator, &[&BARE[..], &["--namespace=a"]].concat()),
        ["* geese.install.example.com get"]
    );
}

#[tokio::test]
async fn built_in_kinds_are_named_and_scoped_as_the_server_says() -> Result {
    let client = Client::new(ControlPlane::shared().await?.config())?.kube();
    let mut lists = vec![client.list_core_api_resources("v1").await?];
    let groups = client.list_api_groups().await?.groups;
    for group in groups.iter().filter(|group| !group.name.contains('.') || group.name.ends_with(".k8s.io")) {
        lists.push(client.list_api_group_resources(&group.versions[0].group_version).await?);
    }
    let mut compared = 0;
    for list in &lists {
        for served in list.resources.iter().filter(|resource| !resource.name.contains('/')) {
            let operator = Operator::new("o").permits(Kind::new(&list.group_version, &served.kind)?, ["get"]);
            let rule = rules(&operator, &[&BARE[..], &["--namespace=a"]].concat()).concat();
            let found: Vec<_> = rule.split([' ', '.']).take(2).collect();
            assert_eq!(found, [if served.namespaced { "a" } else { "*" }, &served.name]);
            compared += 1;
        }
    }
    assert!(compared > 50, "{compared}");
    Ok(())
}

#[test]
fn permits_are_narrow_and_never_wild() {
    let secrets = || Access::to(kind::<Secret>());
    let operator = Operator::new("o")
        .permits(secrets().names(["b", "a"]).in_own_namespace(), ["get", "delete"])
        .permits(secrets().names([""; 0]), ["patch"])
        .permits(secrets().names(["a"]), ["get"]);
    assert_eq!(
        rules(&operator, &BARE),
        ["* secrets[a] get", "o-system secrets[a] delete", "o-system secrets[b] delete,get"]
    );
    for (access, verb, cause) in [
        (secrets(), "*", "\"*\" is not a verb"),
        (secrets(), "apply", "\"apply\" is not a verb"),
        (secrets().subresource("*"), "get", "\"*\" is not a name"),
        (secrets().names([""]), "get", "\"\" is not a name"),
        (runtime("A.v1.example.com").plural("*").into(), "get", "\"*\" is not a lower-case plural"),
    ] {
        let error = Operator::new("o").permits(access, [verb]).manifests(BARE).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_403_names_the_declaration_and_that_is_enough() -> Result {
    let f = Fixture::new().await?;
    let client = Client::new(f.plane.user(&format!("system:serviceaccount:{}:hint", f.namespace), &[])?)?;
    let args = [BARE[0], BARE[1], "--single-namespace", "--install-namespace", &f.namespace];
    let install = async |operator: Operator| {
        let manifests = operator.manifests(args)?;
        anyhow::Ok(f.plane.apply_yaml("default", &manifests.files()["install.yaml"]).await?)
    };
    let web = f.other.create(crate::support::deployment(f.meta("web"))).await?;
    let scale = async || client.subresource(&web, "scale").get::<Dynamic>().await.map(drop);
    let apply = async || client.apply(f.config_map("new", "")).await.map(drop);
    for (error, hint) in [
        (scale().await, r#"`.permits(Access::to(kind::<Deployment>()).subresource("scale"), ["get"])`"#),
        (apply().await, r#"`.permits(kind::<ConfigMap>(), ["create", "patch"])`"#),
        (client.get::<Pod>(f.key("a")).await.map(drop), "`.reads(kind::<Pod>())`"),
        (client.delete(&web).await.map(drop), r#"`.permits(kind::<Deployment>(), ["delete"])`"#),
    ] {
        let error = error.unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
    let scaler =
        || Operator::new("hint").permits(Access::to(kind::<Deployment>()).subresource("scale"), ["get"]);
    install(scaler().permits(kind::<ConfigMap>(), ["patch"])).await?;
    eventually("the right to read the scale", scale).await?;
    let error = apply().await.unwrap_err().to_string();
    assert!(error.contains("cannot create") && error.contains(r#"["create", "patch"]"#), "{error}");
    install(scaler().permits(kind::<ConfigMap>(), ["create", "patch"])).await?;
    eventually("the right to apply", apply).await?;

    let accounts = Controller::new("hinted", kind::<ServiceAccount>(), idle);
    let manager = Operator::new("hint").controller(accounts).start(client).await?;
    let hint = r#"needs `.permits(kind::<ServiceAccount>(), ["get", "list", "watch"])`"#;
    eventually("the watch's hint", async || manager.problems().concat().contains(hint)).await?;
    Ok(manager.stop().await?)
}

#[tokio::test]
async fn a_403_from_admission_names_no_declaration() -> Result {
    let f = Fixture::new().await?;
    let namespaces = f.other.of(kind::<k8s_openapi::api::core::v1::Namespace>());
    namespaces.delete(&*f.namespace).await?;
    let refusal = async || f.client.dry_run().create(f.config_map("late", "")).await.err();
    let error = eventually("the namespace to refuse", refusal).await?;
    assert!(error.reason() == Reason::Forbidden && !error.to_string().contains("permits"), "{error}");
    Ok(())
}
