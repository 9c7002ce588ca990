apiVersion: v1
kind: Service
metadata:
  name: ringlet
spec:
  selector: { app: ringlet, component: gateway }
  ports:
    - { name: api, port: 8080, targetPort: api }
---
apiVersion: v1
kind: Service
metadata:
  name: ringlet-ring
spec:
  # The gateway is ready only once nodes have joined, so they must be able to reach it before then.
  publishNotReadyAddresses: true
  selector: { app: ringlet, component: gateway }
  ports:
    - { name: ring, port: 7070, targetPort: ring }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ringlet-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    # The list of loaded models is tiny, but some storage classes make nothing smaller.
    requests: { storage: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringlet-gateway
spec:
  # A ring has one gateway; two at once would split the nodes between them.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: ringlet, component: gateway }
  template:
    metadata:
      labels: { app: ringlet, component: gateway }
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
        - name: gateway
          image: ringlet:0.1.0
          args: [gateway, --state-dir, /var/lib/ringlet-state]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /var/cache/ringlet }
            - { name: secret, mountPath: /var/lib/ringlet, readOnly: true }
            - { name: state, mountPath: /var/lib/ringlet-state }
          env:
            - { name: RINGLET_SECRET_FILE, value: /var/lib/ringlet/secret }
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: ringlet, key: hf-token, optional: true }
            - name: RINGLET_API_KEY
              valueFrom:
                secretKeyRef: { name: ringlet, key: api-key, optional: true }
            - { name: RINGLET_MODEL, value: HuggingFaceTB/SmolLM2-135M-Instruct }
          ports:
            - { name: api, containerPort: 8080 }
            - { name: ring, containerPort: 7070 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          startupProbe:
            exec: { command: [ringlet, health, --alive, "127.0.0.1:7070"] }
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 60
          # A restart would not bring back a missing node, so liveness does not ask whether the ring can serve.
          livenessProbe:
            exec: { command: [ringlet, health, --alive, "127.0.0.1:7070"] }
            periodSeconds: 20
            timeoutSeconds: 10
          # Requests wait out a recovery for 30 s, so the gateway stays in its Service for as long.
          readinessProbe:
            httpGet: { path: /health, port: api }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 6
      volumes:
        - name: secret
          secret:
            secretName: ringlet
            items: [{ key: secret, path: secret }]
        - name: cache
          emptyDir: {}
        - name: state
          persistentVolumeClaim: { claimName: ringlet-state }
