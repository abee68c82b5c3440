# R2D2 on Atari with SEED RL's settings; docs/migrating.md maps its flags. Rewards are not clipped.
# Replay needs about 60 GB, which the learner's pod requests by itself. Actors need ale-py and opencv-python-headless.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: r2d2-atari
spec:
  environment:
    id: ALE/Pong-v5
    kwargs: {full_action_space: true, repeat_action_probability: 0}
  algorithm:
    r2d2:
      discount: 0.997
      nSteps: 5
      burnIn: 40
      targetUpdatePeriod: 2500
      previousReward: true
  model:
    encoder: natureCnn
    memorySize: 512
  training:
    unrollLength: 80
    batchSize: 5120  # 64 sequences
    learningRate: 1e-4
    optimizer:
      adam: {epsilon: 1e-3}
    maxGradNorm: 80
  replay:
    capacity: 8000000  # 100,000 sequences
    minSize: 400000  # 5,000 sequences
    samplesPerInsert: 0.75
    priorityExponent: 0.9
    importanceExponent: 0.6
  evaluation: {}
  stop:
    envSteps: 250000000
  learners:
    gpus: 2
  actors:
    replicas: 38
    envsPerActor: 16
    template:
      spec:
        containers:
          - name: trainer
            resources:
              requests: {cpu: "2", memory: 1Gi}
