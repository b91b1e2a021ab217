# No liveness probe: it listens only once its database answers, and waits for that by itself.
apiVersion: apps/v1
kind: Deployment
metadata: {name: registry, namespace: pinfold}
spec:
  replicas: 2
  selector:
    matchLabels: {app: registry}
  template:
    metadata:
      labels: {app: registry}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: registry
          image: pinfold
          args: [serve, --host, 0.0.0.0, --port, "8700"]
          ports: [{name: http, containerPort: 8700}]
          envFrom: [{secretRef: {name: server}}]
          env: [{name: PINFOLD_SECRET_DIR, value: /etc/pinfold/secrets}]
          volumeMounts:
            - {name: keys, mountPath: /var/lib/pinfold/keys}
            - {name: upstreams-prod, mountPath: /etc/pinfold/secrets/prod}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the Service has stopped sending requests
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: keys, secret: {secretName: online-keys, defaultMode: 0440}}
        - {name: upstreams-prod, secret: {secretName: upstreams-prod, optional: true, defaultMode: 0440}}
---
apiVersion: v1
kind: Service
metadata: {name: registry, namespace: pinfold}
spec:
  selector: {app: registry}
  ports: [{name: http, port: 8700, targetPort: http}]
