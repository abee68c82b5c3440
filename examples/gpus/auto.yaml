# With two or more GPUs, the first infers and the rest train. One GPU does both.
#   rljob plan examples/gpus/auto.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: gpus-auto
spec:
  environment:
    id: ALE/Pong-v5
  stop:
    meanReturn: 19
  learners:
    gpus: 4
  training:
    rewardClip: 1
