apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  containers:
    - name: a
      resources: {limits: {cpu: 1, memory: 1Gi}}
