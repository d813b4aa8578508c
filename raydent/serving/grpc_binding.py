"""Restrict each replica's gRPC port, which Ray Serve binds on all interfaces."""

import ray

# Private module: Serve hard-codes "[::]:0" in it, and has no public setting for the address.
from ray.serve._private import replica

from raydent.serving.addresses import format_address

_original_add_port = replica.add_port_to_grpc_server


def bind_grpc_to_node_address() -> None:
    """Bind this replica's gRPC port to the node's address, which is loopback on a local Ray.

    Call it in the deployment's constructor, which runs before Serve binds the port.
    """
    address = format_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: _original_add_port(server, address)
