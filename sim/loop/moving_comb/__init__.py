"""How a UE joins the occasions of a moving CSI-RS comb into an estimate of every resource block."""
