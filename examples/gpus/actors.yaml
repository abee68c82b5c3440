# Each actor infers on a quarter of a GPU. On a cluster it asks for one time slice.
#   rljob plan examples/gpus/actors.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: gpus-actors
spec:
  environment:
    id: ALE/Pong-v5
  stop:
    meanReturn: 19
  learners:
    gpus: 1
  inference:
    location: actor
  actors:
    replicas: 8
    gpus: 0.25
    gpuResource: nvidia.com/gpu.shared
