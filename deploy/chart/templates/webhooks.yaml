apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "kubepawl.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- /* A selector has no "or", so there are several. The pod's label wins over the namespace's. */}}
  {{- range $labelled := list "namespace" "pod" "copy" }}
  - name: {{ $labelled }}.inject.kubepawl.invalid
    {{- include "kubepawl.webhook" $ | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat (list "kube-system" $.Release.Namespace) $.Values.namespaces.never | toJson }}
        {{- with $.Values.namespaces.only }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- end }}
        {{- if eq $labelled "namespace" }}
        - {key: kubepawl/inject, operator: In, values: ["true"]}
        {{- end }}
    objectSelector:
      matchExpressions:
        {{- if eq $labelled "namespace" }}
        - {key: kubepawl/inject, operator: NotIn, values: ["true", "false"]}
        {{- else if eq $labelled "pod" }}
        - {key: kubepawl/inject, operator: In, values: ["true"]}
        {{- else }}
        - {key: kubepawl/injector, operator: DoesNotExist}
    # `kubectl debug --copy-to` keeps a pod's sidecar, and drops its labels and the annotation that holds its policy.
    matchConditions:
      - name: copy
        expression: >-
          has(object.spec.volumes) &&
          object.spec.volumes.exists(it, it.name == 'kubepawl-policy' && !has(it.configMap))
        {{- end }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "kubepawl.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: policy.kubepawl.invalid
    {{- include "kubepawl.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: policy, expression: "has(object.metadata.name) && object.metadata.name == 'kubepawl-policy'"}
    {{- with .Values.namespaces.only }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ append . $.Release.Namespace | toJson }}}
    {{- end }}
