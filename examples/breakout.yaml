# IMPALA on Atari with four GPUs: one infers and three train. Actors need ale-py and opencv-python-headless.
# Training sees clipped rewards, and the reported return is the whole game's score.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: breakout
spec:
  environment:
    id: ALE/Breakout-v5
  algorithm:
    impala: {}
  model:
    encoder: impalaResnet
  training:
    unrollLength: 20
    batchSize: 1920
    learningRate: 6e-4
    learningRateSchedule:
      linear: {to: 0}
    rewardClip: 1
  stop:
    envSteps: 50000000
  learners:
    gpus: 4
    template:
      spec:
        containers:
          - name: trainer
            resources:
              requests: {cpu: "8", memory: 16Gi}
  actors:
    replicas: 32
    envsPerActor: 16
    template:
      spec:
        containers:
          - name: trainer
            resources:
              requests: {cpu: "2", memory: 1Gi}
