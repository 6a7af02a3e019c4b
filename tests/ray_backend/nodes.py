"""Starts a Ray cluster of two nodes on loopback. A line on standard input kills the second."""

import sys

from tallymark.runs.ray.joining import private_ray

with private_ray():
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    second = cluster.add_node(num_cpus=1, object_store_memory=10**8)
    print(cluster.address, second.node_id, flush=True)
    try:
        for _ in sys.stdin:
            cluster.remove_node(second, allow_graceful=False)
            print("killed", flush=True)
    finally:
        cluster.shutdown()
