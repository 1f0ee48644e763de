apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep
  namespace: lockstep
  labels: {app.kubernetes.io/name: lockstep}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: lockstep}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lockstep}
    spec:
      serviceAccountName: lockstep
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # These are preferences: a server that is evicted must find room beside another, or its budget stops the next drain.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: lockstep}
      # Zones are not among the constraints, since the scheduler would then pass over them all on nodes that have no zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: lockstep}
      containers:
        - name: server
          image: lockstep
          args:
            - server
            - --data-dir=/var/lib/lockstep-server
            - --listen=:7443
            - --ignition-listen=:7444
            - --ignition-node-binary=/usr/bin/lockstep-node
            - --metrics-listen=:7445
            - --advertise=$(ADVERTISE)
            - --etcd=$(ETCD)
            - --cacert=/etc/lockstep/etcd/ca.crt
            - --cert=/etc/lockstep/etcd/client.crt
            - --key=/etc/lockstep/etcd/client.key
            - --seal-key=/etc/lockstep/seal/seal.key
            - --kubeconfig=in-cluster
            - --log-format=json
          env:
            - name: ADVERTISE
              valueFrom:
                configMapKeyRef: {name: lockstep, key: advertise}
            - name: ETCD
              valueFrom:
                configMapKeyRef: {name: lockstep, key: etcd}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: ignition, containerPort: 7444}
            - {name: metrics, containerPort: 7445}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          # Only readiness depends on etcd: no restart brings that back.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # For about 1,000 nodes; see docs/reference/performance.md.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/lockstep-server}
            - {name: etcd, mountPath: /etc/lockstep/etcd, readOnly: true}
            - {name: seal-key, mountPath: /etc/lockstep/seal, readOnly: true}
      volumes:
        # Nothing here has to last, and the admin's key stays off the node's disk.
        - name: data
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: etcd
          secret: {secretName: lockstep-etcd, defaultMode: 0440}
        - name: seal-key
          secret: {secretName: lockstep-seal-key, defaultMode: 0440}
---
# A server drains the node that it runs on like any other. This leaves two to carry that drain on.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: lockstep, namespace: lockstep}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: lockstep}
---
# Metrics have no authentication, and so are left to be scraped from the pods.
apiVersion: v1
kind: Service
metadata:
  name: lockstep
  namespace: lockstep
  labels: {app.kubernetes.io/name: lockstep}
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: lockstep}
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
    - {name: ignition, port: 7444, targetPort: ignition}
