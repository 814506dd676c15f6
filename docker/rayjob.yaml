# One training run on a cluster that KubeRay starts for it. The secret is that of kubernetes.yaml.
# The image is rayproject/ray:2.61.0-py311 with this package installed: KubeRay needs Ray's dashboard and tools.
apiVersion: ray.io/v1
kind: RayJob
metadata: { name: item2vec-train }
spec:
  entrypoint: item2vec train s3://shop/orders/ --ray auto --ray-workers 8
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: { num-cpus: "0" } # no workers here: the head holds the model and builds the index
      template:
        spec:
          enableServiceLinks: false
          containers:
            - name: ray-head
              image: item2vec-ray:0.2.0
              env: [{ name: RAY_USAGE_STATS_ENABLED, value: "0" }]
              envFrom: [{ secretRef: { name: item2vec } }]
              resources: { limits: { cpu: "8", memory: 32Gi } }
    workerGroupSpecs:
      - groupName: workers
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            enableServiceLinks: false
            containers:
              - name: ray-worker
                image: item2vec-ray:0.2.0
                envFrom: [{ secretRef: { name: item2vec } }]
                resources: { limits: { cpu: "8", memory: 32Gi } }
