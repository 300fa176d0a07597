{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {blank: ""}}, data: {text: "<ü>"}, binaryData: {b: AAH/}, immutable: false}
---
{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: value, empty: ""}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}, automountServiceAccountToken: false}
---
apiVersion: v1
kind: Service
metadata: {name: a}
spec: {ports: [{name: web, port: 80, targetPort: http}, {name: dns, port: 53, protocol: UDP}], selector: {app: a}}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  terminationGracePeriodSeconds: 0
  securityContext: {runAsUser: 0, supplementalGroups: [1, 2]}
  volumes: [{name: scratch, emptyDir: {}}, {name: maps, projected: {sources: [{configMap: {name: a}}]}}]
  containers:
  - name: app
    image: app:1
    env: [{name: EMPTY}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
    resources: {limits: {cpu: 1500m, memory: 1Gi}}
    readinessProbe: {httpGet: {port: 8080}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {count/widgets.example.com: "0"}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: a}
spec:
  replicas: 0
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: "app:1"}]}}
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: a}, revision: 0, data: {any: [1, {thing: true}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: a}
spec:
  schedule: "@daily"
  jobTemplate: {spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}, spec: {holderIdentity: "", renewTime: "2024-05-06T07:08:09.000123Z"}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, ingress: [{}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {minAvailable: 50%, selector: {}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: a}
spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv4}
