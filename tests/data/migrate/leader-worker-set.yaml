apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: big}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      spec:
        containers:
          - name: leader
            image: vllm/vllm-openai:v0.11.0
            command: [sh, -c]
            args: ["bash /ray.sh leader --size=$(LWS_GROUP_SIZE); vllm serve /weights/big -tp 8 -pp 2 --served-model-name big"]
            resources: {limits: {nvidia.com/gpu: "8"}}
            volumeMounts: [{name: weights, mountPath: /weights}]
        volumes: [{name: weights, persistentVolumeClaim: {claimName: weights}}]
    workerTemplate:
      spec:
        containers:
          - name: worker
            image: vllm/vllm-openai:v0.11.0
            command: [sh, -c, "bash /ray.sh worker"]
