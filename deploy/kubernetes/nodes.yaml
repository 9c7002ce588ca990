apiVersion: v1
kind: Service
metadata:
  name: ringlet-node
spec:
  clusterIP: None
  selector: { app: ringlet, component: node }
  ports:
    - { name: node, port: 7071, targetPort: node }
---
# Stable names give a restarted node the same layers, and its own volume still has them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringlet-node
spec:
  replicas: 3
  serviceName: ringlet-node
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: ringlet, component: node }
  template:
    metadata:
      labels: { app: ringlet, component: node }
    spec:
      # A Service named ringlet would set RINGLET_PORT to a URL, and Ringlet reads that variable as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Puts an init at process 1, where Ringlet could not be ended by a signal that it does not handle.
      shareProcessNamespace: true
      # Longer than --drain-timeout, which is 30 s.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: node
          image: ringlet:0.1.0
          args: [node]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /var/cache/ringlet }
            - { name: secret, mountPath: /var/lib/ringlet, readOnly: true }
          env:
            - { name: RINGLET_SECRET_FILE, value: /var/lib/ringlet/secret }
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: ringlet, key: hf-token, optional: true }
            - { name: RINGLET_JOIN, value: "ringlet-ring:7070" }
            - { name: RINGLET_PORT, value: "7071" }
            # Behind a Service, the gateway may see another source address than the pod's.
            - name: RINGLET_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: node, containerPort: 7071 }
          # A node reports its memory limit, and the gateway gives it no more layers than fit.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          startupProbe:
            exec: { command: [ringlet, health, "127.0.0.1:7071"] }
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 24
          livenessProbe:
            exec: { command: [ringlet, health, "127.0.0.1:7071"] }
            periodSeconds: 20
            timeoutSeconds: 10
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: ringlet, component: node }
      volumes:
        - name: secret
          secret:
            secretName: ringlet
            items: [{ key: secret, path: secret }]
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
