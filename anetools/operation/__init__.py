"""What a task means, whatever its generation: Operations, their coefficients and their validity."""
