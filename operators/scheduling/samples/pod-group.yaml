# One Pod short: the group is Pending until the Deployment is scaled to 3.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: trainers}
spec: {minMember: 3}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer}
spec:
  replicas: 2
  selector:
    matchLabels: {scheduling.x-k8s.io/pod-group: trainers}
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: trainers}
    spec:
      containers: [{name: trainer, image: example.com/trainer}]
