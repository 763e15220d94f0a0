"""What a program costs: arithmetic, memory traffic and peak memory."""
