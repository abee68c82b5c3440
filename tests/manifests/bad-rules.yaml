# Each manifest breaks one rule. `rljob validate` and the API server must both name `field`, in a message that contains
# `says`.
---
# field: metadata.name
# says: at most 45 characters
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: metadata.name
# says: start with a letter
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: 1st}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: metadata.name
# says: use only a-z
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: cart.pole}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: spec.environment.id
# says: use one of CartPole-v1, Acrobot-v1, Pendulum-v1, CartPoleNoVelocity-v1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v0, provider: native}
  stop: {envSteps: 1000}
---
# field: spec.stop
# says: set envSteps, meanReturn or seconds
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {}
---
# field: spec.algorithm
# says: exactly one of impala, ppo, a2c, a3c
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {impala: {}, ppo: {}}
---
# field: spec.algorithm
# says: ppo: {}
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm:
    ppo:
---
# field: spec.training.optimizer
# says: exactly one of adam, rmsProp
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {optimizer: {adam: {}, rmsProp: {}}}
---
# field: spec.model.memorySize
# says: no effect without memory
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {memorySize: 32}
---
# field: spec.algorithm.ppo.lambda
# says: no effect when gae is false
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {gae: false, lambda: 0.9}}
---
# field: spec.training.batchSize
# says: multiple of training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {unrollLength: 20, batchSize: 128}
---
# field: spec.training.batchSize
# says: which defaults to
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {}}
  training: {batchSize: 1009}
---
# field: spec.training.microBatchSize
# says: multiple of training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {unrollLength: 8, microBatchSize: 12}
---
# field: spec.training.microBatchSize
# says: larger than training.batchSize
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {unrollLength: 8, batchSize: 64, microBatchSize: 72}
---
# field: spec.algorithm.ppo.minibatches
# says: more than the steps
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {minibatches: 65}}
  training: {unrollLength: 8, batchSize: 64}
---
# field: spec.algorithm.ppo.minibatches
# says: more than the unrolls
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {minibatches: 9}}
  model: {memory: gru}
  training: {unrollLength: 8, batchSize: 64}
---
# field: spec.algorithm.ppo.minibatches
# says: more than the unrolls
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {minibatches: 2}}
  model: {memory: gru}
  training: {unrollLength: 16384}
---
# field: spec.actors.groups
# says: raise actors.envsPerActor
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {envsPerActor: 2, groups: 3}
---
# field: spec.training.learningRateSchedule
# says: exactly one of linear, points
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningRateSchedule: {}}
---
# field: spec.algorithm.a3c.entropyCostSchedule.linear
# says: set its envSteps, or stop.envSteps
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {seconds: 60}
  algorithm: {a3c: {entropyCostSchedule: {linear: {to: 0}}}}
---
# field: spec.training.learningRateSchedule.points
# says: increasing order
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningRateSchedule: {points: [{envSteps: 9, value: 1}, {envSteps: 8, value: 0}]}}
---
# field: spec.algorithm.ppo.entropyCostSchedule.points
# says: remove repeated steps
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {entropyCostSchedule: {points: [{envSteps: 9, value: 1}, {envSteps: 9, value: 0}]}}}
---
# field: spec.training.learningRate
# says: another value at envSteps 0
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningRate: 0.1, learningRateSchedule: {points: [{envSteps: 0, value: 0.2}]}}
---
# field: spec.learners.cpuRanks
# says: no effect with GPUs
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 1, cpuRanks: 2}
---
# field: spec.inference.device
# says: sharedGpu needs a GPU
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  inference: {device: sharedGpu}
---
# field: spec.inference.device
# says: learners.gpus to 2 or more
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 1}
  inference: {device: dedicatedGpu}
---
# field: spec.inference.device
# says: inference runs on the actors
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 1}
  inference: {location: actor, device: sharedGpu}
---
# field: spec.inference.device
# says: inference runs on the actors
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  learners: {gpus: 1}
  inference: {device: sharedGpu}
---
# field: spec.learners.replicas
# says: exactly one rank
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  learners: {replicas: 2}
---
# field: spec.learners.gpus
# says: exactly one rank
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  learners: {gpus: 2}
---
# field: spec.learners.cpuRanks
# says: exactly one rank
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  learners: {cpuRanks: 2}
---
# field: spec.inference.location
# says: use actor
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  inference: {location: learner}
---
# field: spec.training.deterministic
# says: in the order they arrive
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  training: {deterministic: true}
---
# field: spec.training.normalizeReturns
# says: use training.rewardScale
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a3c: {}}
  training: {normalizeReturns: true}
---
# field: spec.algorithm.impala.maxPolicyLag
# says: no policy lag
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {deterministic: true}
  algorithm: {impala: {maxPolicyLag: 1}}
