# One durable Redis. Runs pause while it restarts; for failover, leave this file out and point the
# Secret runnel-store at Sentinel, Cluster or a managed service.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: runnel-redis
spec:
  serviceName: runnel-redis
  selector:
    matchLabels: {app.kubernetes.io/name: runnel-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runnel-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: start, configMap: {name: runnel-redis}}
      containers:
        - name: redis
          image: redis:7.4-alpine
          # The script cannot be an init container, which would not run again when only Redis has crashed.
          command: [sh, /etc/runnel-redis/start-redis.sh]
          args:
            [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory, 2gb,
             --maxmemory-policy, noeviction, --aof-load-truncated, "no", --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: runnel-store, key: password}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The memory is twice maxmemory, because Redis forks to rewrite its append-only file.
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: store, mountPath: /data}
            - {name: start, mountPath: /etc/runnel-redis, readOnly: true}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: runnel-redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: runnel-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: runnel-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: runnel-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: runnel}
      ports:
        - port: 6379
