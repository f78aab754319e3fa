"""The graph of ops between the front ends and the compiler, and what it means in float64."""
