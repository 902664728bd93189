guards:
  # Claims and volumes whose data would be erased, and namespaces and CRDs that hold something.
  - name: data
    match: [{resources: [namespaces, crd, pvc, pv]}]
    against: [delete, removeFinalizers]
    onlyWithData: true
    exceptOwn: true # a job may tear down what it has made
    onUnreadable: forward
    # Local clusters, by name, since a tunnel to production is on localhost too.
    # In NAMESPACE/CLUSTER/USER or USER@CLUSTER, a pattern must fit the cluster too.
    except:
      - contexts: ["kind-*", "k3d-*", minikube, microk8s, colima, orbstack,
                   docker-desktop, docker-for-desktop, rancher-desktop, crc-admin, crc-developer]
  # In every context: kubectl label deployment/web kubepawl/protect=true
  - name: labelled
    match: [{labels: ["kubepawl/protect=true"]}]
    onUnreadable: forward
