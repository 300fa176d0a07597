use super::*;

#[test]
fn flags_for_running_reach_the_pod_and_shape_it() -> Result {
    let given = "--kubeconfig /nowhere -context c -zap-log-level debug --image=r/shops:1 --namespace manifests \
        --namespace=b --leader-elect-resource-name old --graceful-shutdown-timeout 2m --webhook-port 9000 \
        --metrics-bind-address=:8080 --metrics-secure=false --zap-stacktrace-level=$(HOME)";
    let manifests = shops().manifests(given.split(' '))?;
    let expected = "--zap-log-level=debug --leader-election-id=old --graceful-shutdown-timeout=2m --webhook-port=9000 \
        --metrics-bind-address=:8080 --metrics-secure=false --zap-stacktrace-level=$$(HOME) \
        --namespace=manifests,b --webhook-certs=self-managed --leader-elect=true";
    assert_eq!(pod_args(&manifests).join(" "), expected);
    steersman::Flags::from_args(pod_args(&manifests))?;
    let (pod, text) = (pod(&manifests), &manifests.files()["install.yaml"]);
    let ports: Vec<_> =
        pod["containers"][0]["ports"].as_array().unwrap().iter().map(|p| &p["containerPort"]).collect();
    assert_eq!(ports, [8081, 8080, 9000]);
    assert_eq!(pod["containers"][0]["image"], "r/shops:1");
    assert_eq!(pod["terminationGracePeriodSeconds"], 120 + 5 + 15);
    assert!(text.contains("- old\n") && !text.contains("tokenreviews"), "{text}");
    Ok(())
}

#[test]
fn what_is_turned_off_is_left_out() -> Result {
    let off = [
        "--enable-webhooks=false",
        "--leader-elect=false",
        "--health-probe-bind-address=0",
        "--metrics-bind-address=0",
    ];
    let manifests = shops().manifests(off)?;
    let text = &manifests.files()["install.yaml"];
    for word in ["WebhookConfiguration", "conversion", "leases", "Probe", "kind: Service\n", "webhook-cert"] {
        assert!(!text.contains(word), "{word}");
    }
    assert_eq!(object(&manifests, "Deployment")["spec"]["strategy"]["type"], "Recreate");
    Ok(())
}

#[test]
fn cert_manager_issues_what_the_pod_mounts_and_the_server_trusts() -> Result {
    let manifests = shops().manifests(["--cert-manager", "--install-namespace=ops"])?;
    let serving = manifests.objects().iter().rfind(|object| object["kind"] == "Certificate").unwrap();
    assert_eq!(serving["spec"]["dnsNames"][0], "shops-webhook.ops.svc");
    assert_eq!(serving["spec"]["secretName"], pod(&manifests)["volumes"][1]["secret"]["secretName"]);
    let folder = pod(&manifests)["containers"][0]["volumeMounts"][1]["mountPath"].as_str().unwrap();
    assert!(pod_args(&manifests).contains(&format!("--webhook-cert-path={folder}")));
    for kind in ["CustomResourceDefinition", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]
    {
        let source = &object(&manifests, kind)["metadata"]["annotations"]["cert-manager.io/inject-ca-from"];
        assert_eq!(*source, format!("ops/{}", serving["metadata"]["name"].as_str().unwrap()));
    }
    Ok(())
}

#[test]
fn what_could_not_work_in_a_pod_is_refused() {
    let maps =
        || Operator::new("o").webhook(Webhook::validating(kind::<ConfigMap>(), async |_, _| anyhow::Ok(())));
    for (operator, args, cause) in [
        (shops(), "--imag=x", "--image"),
        (shops(), "--install-namespace=Ops", "\"Ops\" is not the name of a namespace"),
        (shops(), "--single-namespace --namespace=a", "takes no --namespace"),
        (shops(), "--health-probe-bind-address=127.0.0.1:8081", "nothing outside the Pod could reach"),
        (shops(), "--webhook-port=8081", "cannot share the port 8081"),
        (shops(), "--replicas=2 --leader-elect=false", "several replicas"),
        (shops(), "--cert-manager --webhook-certs=self-managed", "exclude each other"),
        (shops(), "--format=helm --install-namespace=a", "helm install"),
        (shops(), "--leader-elect-renew-deadline=1m", "renew deadline"),
        (maps(), "--single-namespace", "would never be called"),
        (Operator::new("my.shop"), "--replicas=1", "cannot be named after"),
    ] {
        let error = operator.manifests(args.split(' ')).unwrap_err().to_string();
        assert!(error.contains(cause), "{args}: {error}");
    }
}
