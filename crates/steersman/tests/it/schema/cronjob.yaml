# Each value replaces one place in a valid CronJob. `job` is the Job's spec, `pod` its Pod's, and
# `container` the first container.
- {at: spec, refuse: [null, {}, text]}
- {at: spec.schedule, only: v1, accept: ["", "@daily"], refuse: [null, 5, {minute: "5"}]}
- {at: spec.schedule, only: v2, accept: [{}, {hour: "3", dayOfWeek: null}], refuse: [null, "@daily", {hour: 3}]}
- {at: spec.concurrencyPolicy, accept: [Allow, Forbid, Replace, null], refuse: [allow, "", 1]}
- {at: spec.suspend, accept: [true, null], refuse: ["true", 1]}
- {at: spec.startingDeadlineSeconds, accept: [0, 9223372036854775807, null], refuse: [-1, 1.5, "1"]}
- {at: spec.successfulJobsHistoryLimit, accept: [0, 2147483647], refuse: [-1]}
- {at: spec.failedJobsHistoryLimit, accept: [0, null], refuse: [-1, many]}
- {at: spec.unknown, accept: [1]}
- {at: spec.jobTemplate, accept: [{}], refuse: [null, [], {spec: {}}]}
- {at: spec.jobTemplate.metadata, accept: [{labels: {a: b}}, {creationTimestamp: null}], refuse: [{labels: {a: 1}}]}
- {at: job.backoffLimit, accept: [3, -1], refuse: ["3"]}
- {at: job.selector.matchExpressions, accept: [[{key: a, operator: Exists}]], refuse: [[{key: a}]]}
- at: job.podFailurePolicy.rules
  accept: [[{action: Ignore, onExitCodes: {operator: In, values: [1, 2]}}]]
  refuse: [[{action: Ignore, onExitCodes: {operator: In, values: [1, 1]}}]]
- {at: pod.containers, accept: [[], [{name: a}, {name: b}]], refuse: [null, [{image: a}], [{name: a}, {name: a}]]}
- {at: pod.restartPolicy, accept: [Never, Sometimes], refuse: [false]}
- {at: pod.imagePullSecrets, accept: [[{}], [{name: a}, {name: b}]], refuse: [[{}, {}]]}
- {at: pod.volumes, accept: [[{name: a, emptyDir: {sizeLimit: 1Gi}}]], refuse: [[{name: a}, {name: a}], [{name: a, hostPath: {}}]]}
- {at: pod.tolerations, accept: [[{key: a}, {key: a}]]}
- {at: pod.nodeSelector, accept: [{a: b}], refuse: [{a: 1}, [a]]}
- {at: container.env, accept: [[{name: A}, {name: B, value: b}]], refuse: [[{name: A}, {name: A}], [{name: A, value: 1}]]}
- {at: container.envFrom, accept: [[{secretRef: {}}, {configMapRef: {name: a}}]], refuse: [[{secretRef: a}]]}
- {at: job.scheduling.schedulingPolicy.gang.minCount, accept: [1], refuse: [0]}
- at: container.ports
  accept: [[{containerPort: 53}, {containerPort: 53, protocol: UDP}]]
  refuse: [[{containerPort: 53}, {containerPort: 53, protocol: TCP}], [{name: dns}]]
- {at: container.resources.limits.cpu, accept: [1, "1", 250m, "1.5", "1e3", 1Ki], refuse: [1.5, true, "", 1GB, 1K]}
- {at: container.livenessProbe.httpGet, accept: [{port: 80}, {port: http}], refuse: [{}, {port: true}]}
- {at: status.lastScheduleTime, accept: ["2030-01-02T03:04:05Z"], refuse: [yesterday, 5]}
- at: status.active
  accept: [[{name: a}], [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}]]
  refuse: [[], [a], [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}]]
- at: status.conditions
  accept:
    - []
    - [&ready {type: Ready, status: "True", reason: Done, message: "", lastTransitionTime: "2030-01-02T03:04:05Z"}]
    - [*ready, {<<: *ready, type: example.com/Synced, observedGeneration: 0}]
  refuse:
    - [*ready, *ready]
    - [{type: Ready, status: "True"}]
    - [{<<: *ready, status: Maybe}]
    - [{<<: *ready, type: not a type}]
    - [{<<: *ready, reason: ""}]
    - [{<<: *ready, reason: two words}]
    - [{<<: *ready, observedGeneration: -1}]
