"""All that a NATS member decides, as a state machine. Start at member.py."""
