# Four hosts all-reduce over InfiniBand. The namespace needs the privileged Pod Security level.
#   rljob plan examples/gpus/rdma.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: gpus-rdma
spec:
  environment:
    id: ALE/Pong-v5
  stop:
    meanReturn: 19
  learners:
    replicas: 4
    gpus: 8
    hostNetwork: true
    rdma: {resource: rdma/hca, count: 1}
    nccl: {NCCL_IB_HCA: mlx5, NCCL_DEBUG: INFO}
  training:
    batchSize: 28672
  actors:
    replicas: 256
