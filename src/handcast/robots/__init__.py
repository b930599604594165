"""From human hands to a robot hand, by its URDF alone, or to a parallel gripper."""

from handcast.robots.motion import RobotMotion
from handcast.robots.retargeting import Retargeter, retarget

__all__ = ["Retargeter", "RobotMotion", "retarget"]
