# PPO on MuJoCo. Actors need gymnasium[mujoco].
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: halfcheetah
spec:
  environment:
    id: HalfCheetah-v5
    infoKeys: [x_velocity]
  algorithm:
    ppo:
      epochs: 10
      minibatches: 16
  training:
    unrollLength: 128
    batchSize: 2048
    learningRate: 5e-4
    learningRateSchedule:
      linear: {to: 0}
    normalizeObservations: true
  actors:
    envsPerActor: 8
  stop:
    envSteps: 1000000
