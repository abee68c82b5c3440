# DreamerV3 at the size that suits a CPU. On a GPU, add learners.gpus and choose a larger size.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: dreamer
spec:
  environment:
    id: CartPole-v1
  algorithm:
    dreamer: {size: tiny}
  evaluation: {}
  stop:
    envSteps: 50000
