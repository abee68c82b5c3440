# Two learners take half of each batch and all-reduce their gradients over Gloo. Three actors feed both.
#   kubectl apply -f examples/two-learners.yaml
#   kubectl scale rljob/two-learners --replicas=5
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: two-learners
spec:
  environment:
    id: CartPole-v1
  stop:
    meanReturn: 475
  learners:
    replicas: 2
  actors:
    replicas: 3
