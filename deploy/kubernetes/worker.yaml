apiVersion: apps/v1
kind: Deployment
metadata:
  name: runnel-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: worker}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7777"}
    spec:
      # This covers worker.drain_timeout, 4s to hand runs over to other workers, and time to close.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: config, configMap: {name: runnel}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: runnel
          image: runnel
          volumeMounts:
            - {name: config, mountPath: /etc/runnel, readOnly: true}
            - {name: home, mountPath: /home/runnel}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - name: RUNNEL_REDIS
              valueFrom: {secretKeyRef: {name: runnel-store, key: url}}
            - name: RUNNEL_HISTORY
              valueFrom: {secretKeyRef: {name: runnel-history, key: url}}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # A worker does not answer until its MCP servers have started, which can take minutes with npx.
          # It does answer while it waits for Redis.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          args: [serve, --role, worker, --http, "0.0.0.0:7777", --log-format, json]
          # Only workers call models and tools, so only they get the keys.
          envFrom:
            - secretRef: {name: runnel-providers}
          ports:
            - {name: http, containerPort: 7777}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
---
# The autoscaler follows both the queue's depth and the runs on each worker. The depth alone would not do:
# it is zero whenever the workers keep up, however full they are. ../prometheus/adapter.yaml supplies both metrics.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: runnel-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: runnel-worker}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric: {name: runnel_queue_depth}
        target: {type: AverageValue, averageValue: "100"}
    - type: Pods
      pods:
        metric: {name: runnel_worker_runs}
        target: {type: AverageValue, averageValue: "700"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runnel-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: worker}
