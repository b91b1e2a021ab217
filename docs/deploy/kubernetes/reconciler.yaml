apiVersion: apps/v1
kind: Deployment
metadata: {name: reconciler, namespace: pinfold}
spec:
  replicas: 2
  selector:
    matchLabels: {app: reconciler}
  template:
    metadata:
      labels: {app: reconciler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reconciler
          image: pinfold
          args: [reconcile, --host, 0.0.0.0, --port, "8702"]
          ports: [{name: http, containerPort: 8702}]
          envFrom: [{secretRef: {name: server}}]
          env: [{name: PINFOLD_SECRET_DIR, value: /etc/pinfold/secrets}]
          volumeMounts:
            - {name: keys, mountPath: /var/lib/pinfold/keys}
            - {name: upstreams-prod, mountPath: /etc/pinfold/secrets/prod}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: keys, secret: {secretName: online-keys, defaultMode: 0440}}
        - {name: upstreams-prod, secret: {secretName: upstreams-prod, optional: true, defaultMode: 0440}}
