# A careless controller: every ten seconds it force-deletes the pods labelled `expired=true`.
#
#   kubepawl inject -f controller.yaml --policy-configmap kubepawl-policy --image YOUR_IMAGE | kubectl apply -f -
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reaper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reaper
rules:
  # The controller's own rights. The sidecar needs none.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reaper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reaper}
subjects:
  - {kind: ServiceAccount, name: reaper}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubepawl-policy
data:
  policy.yaml: |
    rules:
      gracePeriod: {minSeconds: 5}
      deleteBudget:
        limits:
          - {name: pods, match: [{resources: [pods]}], max: 20, per: 1m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reaper
spec:
  selector:
    matchLabels: {app: reaper}
  template:
    metadata:
      labels: {app: reaper}
    spec:
      serviceAccountName: reaper
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reaper
          image: docker.io/alpine/kubectl:1.34.1 # any image with a shell and kubectl
          command:
            - sh
            - -c
            - while true; do kubectl delete pods -l expired=true --force --wait=false; sleep 10; done
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
