"""Constant folding: passes that compute now what does not depend on the inputs."""
