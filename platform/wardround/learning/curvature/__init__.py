"""The Fisher information and the Gauss-Newton curvature of any network."""
