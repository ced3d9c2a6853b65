# Three proxies, two shards with a replica each, and three etcd members. This example has not been run.
# Build the Dockerfile and put your image in the place of "keyway", then:
#
#   kubectl create secret generic keyway --from-literal=password=... --from-literal=admin-token=...
#   kubectl apply -f kubernetes.yaml
#
# etcd has no login here: keep other pods from it with a NetworkPolicy, or see docs/scaling.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: keyway}
data:
  keyway.yaml: |
    admin: 0.0.0.0:7380
    etcd: [etcd-0.etcd:2379, etcd-1.etcd:2379, etcd-2.etcd:2379]
    pools:
      - listen: 0.0.0.0:7379
        shards:
          - {name: a, primary: shard-0.shard:6379, replicas: [shard-2.shard:6379]}
          - {name: b, primary: shard-1.shard:6379, replicas: [shard-3.shard:6379]}
---
apiVersion: v1
kind: Service
metadata: {name: keyway}
spec:
  selector: {app: keyway}
  ports: [{name: redis, port: 7379}, {name: admin, port: 7380}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: keyway}
spec:
  replicas: 3
  selector: {matchLabels: {app: keyway}}
  template:
    metadata: {labels: {app: keyway}}
    spec:
      enableServiceLinks: false # They would set KEYWAY_PORT and others.
      securityContext: {fsGroup: 65532}
      containers:
        - name: keyway
          image: keyway
          args: [--config, /etc/keyway/keyway.yaml, --advertise, "$(POD_IP):7380"]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: KEYWAY_PASSWORD, valueFrom: {secretKeyRef: {name: keyway, key: password}}}
            - {name: KEYWAY_SHARD_PASSWORD, valueFrom: {secretKeyRef: {name: keyway, key: password}}}
            - {name: KEYWAY_ADMIN_TOKEN, valueFrom: {secretKeyRef: {name: keyway, key: admin-token}}}
          livenessProbe: {httpGet: {path: /healthz, port: 7380}}
          readinessProbe: {httpGet: {path: /readyz, port: 7380}, timeoutSeconds: 2}
          volumeMounts: [{name: config, mountPath: /etc/keyway}, {name: data, mountPath: /data}]
      volumes: [{name: config, configMap: {name: keyway}}, {name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: shard}
spec:
  clusterIP: None
  selector: {app: keyway-shard}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shard}
spec:
  serviceName: shard
  replicas: 4
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: keyway-shard}}
  template:
    metadata: {labels: {app: keyway-shard}}
    spec:
      securityContext: {fsGroup: 65532}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: keyway-shard}}}
      containers:
        - name: store
          image: keyway
          command: [keyway-backend, --bind, 0.0.0.0, --port, "6379", --dir, /data, --appendonly, "yes", --requirepass, $(PASSWORD)]
          env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: keyway, key: password}}}]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: etcd}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: keyway-etcd}
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  serviceName: etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: keyway-etcd}}
  template:
    metadata: {labels: {app: keyway-etcd}}
    spec:
      enableServiceLinks: false
      containers:
        - name: etcd
          image: quay.io/coreos/etcd:v3.5.17
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/data/etcd
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://$(POD).etcd:2379
            - --initial-advertise-peer-urls=http://$(POD).etcd:2380
            - --initial-cluster=etcd-0=http://etcd-0.etcd:2380,etcd-1=http://etcd-1.etcd:2380,etcd-2=http://etcd-2.etcd:2380
            # Without compaction etcd keeps every old value, until it is over its quota.
            - --auto-compaction-mode=revision
            - --auto-compaction-retention=1000
          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
