apiVersion: apps/v1
kind: Deployment
metadata:
  name: runnel-api
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: api}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: api}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7777"}
    spec:
      # This covers the preStop pause of 5s, 3s for open calls to end, and 5s to close.
      terminationGracePeriodSeconds: 20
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
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 15
          # The Service needs a moment to stop sending new calls here.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          args: [serve, --role, api, --listen, "0.0.0.0:7070", --http, "0.0.0.0:7777", --log-format, json]
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: http, containerPort: 7777}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: runnel
spec:
  selector: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: api}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 7777, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runnel-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runnel, app.kubernetes.io/component: api}
