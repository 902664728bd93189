apiVersion: v2
name: kubepawl
description: Adds the kubepawl sidecar, which makes deletes safe, to the pods of labelled namespaces
version: 0.2.0
appVersion: 0.2.0
