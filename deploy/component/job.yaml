# In a pod that is never restarted, kubelets before 1.34 stop probing a sidecar that has once died.
apiVersion: batch/v1
kind: Job
metadata:
  name: any # the patch's target decides
spec:
  template:
    spec:
      initContainers:
        - name: kubepawl
          startupProbe: null
          lifecycle:
            postStart:
              exec: {command: [/kubepawl, sidecar, --probe]}
