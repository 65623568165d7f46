"""Hard barriers: which pairs can be kept from damage almost surely, learned from damage alone."""

from shield.trainers.barrier.agents import Agent, learn
from shield.trainers.barrier.online import BarrierLearningWrapper
from shield.trainers.barrier.plain import PlainBarrier
from shield.trainers.barrier.table import END, Barrier, solve, tries_needed

__all__ = ["END", "Agent", "Barrier", "BarrierLearningWrapper", "PlainBarrier", "learn", "solve", "tries_needed"]
