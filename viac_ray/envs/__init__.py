"""dm_control and Gymnasium environments, stepped in lockstep. No Ray and no torch."""
