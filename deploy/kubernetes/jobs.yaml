# The namespace in which runs execute, and the least that a worker must be allowed there.
# Keep it apart from Tickbook's own: whoever can create a Job can read its namespace's Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: tickbook-jobs
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tickbook-worker
  namespace: tickbook-jobs
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  # Pods and events say why a job waits, or why it ended.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tickbook-worker
  namespace: tickbook-jobs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tickbook-worker
subjects:
  - kind: ServiceAccount
    name: tickbook-worker
    namespace: tickbook
