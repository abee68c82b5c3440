"""Sums a number from each worker under MultiWorkerMirroredStrategy, which finds its peers from TF_CONFIG."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
own = strategy.run(lambda: tf.constant(strategy.cluster_resolver.task_id + 1.0))
total = strategy.reduce(tf.distribute.ReduceOp.SUM, own, axis=None)
print(f"{strategy.num_replicas_in_sync} replicas: the sum is {float(total):.0f}", flush=True)
