# Replicas and a nightly trainer that share a bucket. Push the image to your registry, and name it below.
# The secret `item2vec` holds ITEM2VEC_STORE (s3://...), the AWS_* variables and the ITEM2VEC_*_KEY keys.
# Both jobs load all of it, so put any other setting there too, such as ITEM2VEC_USER_SECRET, and not in `args`.
# For events, it also holds ITEM2VEC_EVENTS_DB (postgresql://...); to train on them, add --with-events to the trainer.
# A pod's /data is only a cache, mostly of the versions that it serves.
apiVersion: apps/v1
kind: Deployment
metadata: { name: item2vec }
spec:
  replicas: 2
  selector: { matchLabels: { app: item2vec } }
  template:
    metadata: { labels: { app: item2vec } }
    spec:
      enableServiceLinks: false # or the Service below would overwrite ITEM2VEC_PORT
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext: { runAsNonRoot: true, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      volumes: [{ name: data, emptyDir: {} }, { name: tmp, emptyDir: {} }]
      containers:
        - name: service
          image: item2vec:0.2.0
          args: [serve]
          envFrom: [{ secretRef: { name: item2vec } }]
          ports: [{ name: http, containerPort: 8000 }]
          startupProbe: { httpGet: { path: /health/live, port: http }, periodSeconds: 3, failureThreshold: 100 }
          livenessProbe: { httpGet: { path: /health/live, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /health/ready, port: http }, periodSeconds: 3 }
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } } # until no new requests are routed here
          resources: { requests: { cpu: "1", memory: 1Gi } }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: data, mountPath: /data }, { name: tmp, mountPath: /tmp }]
---
apiVersion: v1
kind: Service
metadata: { name: item2vec }
spec:
  selector: { app: item2vec }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: item2vec-train }
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      podFailurePolicy: # wrong input and a refusal by the quality gate would only happen again
        rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2, 3] } }]
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
          volumes: [{ name: data, emptyDir: {} }, { name: tmp, emptyDir: {} }]
          containers:
            - name: trainer
              image: item2vec:0.2.0
              args: [train, "s3://shop/orders/"]
              envFrom: [{ secretRef: { name: item2vec } }]
              resources: { requests: { cpu: "2", memory: 4Gi }, limits: { cpu: "2", memory: 4Gi } }
              securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
              volumeMounts: [{ name: data, mountPath: /data }, { name: tmp, mountPath: /tmp }]
