# Trades on a window of 4,096 ticks, whose signal lies about 3,500 ticks back. Chance returns 0, and the best is 8.
#   rljob run examples/market/job.yaml
# Add `learners: {gpus: 1}` to run the encoder on a GPU while the environments stay on CPUs.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: market
spec:
  environment:
    factory: market:Market
    infoKeys: [position]
  files:
    configMap: market
  algorithm:
    a2c:
      # A position moves no price, so only its own profit says whether it was right.
      discount: 0
  model:
    encoder: causalConv
    valueNetwork: shared
  training:
    unrollLength: 1
    batchSize: 32
  stop:
    meanReturn: 6
