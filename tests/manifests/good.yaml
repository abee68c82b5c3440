# Both `rljob validate` and the API server accept each of these.
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: least}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: labelled, labels: {example.com/team: rl_1, empty: ''}, annotations: {note: any text at all}}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: numbers}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1e6, meanReturn: -100, seconds: 0.5}
  training: {learningRate: 3e-4, batchSize: 2.048e3, unrollLength: 32.0, maxGradNorm: 0}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: empty-sections}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model:
  training: {seed: null}
  actors:
  algorithm:
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: no-actors}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {replicas: 0, envsPerActor: 1}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: odd-unroll}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {unrollLength: 7}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: largest}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1e15}
  training: {unrollLength: 16384, seed: 9007199254740991}
  learners: {replicas: 1000, cpuRanks: 64}
  actors: {replicas: 10000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: impala}
spec:
  environment: {id: Acrobot-v1, provider: native}
  stop: {envSteps: 1000}
  algorithm:
    impala: {discount: 1, valueCost: 0, entropyCost: 0.02, lambda: 1, rhoClip: 2, cClip: 1, maxPolicyLag: 0}
  model: {encoder: mlp, hidden: [64, 64], activation: tanh, memory: gru, memorySize: 32, valueNetwork: separate}
  training: {microBatchSize: 64, unrollLength: 32, rewardClip: 1, rewardScale: 0.1, normalizeObservations: true}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: appo}
spec:
  environment: {id: Pendulum-v1}
  stop: {envSteps: 1000}
  algorithm:
    ppo: {clip: 0.1, gae: true, lambda: 0.9, epochs: 2, minibatches: 64, klPenalty: {}, maxPolicyLag: 4}
  training: {unrollLength: 8, batchSize: 64, optimizer: {adam: {beta1: 0, beta2: 0.99, epsilon: 1e-8}}}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: recurrent-ppo}
spec:
  environment: {id: CartPoleNoVelocity-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {gae: false, minibatches: 8}}
  model: {memory: lstm}
  training: {unrollLength: 8, batchSize: 64}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: a2c}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a2c: {entropyCostSchedule: {linear: {to: 0}}}}
  training: {optimizer: {rmsProp: {momentum: 0.9}}, normalizeReturns: true}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: a3c}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {lambda: 1, maxPolicyLag: 8}}
  learners: {gpus: 1}
  inference: {location: actor, device: cpu}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: schedules}
spec:
  environment: {id: CartPole-v1}
  stop: {seconds: 60}
  algorithm: {impala: {entropyCostSchedule: {linear: {to: 0, envSteps: 500}}}}
  training:
    learningRate: 1
    learningRateSchedule: {points: [{envSteps: 0, value: 1.0}, {envSteps: 2e7, value: 1e-12}]}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: deterministic}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {impala: {maxPolicyLag: 0}}
  training: {deterministic: true}
  learners: {replicas: 2}
  actors: {replicas: 3}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: dedicated-gpu}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {replicas: 2, gpus: 2, cpuRanks: 1}
  inference: {device: dedicatedGpu}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: shared-gpu}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 1}
  inference: {device: sharedGpu}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: templates}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners:
    template: &pod
      metadata: {labels: {team: rl}}
      spec: {containers: [{name: trainer, resources: {limits: {cpu: 2}}}]}
  actors: {template: *pod}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: native-with-no-arguments}
spec:
  environment: {id: CartPole-v1, kwargs: {}}
  evaluation: {}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: python}
spec:
  environment:
    id: mine:Maze-v0
    kwargs: {size: 9, walls: [[1, 2]], name: null, deep: {rate: 1e-3}}
    wrappers: [{name: TimeLimit, kwargs: {max_episode_steps: 50}}, {name: 'mine:Shaped'}]
    pixels: {width: 64, height: 48}
    infoKeys: [success]
    python: /opt/venv/bin/python
    stepTimeoutSeconds: 0.5
    startTimeoutSeconds: 600
    maxRestarts: 0
  model: {encoderFile: encoder.pt}
  evaluation: {environments: 2, episodesPerEnvironment: 5, intervalSeconds: 0, kwargs: {size: 11}}
  files: {configMap: maze.v2}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: factory}
spec:
  environment: {factory: 'lab.tasks:Maker.build', provider: pettingzoo}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: pool}
spec:
  environment: {id: Pong-v5, provider: envpool, atariPreprocessing: false}
  stop: {envSteps: 1000}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: a3c-on-gpus}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  learners: {gpus: 2, nccl: {NCCL_DEBUG: null}}
  training: {gpuIndices: [1], precision: tf32}
  actors: {gpus: 1}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: stored}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {initFrom: teacher}
  storage: {uri: "gs://runs/a team", folder: team-a/pong.2, allowChanges: true, secretName: keys, checkpointSeconds: 0.5, keepLast: 1}
  backoffLimit: 0
  progressDeadlineSeconds: 60
  activeDeadlineSeconds: 3600
  ttlSecondsAfterFinished: 0
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: elastic}
spec:
  environment: {id: Synthetic-v0, kwargs: {stepMillis: 2}}
  stop: {envSteps: 1000}
  actors: {replicas: 0, autoscaling: {minReplicas: 4, maxReplicas: 4, maxPolicyLag: 0.5}}
  learners: {replicas: 3, minReplicas: 3}
  scheduling: {volcano: {}}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: dqn-on-single-steps}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dqn: {nSteps: 1, doubleQ: false, dueling: false, epsilon: 0, epsilonSteps: 0, maxPolicyLag: 0}}
  model: {memory: none}
  training: {unrollLength: 32, batchSize: 50, microBatchSize: 7, normalizeReturns: false, deterministic: true}
  replay: {capacity: 100, minSize: 100, samplesPerInsert: 0.25, priorityExponent: 0}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: r2d2-with-its-default-memory}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {r2d2: {burnIn: 8, epsilonExponent: 0, previousReward: true}}
  model: {memorySize: 16}
  training: {unrollLength: 8, batchSize: 8}
  replay: {capacity: 10, importanceExponent: 1}
  learners: {replicas: 3}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: sac-with-priorities}
spec:
  environment: {id: Pendulum-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {tau: 1, initialTemperature: 0.1, targetEntropy: -2}}
  replay: {priorityExponent: 1, importanceExponent: 0}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: python-with-replay}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "lab.agents:Mine.make", kwargs: {sizes: [1, 2], none: null}, maxPolicyLag: 8}}
  model: {initFrom: earlier}
  training: {batchSize: 100, rewardClip: 1, precision: tf32}
  learners: {gpus: 1}
  replay: {priorityExponent: 0.5, importanceExponent: 1}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: dreamer-on-pin-pad}
spec:
  environment: {id: PinPad-v0, kwargs: {pads: 4, pixels: true}}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {size: 12m, horizon: 5, lambda: 1, entropyCost: 0}}
  training: {microBatchSize: 64, precision: bf16}
  learners: {gpus: 1}
---
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: tracked}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {mlflow: {uri: 'http://mlflow.tools:5000', experiment: team/pong}, secretName: keys}
