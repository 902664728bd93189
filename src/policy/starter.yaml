# Written by `kubepawl init`, and yours to edit. `kubepawl policy default` shows every key.
apiVersion: kubepawl/v1
kind: Policy

rules:
  # A guard refuses until you run the `kubepawl allow` command that it prints.
  # It also refuses a delete that would take a guarded object along.
  protect:
    guards:
      - name: data
        match: [{resources: [namespaces, crd, pvc, pv]}]
        against: [delete, removeFinalizers]
        # Local clusters, by name, since a tunnel to production is on localhost too.
        # In NAMESPACE/CLUSTER/USER or USER@CLUSTER, a pattern must fit the cluster too.
        except:
          - contexts: ["kind-*", "k3d-*", minikube, microk8s, colima, orbstack,
                       docker-desktop, docker-for-desktop, rancher-desktop, crc-admin, crc-developer]

      # In every context: kubectl label deployment/web kubepawl/protect=true
      - name: labelled
        match: [{labels: ["kubepawl/protect=true"]}]

  # A script that deletes a name that turns out to be empty would delete the whole collection.
  emptyName:
    mode: enforce

  # Saves what each delete takes for a week, so that `kubepawl undo` can bring it back.
  undo:
    mode: enforce
    secrets: false # true saves their values too, unencrypted, and with them helm's releases