---
# field: spec.algorithm.ppo.maxPolicyLag
# says: no policy lag
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {deterministic: true}
  algorithm: {ppo: {maxPolicyLag: 1}}
---
# field: spec.inference.location
# says: needs inference on the learner
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {deterministic: true}
  inference: {location: actor}
---
# field: spec.actors.replicas
# says: use 1 or more
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {deterministic: true}
  actors: {replicas: 0}
---
# field: spec.environment
# says: exactly one of id, factory
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {}
  stop: {envSteps: 1000}
---
# field: spec.environment
# says: exactly one of id, factory
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: Ant-v5, factory: 'ants:make'}
  stop: {envSteps: 1000}
---
# field: spec.environment.id
# says: is empty
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: ''}
  stop: {envSteps: 1000}
---
# field: spec.environment.factory
# says: write module:function
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {factory: ants.make}
  stop: {envSteps: 1000}
---
# field: spec.environment.factory
# says: no effect on a native environment
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {factory: 'ants:make', provider: native}
  stop: {envSteps: 1000}
---
# field: spec.environment.kwargs
# says: set environment.provider to gymnasium
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: Pendulum-v1, kwargs: {g: 9.81}}
  stop: {envSteps: 1000}
---
# field: spec.environment.wrappers
# says: set environment.provider to gymnasium
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1, wrappers: [{name: FlattenObservation}]}
  stop: {envSteps: 1000}
---
# field: spec.evaluation.kwargs
# says: no effect on a native environment
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: Pendulum-v1}
  evaluation: {kwargs: {g: 1}}
  stop: {envSteps: 1000}
---
# field: spec.model.encoder
# says: no effect beside model.encoderFile
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  model: {encoder: mlp, encoderFile: mine.pt}
  stop: {envSteps: 1000}
---
# field: spec.files.configMap
# says: is not the name of a ConfigMap
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  files: {configMap: My_Files}
  stop: {envSteps: 1000}
---
# field: spec.environment.factory
# says: use environment.id
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {factory: 'ants:make', provider: envpool}
  stop: {envSteps: 1000}
---
# field: spec.environment.wrappers
# says: EnvPool takes none
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: Pong-v5, provider: envpool, wrappers: [{name: ClipReward}]}
  stop: {envSteps: 1000}
---
# field: spec.environment.pixels
# says: render it in a wrapper
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: mpe2.simple_v3, provider: pettingzoo, pixels: {width: 64, height: 64}}
  stop: {envSteps: 1000}
---
# field: spec.environment.atariPreprocessing
# says: no effect on PettingZoo
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: mpe2.simple_v3, provider: pettingzoo, atariPreprocessing: true}
  stop: {envSteps: 1000}
---
# field: spec.environment.atariPreprocessing
# says: no effect beside environment.pixels
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: ALE/Pong-v5, atariPreprocessing: true, pixels: {width: 64, height: 64}}
  stop: {envSteps: 1000}
---
# field: spec.inference.gpuIndices
# says: does not have
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 2}
  inference: {gpuIndices: [2]}
---
# field: spec.training.gpuIndices
# says: does not have
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {gpuIndices: [0]}
---
# field: spec.training.gpuIndices
# says: twice
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 2}
  training: {gpuIndices: [1, 1]}
---
# field: spec.inference.gpuIndices
# says: remove one of the two
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 2}
  inference: {device: cpu, gpuIndices: [0]}
---
# field: spec.inference.gpuIndices
# says: one device for inference
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 3}
  inference: {gpuIndices: [0, 1]}
  training: {deterministic: true}
---
# field: spec.inference.device
# says: a GPU that does not train
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 2}
  inference: {device: dedicatedGpu}
  training: {gpuIndices: [0, 1]}
---
# field: spec.learners.gpuMemoryFraction
# says: no effect without GPUs
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpuMemoryFraction: 0.5}
---
# field: spec.actors.gpuIndices
# says: set actors.gpus
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {gpus: 0, gpuIndices: [0]}
---
# field: spec.training.precision
# says: tf32 has no effect
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {precision: tf32}
---
# field: spec.actors.gpuResource
# says: not a device plugin
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {gpus: 1, gpuResource: gpu}
---
# field: spec.learners.gpuResource
# says: MIG instance
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 2, gpuResource: nvidia.com/mig-1g.10gb}
---
# field: spec.learners.nccl
# says: start with NCCL_
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 1, nccl: {LD_PRELOAD: x}}
---
# field: spec.model.activation
# says: no hidden layers follow
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {encoderFile: e.pt, activation: relu}
---
# field: spec.storage.uri
# says: remove one of the two
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {uri: "s3://runs", claimName: runs}
---
# field: spec.storage.uri
# says: credentials go in storage.secretName
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {uri: "s3://key:secret@runs"}
---
# field: spec.storage.uri
# says: is not a place for checkpoints
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {uri: /mnt/runs}
---
# field: spec.storage.claimName
# says: is not the name of a PersistentVolumeClaim
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {claimName: My_Runs}
---
# field: spec.storage.secretName
# says: is not the name of a Secret
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {uri: "s3://runs", secretName: ""}
---
# field: spec.files.configMap
# says: is not the name of a ConfigMap
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  files: {configMap: a/b}
---
# field: spec.model.initFrom
# says: is not a place with checkpoints
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {initFrom: "ftp://runs/a"}
---
# field: spec.learners.minReplicas
# says: is above learners.replicas
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {replicas: 2, minReplicas: 3}
---
# field: spec.actors.autoscaling.minReplicas
# says: is above maxReplicas
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {autoscaling: {minReplicas: 5, maxReplicas: 4}}
---
# field: spec.actors.autoscaling
# says: needs a fixed set of actors
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {autoscaling: {maxReplicas: 4}}
  training: {deterministic: true}
