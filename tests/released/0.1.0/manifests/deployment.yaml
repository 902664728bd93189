apiVersion: v1
kind: ServiceAccount
metadata: {name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      serviceAccountName: shop
      securityContext:
        runAsUser: 0
      initContainers:
        - name: kubepawl
          image: "localhost/kubepawl:0.1.0"
          args:
            - sidecar
          restartPolicy: Always
          env:
            - name: KUBEPAWL_LISTEN
              value: "127.0.0.1:17000"
            - name: KUBEPAWL_MODE
              value: observe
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
              value: "k8s.namespace.name=$(POD_NAMESPACE),k8s.pod.name=$(POD_NAME),k8s.pod.uid=$(POD_UID),k8s.node.name=$(NODE_NAME),team=$$(a)"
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
            runAsUser: 65532
          volumeMounts:
            - name: kubepawl-account
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
            - name: kubepawl-published
              mountPath: /var/run/kubepawl/published
            - name: kubepawl-state
              mountPath: /var/run/kubepawl/state
        - name: setup
          image: setup
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: "127.0.0.1"
            - name: KUBERNETES_SERVICE_PORT
              value: "17000"
          volumeMounts:
            - name: kubepawl-published
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
            - name: kubepawl-account
              mountPath: /var/run/secrets/upstream
              readOnly: true
      containers:
        - name: app
          image: app
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: "127.0.0.1"
            - name: KUBERNETES_SERVICE_PORT
              value: "17000"
            - name: API
              value: "$(KUBERNETES_SERVICE_HOST)"
          volumeMounts:
            - name: token
              mountPath: /var/run/secrets/upstream
            - name: kubepawl-published
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
        - name: logs
          image: logs
      volumes:
        - name: token
          secret:
            secretName: shop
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
