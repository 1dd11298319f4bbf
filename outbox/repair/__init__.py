"""What operators and clean-up do: retry, discard, republish, forget and purge."""
