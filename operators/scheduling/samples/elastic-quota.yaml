apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: research}
spec:
  min: {cpu: 4, memory: 16Gi}
  max: {cpu: 12, memory: 64Gi, nvidia.com/gpu: 4}
