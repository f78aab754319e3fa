"""Programs in, plain results out: traces, differences, findings, costs and plots."""
