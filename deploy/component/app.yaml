- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: KUBERNETES_SERVICE_PORT, value: "16443"}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: kubepawl-published, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: kubepawl-account, mountPath: /var/run/secrets/upstream, readOnly: true}
