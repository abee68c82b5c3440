# Each manifest breaks the schema. `rljob validate` and the API server must both name `field`. The first's message must
# contain `says`, and the API server's must contain `server`, which defaults to `says`.
---
# field: spec.environment
# says: is required
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  stop: {envSteps: 1000}
---
# field: spec.environment.wrappers[0].name
# says: is required
# server: Required value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: Ant-v5, wrappers: [{kwargs: {}}]}
  stop: {envSteps: 1000}
---
# field: spec.stop
# says: has no limit
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
---
# field: spec.training.learningrate
# says: did you mean learningRate?
# server: unknown field
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningrate: 0.1}
---
# field: spec.batchSize
# says: did you mean spec.training.batchSize?
# server: unknown field
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  batchSize: 64
---
# field: spec.algorithm.a2c.maxPolicyLag
# says: unknown field
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {a2c: {maxPolicyLag: 4}}
---
# field: spec.algorithm.muzero
# says: use one of a2c, a3c, director, dqn, dreamer, impala, ppo, python, r2d2, sac
# server: unknown field
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {muzero: {}}
---
# field: spec.algorithm
# says: write {ppo: {}}
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: ppo
---
# field: spec.actors.replicas
# says: without quotes
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {replicas: '4'}
---
# field: spec.actors.replicas
# says: a whole number
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {replicas: 1.5}
---
# field: spec.stop.envSteps
# says: a whole number
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 10M}
---
# field: spec.training.deterministic
# says: true or false
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {deterministic: 1}
---
# field: spec.model.hidden
# says: a list
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {hidden: 64}
---
# field: spec.model.hidden[1]
# says: a whole number
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {hidden: [64, null]}
---
# field: spec.actors.template
# says: a mapping
# server: must be of type
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {template: big}
---
# field: spec.model.encoder
# says: did you mean natureCnn?
# server: Unsupported value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {encoder: nature_cnn}
---
# field: spec.environment.provider
# says: use one of native
# server: Unsupported value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1, provider: unity}
  stop: {envSteps: 1000}
---
# field: spec.actors.replicas
# says: from 0 to 10000
# server: greater than or equal to 0
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  actors: {replicas: -1}
---
# field: spec.learners.replicas
# says: from 1 to 1000
# server: greater than or equal to 1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {replicas: 0}
---
# field: spec.learners.gpus
# says: from 0 to 64
# server: less than or equal to 64
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 65}
---
# field: spec.training.unrollLength
# says: from 1 to 16384
# server: greater than or equal to 1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {unrollLength: 0, batchSize: 64}
---
# field: spec.training.learningRate
# says: above 0
# server: greater than 0
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningRate: 0}
---
# field: spec.training.optimizer.adam.beta2
# says: to below 1
# server: less than 1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {optimizer: {adam: {beta2: 1}}}
---
# field: spec.algorithm.ppo.discount
# says: from 0 to 1
# server: less than or equal to 1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  algorithm: {ppo: {discount: 1.01}}
---
# field: spec.stop.envSteps
# says: out of range
# server: Invalid value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1e30}
---
# field: spec.model.hidden[0]
# says: from 1 to 16384
# server: greater than or equal to 1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {hidden: [0]}
---
# field: spec.model.hidden
# says: at most 16
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  model: {hidden: [8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8]}
---
# field: spec.training.learningRateSchedule.points
# says: at least 1
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningRateSchedule: {points: []}}
---
# field: spec.training.learningRateSchedule.linear.to
# says: is required
# server: Required value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  training: {learningRateSchedule: {linear: {}}}
---
# field: metadata.lables
# says: did you mean labels?
# server: unknown field
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job, lables: {team: rl}}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: metadata.labels
# says: is not a label value
# server: Invalid value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job, labels: {team: two words}}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: metadata.annotations
# says: is not a valid key
# server: Invalid value
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job, annotations: {a/b/c: text}}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: metadata.name
# says: is required
# server: name
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {labels: {team: rl}}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
---
# field: spec.learners.nccl.NCCL_IB_DISABLE
# says: put it in quotes
# server: must be of type string
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata: {name: job}
spec:
  environment: {id: CartPole-v1}
  stop: {envSteps: 1000}
  learners: {gpus: 1, nccl: {NCCL_IB_DISABLE: 1}}
