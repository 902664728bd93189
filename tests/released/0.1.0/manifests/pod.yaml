apiVersion: v1
kind: Pod
metadata:
  name: p
spec:
  containers:
    - name: a
      resources:
        limits:
          cpu: 1
          memory: 1Gi
      env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "16443"
      volumeMounts:
        - name: kubepawl-published
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        - name: kubepawl-account
          mountPath: /var/run/secrets/upstream
          readOnly: true
  initContainers:
    - name: kubepawl
      image: old
      args:
        - sidecar
      restartPolicy: Always
      env:
        - name: KUBEPAWL_LISTEN
          value: "127.0.0.1:16443"
        - name: KUBEPAWL_POLICY
          value: /etc/kubepawl/policy.yaml
        - name: OTEL_SERVICE_NAME
          value: secretless
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_UID
          valueFrom:
            fieldRef:
              fieldPath: metadata.uid
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: OTEL_RESOURCE_ATTRIBUTES
          value: "k8s.namespace.name=$(POD_NAMESPACE),k8s.pod.name=$(POD_NAME),k8s.pod.uid=$(POD_UID),k8s.node.name=$(NODE_NAME)"
      startupProbe:
        exec:
          command:
            - /kubepawl
            - status
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 30
      resources:
        requests:
          cpu: 10m
          memory: 32Mi
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop:
            - ALL
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - name: kubepawl-account
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        - name: kubepawl-published
          mountPath: /var/run/kubepawl/published
        - name: kubepawl-state
          mountPath: /var/run/kubepawl/state
        - name: kubepawl-policy
          mountPath: /etc/kubepawl
          readOnly: true
  volumes:
    - name: kubepawl-account
      projected:
        sources:
          - configMap:
              name: kube-root-ca.crt
              items:
                - key: ca.crt
                  path: ca.crt
          - downwardAPI:
              items:
                - path: namespace
                  fieldRef:
                    fieldPath: metadata.namespace
          - serviceAccountToken:
              path: token
              expirationSeconds: 3607
    - name: kubepawl-published
      emptyDir:
        medium: Memory
    - name: kubepawl-state
      emptyDir:
        medium: Memory
    - name: kubepawl-policy
      configMap:
        name: p
