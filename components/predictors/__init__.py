"""Predictors: from a UE's past channel estimates to the channel at the time of use."""
