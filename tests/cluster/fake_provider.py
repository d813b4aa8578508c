"""Ray's fake multi-node provider, in a region without spot capacity."""

from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException


class NoSpotCapacityProvider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, node_config, *arguments):
        if "InstanceMarketOptions" in node_config:
            Path(self.provider_config["refusal_marker"]).touch()
            raise NodeLaunchException("InsufficientInstanceCapacity", "no spot capacity", None)
        super().create_node_with_resources_and_labels(node_config, *arguments)
