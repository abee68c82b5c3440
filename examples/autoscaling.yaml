# An environment of 5 ms a step starves the learner, so the job gets actors up to its limit.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: autoscaling
spec:
  environment:
    id: Synthetic-v0
    kwargs: {stepMillis: 5}
  actors:
    replicas: 1
    envsPerActor: 8
    autoscaling: {minReplicas: 1, maxReplicas: 6}
  stop:
    seconds: 300
