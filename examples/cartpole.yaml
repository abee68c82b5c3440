# Balances a pole with IMPALA, the default algorithm.
#   rljob run examples/cartpole.yaml
#   kubectl apply -f examples/cartpole.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: cartpole
spec:
  environment:
    id: CartPole-v1
  stop:
    meanReturn: 475
