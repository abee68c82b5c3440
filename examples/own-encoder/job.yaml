# Trains your own PyTorch module, with BatchNorm, on two ranks.
#   python examples/own-encoder/save.py
#   rljob run examples/own-encoder/job.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: own-encoder
spec:
  environment:
    id: CartPole-v1
  files:
    configMap: own-encoder
  algorithm:
    ppo: {}
  model:
    encoderFile: encoder.pt
  learners:
    cpuRanks: 2
  stop:
    meanReturn: 200
