"""Training, from datasets and simulated pairs to an exported model."""
