# One object of each common kind, labelled t=t. NS stands for the namespace.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: &t {t: t}}, data: {a: "no", b: "0755"}, immutable: true}
  - {apiVersion: v1, kind: Secret, metadata: {name: password, labels: *t}, stringData: {a: hunter2}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: robot, labels: *t}}
  - {apiVersion: v1, kind: Service, metadata: {name: web, labels: *t}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: outside, labels: *t}, spec: {clusterIP: None}}
  - {apiVersion: v1, kind: Endpoints, metadata: {name: outside, labels: *t}, subsets: [{addresses: [{ip: 192.0.2.1}]}]}
  - {apiVersion: v1, kind: Pod, metadata: {name: bare, labels: *t}, spec: &pod {containers: [{name: c, image: none}]}}
  - {apiVersion: v1, kind: PodTemplate, metadata: {name: template, labels: *t}, template: {spec: *pod}}
  - {apiVersion: v1, kind: LimitRange, metadata: {name: limits, labels: *t}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 9Gi}}]}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: quota, labels: *t}, spec: {hard: {count/replicationcontrollers: 9}}}
  - apiVersion: v1
    kind: ReplicationController
    metadata: {name: old, labels: *t}
    spec: {template: {metadata: {labels: {app: old}}, spec: *pod}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, labels: *t}
    spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: *pod}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db, labels: *t}
    spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: *pod}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: agent, labels: *t}
    spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}}, spec: *pod}}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {name: loose, labels: *t}
    spec: {selector: {matchLabels: {app: loose}}, template: {metadata: {labels: {app: loose}}, spec: *pod}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: once, labels: *t}
    spec: &job {template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}}
  - {apiVersion: batch/v1, kind: CronJob, metadata: {name: yearly, labels: *t}, spec: {schedule: "@yearly", suspend: true, jobTemplate: {spec: *job}}}
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: web, labels: *t}
    spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
  - {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, labels: *t}, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}
  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed, labels: *t}, spec: {podSelector: {}}}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, labels: *t}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader, labels: *t}, rules: [{apiGroups: [""], resources: [secrets], verbs: [list]}]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: reader, labels: *t}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
    subjects: [{kind: ServiceAccount, name: robot, namespace: NS}]
  - {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader, labels: *t}, spec: {holderIdentity: a}}
  - {apiVersion: NS.example.com/v1, kind: Widget, metadata: {name: w, labels: *t}, spec: {size: 9007199254740993}}