---
# field: spec.scheduling
# says: must have exactly one of
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  scheduling: {volcano: {}, coscheduling: {}}
---
# field: spec.scheduling.kueue.queue
# says: is not the name of a LocalQueue
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  scheduling: {kueue: {queue: "a team"}}
---
# field: spec.stop.envSteps
# says: has no effect on a trainer of your own
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  learners: {template: {spec: {containers: [{name: trainer, image: mine}]}}}
  stop: {envSteps: 1}
---
# field: spec.training
# says: has no effect on a trainer of your own
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  learners: {template: {spec: {containers: [{name: trainer, image: mine}]}}}
  training: {seed: 1}
---
# field: spec.actors.replicas
# says: has actors only if actors.template
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  learners: {template: {spec: {containers: [{name: trainer, image: mine}]}}}
  actors: {replicas: 5}
---
# field: spec.storage.folder
# says: is not a folder's name
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {claimName: runs, folder: ../other}
---
# field: spec.storage.folder
# says: has no effect without
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {folder: pong}
---
# field: spec.storage.ephemeral
# says: remove one of the two
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {claimName: runs, ephemeral: true}
---
# field: spec.storage.size
# says: has no effect beside
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {claimName: runs, size: 5Gi}
---
# field: spec.storage.size
# says: is not a size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  storage: {size: 5 GB}
---
# field: spec.replay
# says: choose one of dqn, r2d2, sac
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  replay: {capacity: 100}
---
# field: spec.replay
# says: has no effect on an on-policy algorithm
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {}}
  replay: {}
---
# field: spec.replay
# says: has no effect on a trainer of your own
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  learners: {template: {spec: {containers: [{name: trainer, image: mine}]}}}
  replay: {capacity: 100}
---
# field: spec.replay.minSize
# says: is more than replay.capacity
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dqn: {}}
  replay: {capacity: 100, minSize: 101}
---
# field: spec.replay.minSize
# says: is more than replay.capacity
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {}}
  replay: {minSize: 100000000000}
---
# field: spec.replay.importanceExponent
# says: has no effect on uniform sampling
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dqn: {}}
  replay: {priorityExponent: 0, importanceExponent: 0.5}
---
# field: spec.replay.importanceExponent
# says: has no effect on uniform sampling
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {}}
  replay: {importanceExponent: 0.5}
---
# field: spec.model.valueNetwork
# says: applies only to the on-policy algorithms
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {}}
  model: {valueNetwork: separate}
---
# field: spec.training.normalizeReturns
# says: applies only to the on-policy algorithms
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dqn: {}}
  training: {normalizeReturns: true}
---
# field: spec.training.initialActionStd
# says: applies only to the on-policy algorithms
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {}}
  training: {initialActionStd: 0.5}
---
# field: spec.model.memory
# says: cannot have memory
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dqn: {}}
  model: {memory: lstm}
---
# field: spec.model.memory
# says: cannot have memory
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {}}
  model: {memory: gru}
---
# field: spec.model.memory
# says: r2d2 needs memory
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {r2d2: {}}
  model: {memory: none}
---
# field: spec.algorithm.r2d2.burnIn
# says: is longer than training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {r2d2: {burnIn: 9}}
  training: {unrollLength: 8}
---
# field: spec.algorithm.r2d2.burnIn
# says: is longer than training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {r2d2: {burnIn: 16384}}
---
# field: spec.training.batchSize
# says: must be a multiple of training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {r2d2: {}}
  training: {unrollLength: 8, batchSize: 100}
---
# field: spec.algorithm.sac.maxPolicyLag
# says: no policy lag
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {sac: {maxPolicyLag: 1}}
  training: {deterministic: true}
