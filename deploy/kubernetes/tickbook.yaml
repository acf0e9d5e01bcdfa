# Tickbook's API and workers. They need a PostgreSQL, a Temporal, and the Secret `tickbook`.
# docs/clusters.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: tickbook
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tickbook-worker
  namespace: tickbook
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tickbook
  namespace: tickbook
data:
  TEMPORAL_ADDRESS: temporal-frontend.temporal.svc:7233
  TICKBOOK_PUBLIC_URL: http://localhost:8470
  TICKBOOK_LOG_FORMAT: json
  # Every run is a Job. A local runtime's scripts could read the worker's service account token.
  TICKBOOK_RUNTIMES: |
    {
      "default": {
        "executor": "kubernetes",
        "namespace": "tickbook-jobs",
        "image": "python:3.13-slim",
        "api_url": "http://tickbook.tickbook.svc:8470"
      }
    }
---
apiVersion: v1
kind: Service
metadata:
  name: tickbook
  namespace: tickbook
spec:
  selector: {app.kubernetes.io/name: tickbook, app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 8470}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tickbook-api
  namespace: tickbook
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: tickbook, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tickbook, app.kubernetes.io/component: api}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set TICKBOOK_PORT to the Service's address.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: tickbook
          args: [serve]
          envFrom:
            - configMapRef: {name: tickbook}
            - secretRef: {name: tickbook}
          ports:
            - {name: http, containerPort: 8470}
          # /healthz fails while Temporal is down, when the API must still take commands and results.
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
---
# A worker keeps a volume, because its home is how it finds out that the database has lost commits.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tickbook-worker
  namespace: tickbook
spec:
  replicas: 2
  podManagementPolicy: Parallel
  serviceName: tickbook-worker
  selector:
    matchLabels: {app.kubernetes.io/name: tickbook, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tickbook, app.kubernetes.io/component: worker}
    spec:
      serviceAccountName: tickbook-worker
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Otherwise each start would open the home's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: tickbook
          args: [worker]
          envFrom:
            - configMapRef: {name: tickbook}
            - secretRef: {name: tickbook}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
