"""The supervisory loop, and its flight recorder."""

from shield.loop.clock import Clock
from shield.loop.recording import Fault, Recording, Tick
from shield.loop.supervisor import ActuatorError, Counters, Reading, Supervisor

__all__ = ["ActuatorError", "Clock", "Counters", "Fault", "Reading", "Recording", "Supervisor", "Tick"]
