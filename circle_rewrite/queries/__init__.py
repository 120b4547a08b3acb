"""Questions about a model, which leave it as it is: inspect, profile, check and explain."""
