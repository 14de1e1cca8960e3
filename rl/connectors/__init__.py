"""Array transforms between an env and a module."""

from rl.connectors.connector import Connector, ConnectorStep
from rl.connectors.history import FlattenObservations, FrameStacking, PrevActionsPrevRewards
from rl.connectors.normalize import MeanStdFilter, RewardScaling

__all__ = [
    "Connector",
    "ConnectorStep",
    "FlattenObservations",
    "FrameStacking",
    "MeanStdFilter",
    "PrevActionsPrevRewards",
    "RewardScaling",
]
