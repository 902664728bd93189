apiVersion: v2
name: kubepawl
description: Adds the kubepawl sidecar, which makes deletes safe, to the pods of labelled namespaces
version: 0.3.0
appVersion: 0.3.0
# For native sidecars. The -0 lets in versions such as 1.29.4-eks-036c24b.
kubeVersion: ">=1.29.0-0"
