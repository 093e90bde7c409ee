"""Chooses solvers and arithmetic from a workload's shape and the hardware's figures.

Nothing here touches data or a device, so every plan can be tested on any machine.
"""
