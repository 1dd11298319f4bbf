"""What a message may hold, how it is checked before it is sent, and which aggregate it belongs to."""
