# A StatefulSet, so that each gateway keeps its cache and can restart while all else is down.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gateway, namespace: pinfold}
spec:
  replicas: 2
  serviceName: gateway
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: gateway}}
      containers:
        - name: gateway
          image: pinfold
          args: [gateway, run, --host, 0.0.0.0, --port, "8701", --deny-file, /etc/pinfold/deny/deny.yaml]
          ports: [{name: http, containerPort: 8701}]
          envFrom: [{secretRef: {name: gateway}}]
          env:
            - {name: PINFOLD_URL, value: "http://registry:8700"}
            - {name: PINFOLD_SECRET_DIR, value: /etc/pinfold/secrets}
          volumeMounts:
            - {name: cache, mountPath: /var/lib/pinfold/cache}
            - {name: deny, mountPath: /etc/pinfold/deny}
            - {name: upstreams-prod, mountPath: /etc/pinfold/secrets/prod}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the Service has stopped sending requests
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: deny, configMap: {name: deny, optional: true}}
        - {name: upstreams-prod, secret: {secretName: upstreams-prod, optional: true, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 5Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: gateway, namespace: pinfold}
spec:
  selector: {app: gateway}
  ports: [{name: http, port: 8701, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gateway, namespace: pinfold}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gateway}