---
# field: spec.algorithm.python.factory
# says: write module:Class
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {}}
---
# field: spec.algorithm.python.factory
# says: write module:Class
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: ppo.py}}
---
# field: spec.algorithm.python.replayItems
# says: has no effect without replay
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO", replayItems: steps}}
---
# field: spec.algorithm.python.maxPolicyLag
# says: no policy lag
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO", maxPolicyLag: 1}}
  training: {deterministic: true}
---
# field: spec.training.precision
# says: use torch.autocast
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {precision: bf16}
---
# field: spec.training.batchSize
# says: must be a multiple of training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {batchSize: 100}
---
# field: spec.training.batchSize
# says: must be a multiple of training.unrollLength
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO", replayItems: unrolls}}
  replay: {}
  training: {batchSize: 100}
---
# field: spec.replay.importanceExponent
# says: has no effect on uniform sampling
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  replay: {importanceExponent: 1}
---
# field: spec.model.encoder
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  model: {encoder: mlp}
---
# field: spec.model.encoderFile
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  model: {encoderFile: encoder.pt}
---
# field: spec.model.hidden
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  model: {hidden: [8]}
---
# field: spec.model.activation
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  model: {activation: relu}
---
# field: spec.model.memory
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  model: {memory: lstm}
---
# field: spec.model.valueNetwork
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  model: {valueNetwork: shared}
---
# field: spec.training.microBatchSize
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {microBatchSize: 64}
---
# field: spec.training.learningRate
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {learningRate: 0.1}
---
# field: spec.training.learningRateSchedule
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {learningRateSchedule: {linear: {to: 0}}}
---
# field: spec.training.optimizer
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {optimizer: {adam: {}}}
---
# field: spec.training.maxGradNorm
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {maxGradNorm: 1}
---
# field: spec.training.normalizeObservations
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {normalizeObservations: true}
---
# field: spec.training.normalizeReturns
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {normalizeReturns: false}
---
# field: spec.training.initialActionStd
# says: has no effect on a python agent
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {python: {factory: "ppo:PPO"}}
  training: {initialActionStd: 1}
---
# field: spec.model.encoder
# says: whose networks follow their size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  model: {encoder: mlp}
---
# field: spec.model.encoderFile
# says: whose networks follow their size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  model: {encoderFile: encoder.pt}
---
# field: spec.model.hidden
# says: whose networks follow their size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  model: {hidden: [16]}
---
# field: spec.model.activation
# says: whose networks follow their size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  model: {activation: relu}
---
# field: spec.model.memory
# says: whose networks follow their size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  model: {memory: gru}
---
# field: spec.training.optimizer
# says: have their own optimizer and clipping
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  training: {optimizer: {adam: {}}}
---
# field: spec.training.maxGradNorm
# says: have their own optimizer and clipping
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  training: {maxGradNorm: 1}
---
# field: spec.training.normalizeObservations
# says: compress observations with symlog
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  training: {normalizeObservations: true}
---
# field: spec.replay.priorityExponent
# says: draw uniformly
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {}}
  replay: {priorityExponent: 0.5}
---
# field: spec.training.batchSize
# says: multiple
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {size: 12m}}
  training: {batchSize: 32}
---
# field: spec.algorithm.dreamer.maxPolicyLag
# says: runs with no policy lag
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {dreamer: {maxPolicyLag: 2}}
  training: {deterministic: true}
---
# field: spec.algorithm.director.horizon
# says: must be a multiple of goalSteps
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {director: {goalSteps: 5}}
---
# field: spec.algorithm.director.maxPolicyLag
# says: runs with no policy lag
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {director: {maxPolicyLag: 2}}
  training: {deterministic: true}
---
# field: spec.model.memorySize
# says: whose networks follow their size
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {director: {}}
  model: {memorySize: 8}
---
# field: spec.replay.importanceExponent
# says: draw uniformly
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {director: {}}
  replay: {importanceExponent: 1}
---
# field: spec.tracking
# says: needs exactly one of mlflow and wandb
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {mlflow: {}, wandb: {}}
---
# field: spec.tracking.mlflow.uri
# says: is not a server's address
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {mlflow: {uri: 'https://host?key=1'}}
---
# field: spec.tracking.mlflow.experiment
# says: name an experiment
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {mlflow: {experiment: ''}}
---
# field: spec.tracking.wandb.project
# says: is not a project's name
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {wandb: {project: a/b}}
---
# field: spec.tracking.secretName
# says: Secret
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {wandb: {}, secretName: Not_A_Name}
---
# field: spec.tracking
# says: storage.ephemeral keeps none
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  tracking: {wandb: {}}
  storage: {ephemeral: true}
---
# field: spec.tracking
# says: has no effect on a trainer of your own
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  learners: {template: {spec: {containers: [{name: trainer, image: mine, command: [train]}]}}}
  tracking: {wandb: {}}
