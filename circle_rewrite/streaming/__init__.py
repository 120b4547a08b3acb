"""Turns a model over a sliding window into one that takes only the new frames of each hop.

A row is one position of a tensor along its time axis.

steps        which rows of its operands an operator needs for some rows of its result
flow         how far each tensor's rows move in a hop, and which of them are steady
time_axis    which axis of the inputs is time
schedule     the rows that a hop computes, and those that it takes from state
tradeoffs    schedules from the least work to the least state
building     a schedule as nodes and variables
first_state  what the variables hold before the first hop
advice       what was gained, and what would gain more
state_io     any model's state as inputs and outputs
bypassing    resource variables as plain tensors, for that
verifying    a long stream against the model over windows
"""
