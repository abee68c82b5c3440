# R2D2 balances a pole without seeing any velocity, which needs memory.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: r2d2
spec:
  environment:
    id: CartPoleNoVelocity-v1
  algorithm:
    r2d2: {}
  evaluation: {}
  stop:
    meanReturn: 400
    envSteps: 1000000
