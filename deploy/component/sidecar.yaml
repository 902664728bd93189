apiVersion: apps/v1
kind: Deployment
metadata:
  name: any # the patch's target decides
spec:
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: "kubepawl-published,kubepawl-state"
    spec:
      initContainers:
        - name: kubepawl
          image: localhost/kubepawl:0.3.0 # set your own under `images`
          args: [sidecar]
          restartPolicy: Always
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: KUBEPAWL_LISTEN, value: "127.0.0.1:16443"}
          startupProbe:
            exec: {command: [/kubepawl, status]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            exec: {command: [/kubepawl, sidecar, --probe]}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
            terminationGracePeriodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 200m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: kubepawl-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: kubepawl-published, mountPath: /var/run/kubepawl/published}
            - {name: kubepawl-state, mountPath: /var/run/kubepawl/state}
      volumes:
        - name: kubepawl-account
          projected:
            sources:
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - configMap:
                  name: openshift-service-ca.crt
                  optional: true
                  items: [{key: service-ca.crt, path: service-ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
        - {name: kubepawl-published, emptyDir: {medium: Memory}}
        - {name: kubepawl-state, emptyDir: {medium: Memory}}
