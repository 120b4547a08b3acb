"""One model from end to end. `run.py` calls the other modules in the order that a model meets them.

library            `optimize` and its kin, for programs
config, options    what the user asked for
budget             the limits among that
plan, stages/      the options as a list of stages
candidate, metrics what a stage makes, and what that takes on the target
search             the best candidate within the budget
advice             what to say if there is none
checking           each stage against its contract, and one verdict
result             what the user is told
"""
