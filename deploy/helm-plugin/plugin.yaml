# For Helm 4, with kubepawl on the PATH:
#
#   helm plugin install deploy/helm-plugin
#   helm install NAME CHART --post-renderer kubepawl --post-renderer-args --image=YOUR_IMAGE
apiVersion: v1
type: postrenderer/v1
name: kubepawl
version: 0.3.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: kubepawl
      args: [inject, --filename, "-"]
