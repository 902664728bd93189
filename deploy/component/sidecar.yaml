apiVersion: apps/v1
kind: Deployment
metadata:
  name: any # the patch's target decides
spec:
  template:
    spec:
      initContainers:
        - name: kubepawl
          image: localhost/kubepawl:0.1.0 # set your own under `images`
          args: [sidecar]
          restartPolicy: Always
          env:
            - {name: KUBEPAWL_LISTEN, value: "127.0.0.1:16443"}
          startupProbe:
            exec: {command: [/kubepawl, status]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: 10m, memory: 32Mi}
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
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
        - {name: kubepawl-published, emptyDir: {medium: Memory}}
        - {name: kubepawl-state, emptyDir: {medium: Memory}}
